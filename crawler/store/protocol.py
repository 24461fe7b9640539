"""What a run and the commands ask of a job, wherever it is kept."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from crawler.model.errors import CrawlError
from crawler.store.hosts import HostTable

FORMAT = 2  # since 2, a request can ask to be rendered

# A namespace is a named map of text to text: a domain's state, a site's cookies, facts.
Namespace = dict[str, str]
NamespaceChanges = dict[str, dict[str, str | None]]  # None removes

# A request that comes back to the queue goes ahead of those of its priority that are in a head.
RETURNING = 0.5

DIVERTED_AT = 3  # requests that temporary redirects have brought to one URL

# A read of items or letters ends with the one that brings it to this size.
PAGE_BYTES = 4 * 2**20

OWN_COUNTER = "own:"  # in the totals, before the name of each of the spider's counters

LINKS_ONLY = '{"links_only":true,'  # takes the place of the first character of a row's data

PAGE_LOG = "pages"  # each entry is the id of a call's first item, a space, and its `record`
OF_ONE_RUN = ("started", "stopped", "untracked", "shells:first")  # facts that the next run drops


class Lost(CrawlError):
    """This process no longer holds its part of a shared job, and must join it again."""


class Row(NamedTuple):
    """A request on its way into the queue."""

    domain: str
    priority: int
    due: float  # 0 for now
    data: str


class Claim(NamedTuple):
    id: int
    data: str
    crashes: int
    maybe_sent: bool


class Diversion(NamedTuple):
    """A request that temporary redirects brought to `url`, with the letter that it may become.

    The namespace "diversions" holds a URL's letters back, one to a line, until there are
    DIVERTED_AT. Then they are dead letters and its entry is empty, so later ones are at once.
    """

    url: str
    letter: str


class CallbackOutput(Struct):
    """One call's output. If its `key` has been seen, all of it is dropped as a duplicate."""

    key: str | None = None
    is_page: bool = False
    rows: list[tuple[str | None, Row]] = field(default_factory=list)  # with their duplicate keys
    items: list[str] = field(default_factory=list)
    letters: list[tuple[str, str]] = field(default_factory=list)  # reason and letter
    record: str | None = None  # for PAGE_LOG, in a job that repeats
    counts: dict[str, int] | None = None  # to add to the job's totals
    domain: str | None = None  # whose `max_pages` the page counts towards
    # For a key that leaves out `ignore_params`, the key with them. Both must be new, so that no
    # URL is fetched twice in a job whose `ignore_params` have changed.
    exact_keys: dict[str, str] | None = None
    # Under --max-depth, the depths of its keys. The namespace "depths" has the least of each. A
    # duplicate that is less deep is queued with LINKS_ONLY; if that is `key`, the rows are kept.
    depths: dict[str, int] | None = None


class Batch(Struct):
    """What is committed together, or not at all."""

    outputs: list[CallbackOutput] = field(default_factory=list)
    diversions: list[Diversion] = field(default_factory=list)  # of finished requests
    finished: list[int] = field(default_factory=list)
    requeued: list[tuple[int, Row]] = field(default_factory=list)
    maybe_sent: list[int] = field(default_factory=list)  # about to be sent
    released: list[tuple[str, float]] = field(default_factory=list)  # domains, and when to wake
    namespaces: NamespaceChanges = field(default_factory=dict)
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    events: list[str] = field(default_factory=list)
    durable: bool = False  # it must outlast a power cut too

    def __bool__(self) -> bool:
        queue = self.outputs or self.finished or self.requeued or self.maybe_sent or self.diversions
        return bool(queue or self.released or self.namespaces or self.counts or self.events)


class Work(Struct):
    """The answer to `lease`."""

    leases: dict[str, Namespace] = field(default_factory=dict)  # domains that are now ours
    new_priorities: dict[str, float] = field(default_factory=dict)  # the top one added, by domain
    next_due: float | None = None
    finished: bool = False
    contested: set[str] = field(default_factory=set)  # ours, and wanted by another process
    in_line: bool = False  # we have asked for a domain that another process holds
    surplus: int = 0  # domains held beyond a fair share
    scarce: bool = False  # there are fewer domains than processes
    processes: int = 1
    fair_share: int = 0  # of the unfinished requests, for each of them


class ItemSource(Protocol):
    async def items(self, after: int, limit: int) -> list[tuple[int, str]]: ...


class Runs(Protocol):
    """The runs of a job that repeats, and its logs, which are named lists of texts."""

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        """Use the job's present run until the job is closed, and make it a job that repeats.

        If that run has the number `after`, it is first emptied to begin the next, and other logs
        are dropped. False, with nothing done, if another process still uses that run.
        """

    async def end(self, run: int, namespaces: NamespaceChanges) -> None:
        """Save what makes a run over, unless it is over already."""

    async def append(self, log: str, texts: list[str]) -> None: ...

    async def read(self, log: str, after: int, limit: int) -> list[tuple[int, str]]: ...


class Store(Protocol):
    """One job."""

    name: str
    shared: bool  # other processes may run it too
    runs: Runs

    def now(self) -> float:
        """Seconds since the epoch, by a clock that every process of the job agrees on."""

    def may_send(self) -> bool:
        """Whether this process is sure that it still holds its domains."""

    async def expect_workers(self, count: int) -> None:
        """Let the workers numbered from 1 to `count` run the job, in place of this process.

        Any earlier workers of this process have ended.
        """

    async def join(self, process: str) -> None:
        """Start running the job, and take back what crashed processes left."""

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        """Stop running the job. `namespaces` are saved for the domains that are still held."""

    async def take_role(self, role: str) -> bool:
        """Become the one live process that does something."""

    async def commit(self, batch: Batch) -> list[str]:
        """Gives the URLs at which this batch made the first `diverted` letters."""

    async def lease(self, room: int, wanted: list[str]) -> Work:
        """Take up to `room` domains that have work, and the `wanted` ones as they come free."""

    async def claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        """Take the first requests of some domains' queues."""

    async def note(self, fact: str, value: str) -> None:
        """Store a fact about the job, without having joined."""

    async def seen(self, key: str) -> bool: ...

    async def depth_of(self, key: str) -> int:
        """The least depth at which a key was found under --max-depth, or else 0."""

    async def domain_pages(self, names: list[str]) -> dict[str, tuple[int, int]]:
        """Each domain's pages under `max_pages`, and its claimed requests (or more)."""

    async def namespaces(self, *names: str) -> list[Namespace]: ...

    async def counts(self, group: str = "total") -> dict[str, int]: ...

    async def events(self) -> list[str]: ...

    async def processes(self) -> list[str]: ...

    async def domains(self, limit: int) -> list[tuple[str, int]]:
        """Names and queue lengths: the longest queues, then those that have had most requests."""

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]: ...

    async def drop_items(self, up_to: int) -> None: ...

    async def letters(self, after: int, limit: int) -> list[tuple[int, str]]: ...

    async def remove_letters(self, replays: dict[int, Row | None]) -> int:
        """Remove letters, and queue the row of each that has one. Says how many were there."""

    async def size(self) -> int: ...

    async def close(self) -> None: ...


class Catalog(Protocol):
    """The jobs of one store."""

    async def names(self) -> dict[str, float]:
        """Each job, and when it was last started."""

    async def open(self, name: str, facts: Namespace | None = None) -> Store:
        """Open a job, in the format that it has.

        With `facts` it is opened to be run, and is created or migrated if need be.
        """

    async def migrate(self, name: str) -> None:
        """Bring a job to FORMAT before a command writes to it, unless an older version runs it."""

    async def remove(self, name: str) -> None:
        """Remove a job, unless it is running."""

    def host_table(self) -> HostTable: ...

    async def close(self) -> None: ...


def domain_namespace(name: str) -> str:
    return f"domain:{name}"


def is_full(page: list[tuple[int, str]], limit: int) -> bool:
    """Whether a read may have left some items or letters for the next."""
    # Redis counts bytes, and a character has up to four.
    return len(page) == limit or (
        sum([len(text) if text.isascii() else 4 * len(text) for _, text in page]) >= PAGE_BYTES
    )


def check_format(job: str, version: int) -> None:
    if version > FORMAT:
        raise CrawlError(
            f'job "{job}" has format {version}, and this crawler reads formats up to {FORMAT}; '
            "upgrade the crawler to open it"
        )

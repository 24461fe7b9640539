"""What a run and the commands ask of a job, wherever it is kept."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from crawler.model.errors import CrawlError
from crawler.store.batch import TOTAL, Batch, Namespace, NamespaceChanges, Row
from crawler.store.hosts import HostTable

# Since 2, a request can ask to be rendered. Since 3, work can wait outside the queue.
FORMAT = 3

# A request that comes back to the queue goes ahead of those of its priority that are in a head.
RETURNING = 0.5

# A read of items, letters or lines ends with the one that brings it to this size.
PAGE_BYTES = 4 * 2**20

# What the next run drops, besides the queue, keys, items, events and all but `unsafe` letters.
OF_ONE_RUN = {
    "facts": ("started", "stopped", "untracked", "shells:first", "archive"),
    "namespaces": (
        "diversions",
        "diversions:new",
        "browser",
        "depths",
        "depths:read",
        "site:pages",
        "site:dropped",
        "state:versions",
    ),
    "counts": (
        "total",
        "timeline",
        "latency",
        "identities",
        "pages",
        "depths",
        "skips",
        "site:patterns",
        "state:writes",
    ),
}


class Lost(CrawlError):
    """This process no longer holds its part of a shared job, and must join it again."""


class Restarting(Lost):
    """The server itself says that it is starting or stopping, so its address is right."""


class Claim(NamedTuple):
    id: int
    data: str
    crashes: int
    maybe_sent: bool


class Work(Struct):
    """The answer to `lease`."""

    leases: dict[str, Namespace] = field(default_factory=dict)  # domains that are now ours
    new_priorities: dict[str, float] = field(default_factory=dict)  # the top one added, by domain
    next_due: float | None = None
    is_empty: bool = False  # the queue is, for all processes
    contested: set[str] = field(default_factory=set)  # ours, and wanted by another process
    in_line: bool = False  # we have asked for a domain that another process holds
    surplus: int = 0  # domains held beyond a fair share
    scarce: bool = False  # there are fewer domains than processes
    processes: int = 1
    fair_share: int = 0  # of the unfinished requests, for each of them


class ItemSource(Protocol):
    async def items(self, after: int, limit: int) -> list[tuple[int, str]]: ...


class Runs(Protocol):
    """The runs of a job that repeats."""

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        """Use the job's present run until the job is closed, and make it a job that repeats.

        If that run has the number `after`, it is first emptied to begin the next, and other logs
        are dropped. False, with nothing done, if another process still uses that run.
        """

    async def end(self, run: int, namespaces: NamespaceChanges) -> None:
        """Save what makes a run over, unless it is over already."""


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

    async def take_duty(self, duty: str) -> bool:
        """Become the one live process that does something."""

    async def commit(self, batch: Batch) -> None: ...

    async def lease(self, room: int, wanted: list[str]) -> Work:
        """Take up to `room` domains that have work, and the `wanted` ones as they come free."""

    async def claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        """Take the first requests of some domains' queues."""

    async def claimed(self, domains: list[str]) -> dict[str, int]:
        """How many requests of each are claimed, by any process."""

    def requests(self) -> AsyncIterator[str]:
        """The data of each request that is not finished, in any order."""

    async def seen(self, key: str) -> bool: ...

    async def namespaces(self, *names: str) -> list[Namespace]: ...

    async def look_up(self, namespace: str, keys: list[str]) -> Namespace:
        """Those of the keys that are set."""

    async def write(self, namespaces: NamespaceChanges) -> None:
        """Change namespaces at once, without having joined."""

    async def counts(self, group: str = TOTAL, names: list[str] | None = None) -> dict[str, int]:
        """A group's counts, or those of the names that it has."""

    async def append(self, log: str, lines: list[str]) -> None:
        """Add to a log at once, without having joined. A log is a named list of texts."""

    async def lines(self, log: str, after: int, limit: int) -> list[tuple[int, str]]: ...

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

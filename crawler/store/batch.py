"""A commit, as general operations. Features are built from these, and no store knows of one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, field

# A namespace is a named map of text to text: a domain's state, a site's cookies, the job's facts.
Namespace = dict[str, str]
NamespaceChanges = dict[str, dict[str, str | None]]  # None removes

# What is added under keys is dropped if the job has seen one. They are marked as seen in order, up
# to that one.
Keys = tuple[str, ...]

TOTAL = "total"  # the group of counts that is the job's own
OWN_COUNTER = "own:"  # in that group, before the name of each of the spider's counters
DUPLICATES = "skip:duplicate"  # the rows that were dropped for their keys


class Row(NamedTuple):
    """A request on its way into the queue."""

    domain: str
    priority: int
    due: float  # 0 for now
    data: str


class Entry(Struct):
    """What is added to the job as a whole, or dropped as a whole for its keys."""

    keys: Keys = ()
    rows: list[tuple[Keys, Row]] = []
    items: list[str] = []
    letters: list[tuple[str, str]] = []  # reason and letter
    # Log and text. The line that is stored begins with the id of the first item, and a space.
    lines: list[tuple[str, str]] = []
    counts: list[tuple[str, str, int]] = []  # group, name and amount
    then: list[Entry] = []  # with keys of their own
    is_request: bool = False  # if it is dropped, it counts among the DUPLICATES


class Batch(Struct):
    """What is committed together, or not at all. The keys of entries go before those of rows."""

    entries: list[Entry] = []
    finished: list[int] = []
    requeued: list[tuple[int, Row]] = []
    maybe_sent: list[tuple[int, str]] = []  # about to be sent, with their data as it is now
    released: list[tuple[str, float]] = []  # domains, and when to wake them
    namespaces: NamespaceChanges = {}
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    events: list[str] = []
    durable: bool = False  # it must outlast a power cut too

    def __bool__(self) -> bool:
        queue = self.entries or self.finished or self.requeued or self.maybe_sent
        return bool(queue or self.released or self.namespaces or self.counts or self.events)


def own_counts(counts: Mapping[str, int]) -> list[tuple[str, str, int]]:
    """The spider's counters, for an entry."""
    return [(TOTAL, OWN_COUNTER + name, amount) for name, amount in counts.items()]

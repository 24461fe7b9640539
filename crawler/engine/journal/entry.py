"""What one call of the spider adds to a commit."""

from __future__ import annotations

from collections.abc import Mapping

from crawler.store.protocol import OWN_COUNTER, CallbackOutput


class RecentKeys:
    """A set that keeps between `size` and twice that of its latest keys."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.young: set[str] = set()
        self.old: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.young or key in self.old

    def update(self, keys: set[str]) -> None:
        self.young |= keys
        if len(self.young) >= self._size:
            self.young, self.old = set(), self.young


class Entry:
    def __init__(self, seen: RecentKeys) -> None:
        self.output = CallbackOutput()
        self.seen = seen  # the keys that its requests are checked against
        self.keys: set[str] = set()  # the duplicate keys of its requests
        self.counts: dict[str, int] = {}
        self.duplicates = 0
        self.stop_reason: str | None = None  # if the call raised Stop
        self.links_only = False  # another call has had the page's items, and counted for it

    def count(self, name: str) -> None:
        self.counts[name] = self.counts.get(name, 0) + 1

    def add_counts(self, counts: Mapping[str, int] | None) -> None:
        """Of the spider's own counters."""
        if counts and not self.links_only:
            totals = self.output.counts = self.output.counts or {}
            for name, amount in counts.items():
                totals[OWN_COUNTER + name] = totals.get(OWN_COUNTER + name, 0) + amount

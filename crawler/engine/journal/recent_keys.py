"""A bounded memory of keys."""

from __future__ import annotations

from collections.abc import Iterable


class RecentKeys:
    """A set that keeps between `size` and twice that of its latest keys."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.young: set[str] = set()
        self.old: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.young or key in self.old

    def update(self, keys: Iterable[str]) -> None:
        self.young.update(keys)
        if len(self.young) >= self._size:
            self.young, self.old = set(), self.young

"""The job's count of what each URL pattern has given, and the patterns that it has dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal

from crawler.store.history import DROPPED_PATTERNS
from crawler.store.protocol import Store

# A page that is real beyond doubt; something new; a tool's text; a view by its marks; nothing new.
Gift = Literal["article", "page", "text", "view", "repeat"]

_COUNTS = "site:patterns"
_GIFTS: tuple[Gift, ...] = "article", "page", "text", "view", "repeat"
_ENOUGH_VIEWS = 3
_ENOUGH_REPEATS = 20
_PAGE, _ARTICLE = 2, 20  # how many times as long a pattern is tried for each that it gives
_INDEXED = "indexed"  # counts pages that are not `noindex`, as far as the first
_REMEMBERED = 20_000
_MOST_DROPPED = 2000


class Patterns:
    def __init__(self) -> None:
        self.count: Callable[[str, str], None] = lambda *_: None
        self.save: Callable[[str, str, str | None], None] = lambda *_: None
        self._counts: Counter[str] = Counter()
        self._dropped: set[str] = set()
        self._named: set[str] = set()

    @property
    def is_site_indexed(self) -> bool:
        return bool(self._counts[_INDEXED])

    async def read(self, store: Store, patterns: Iterable[str | None]) -> None:
        """Catch up with what other processes, and earlier ones, have counted."""
        if len(self._counts) > _REMEMBERED:
            self._counts.clear()  # the job has them
        names = [f"{gift} {one}" for one in patterns if one for gift in _GIFTS]
        if names := names + [_INDEXED] * (not self.is_site_indexed):
            for name, count in (await store.counts(_COUNTS, names)).items():
                self._counts[name] = max(count, self._counts[name])

    async def read_dropped(self, store: Store) -> None:
        (named,) = await store.namespaces(DROPPED_PATTERNS)
        self._named, self._dropped = set(named), set(named)

    def is_dropped(self, pattern: str | None) -> bool:
        return pattern in self._dropped

    def is_suspect(self, namespace: str | None) -> bool:
        return self._counts[f"view {namespace}"] > _ARTICLE * self._counts[f"article {namespace}"]

    def note_indexed(self) -> None:
        if not self.is_site_indexed:
            self._add(_INDEXED)

    def note(self, pattern: str, gift: Gift, url: str) -> None:
        self._add(f"{gift} {pattern}")
        articles, pages, texts, views, repeats = (
            self._counts[f"{one} {pattern}"] for one in _GIFTS
        )
        patience = 1 + _PAGE * pages + _ARTICLE * articles
        if (views - texts) / _ENOUGH_VIEWS + repeats / _ENOUGH_REPEATS >= patience:
            if self.name(pattern, url):
                self._dropped.add(pattern)
        elif pattern in self._dropped:  # an answer that was already on its way has saved it
            self._dropped.remove(pattern)
            self._named.remove(pattern)
            self.save(DROPPED_PATTERNS, pattern, None)

    def name(self, pattern: str, example: str) -> bool:
        """Have the summary name a pattern. False if there is no room for it."""
        if pattern not in self._named and len(self._named) < _MOST_DROPPED:
            self._named.add(pattern)
            self.save(DROPPED_PATTERNS, pattern, example[:300])
        return pattern in self._named

    def _add(self, name: str) -> None:
        self._counts[name] += 1
        self.count(_COUNTS, name)

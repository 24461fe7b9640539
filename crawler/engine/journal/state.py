"""Keeps `Spider.state` with the job, key by key."""

from __future__ import annotations

import msgspec

from crawler.engine.journal.journal import Journal
from crawler.model.encoding import encode
from crawler.spider.base import Spider
from crawler.store.batch import Namespace


class SpiderState:
    def __init__(self, spider: Spider, stored: Namespace) -> None:
        self._spider = spider
        self._saved = stored
        # A spider's own __init__ may have set first values, or not have called ours.
        first = getattr(spider, "state", {})
        spider.state = first | {key: msgspec.json.decode(text) for key, text in stored.items()}

    def forget_saves(self) -> None:
        """The last commit may not have arrived."""
        self._saved = dict.fromkeys(self._saved, "")

    def save(self, journal: Journal) -> str | None:
        """Save what has changed. Says what is wrong, if some value cannot be stored."""
        state, mistake = self._spider.state, None
        for key in self._saved.keys() - state.keys():
            del self._saved[key]
            journal.save("state", key, None)
        for key, value in state.items():
            try:
                if (text := encode(value)) == self._saved.get(key):
                    continue
                if not isinstance(key, str) or msgspec.json.decode(text) != value:
                    raise TypeError
            except (TypeError, ValueError, RecursionError):
                mistake = (
                    f"self.state[{key!r}] would not come back the same from the job; use str "
                    "keys, and None, bool, int, finite float, str, list or dict"
                )
                continue
            self._saved[key] = text
            journal.save("state", key, text)
        return mistake

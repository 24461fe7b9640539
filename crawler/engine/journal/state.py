"""Keeps `Spider.state` with the job. What a call changes is saved with its output, or undone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from crawler.engine.calls.guard import CALL, Call
from crawler.engine.journal.journal import Journal
from crawler.engine.journal.snapshots import Snapshot, WatchedDict, deep_copy
from crawler.engine.journal.state_versions import VERSIONS, StateVersions
from crawler.engine.journal.undo import Change, undo
from crawler.model.encoding import encode
from crawler.spider.base import Spider
from crawler.store.batch import Namespace
from crawler.store.protocol import Store


class SpiderState:
    def __init__(
        self, spider: Spider, stored: Namespace, versions: Namespace | None = None
    ) -> None:
        """Only a shared job has `versions`."""
        self._spider = spider
        self._saved = stored
        self._versions = None if versions is None else StateVersions(versions)
        # Before and after the crawl, as in `on_start()`, all processes are meant to write alike.
        self._is_crawling = False
        self._at_start: Namespace | None = None  # as `on_start()` left it
        # A spider's own __init__ may have set first values, or not have called ours.
        state = spider.state = WatchedDict(getattr(spider, "state", {}))
        dict.update(state, {key: msgspec.json.decode(text) for key, text in stored.items()})
        state.on_use = self._on_use
        self._open: dict[Call, list[Change]] = {}  # calls whose output is not kept yet
        self._used: dict[Call, set[Any]] = {}  # and the keys that they have used
        # The call that last used the state, and its keys as it found them.
        self._user: Call | None = None
        self._found = Snapshot()

    @classmethod
    async def read(cls, spider: Spider, store: Store) -> SpiderState:
        # In this order, a write between the two is at worst taken for a lost one.
        versions, stored = await store.namespaces(VERSIONS, "state")
        return cls(spider, stored, versions if store.shared else None)

    def begin(self) -> None:
        """Another call is about to run, so what changes from now on is not the last one's."""
        if self._user:
            self._note_changes()

    def keep(self, call: Call) -> None:
        """In the same pass of the loop in which the call's output goes to the journal."""
        if call.uses_state:
            self._open.pop(call, None)
            self._used.pop(call, None)
            if self._user is call:
                self._user = None
                self._found.clear()

    def drop(self, call: Call) -> None:
        if call.uses_state:
            self._note_changes()
            self._used.pop(call, None)
            for change in reversed(self._open.pop(call, [])):
                undo(self._spider.state, change)

    def set_crawling(self, is_crawling: bool) -> None:
        """Just after a save."""
        self._is_crawling = is_crawling
        if self._versions and self._at_start is None:
            self._at_start = dict(self._saved)

    async def rejoin(self, store: Store) -> None:
        """Go back to what the job has. The calls whose commits it lacks will run again."""
        versions, stored = await store.namespaces(VERSIONS, "state")
        known = self._versions = StateVersions(versions)
        if self._at_start is None:  # so will `on_start()`
            self._saved = {key: text for key, text in self._saved.items() if key in stored}
            return
        self._saved = {k: text for k, text in self._at_start.items() if not known.was_written(k)}
        self._saved |= {key: text for key, text in stored.items() if known.was_written(key)}
        state = self._spider.state
        for key in state.keys() - self._saved.keys():
            del state[key]
        for key, text in self._saved.items():
            held, value = state.get(key), msgspec.json.decode(text)
            # In place, as the spider may keep it in an attribute too.
            if isinstance(held, dict) and isinstance(value, dict):
                held.clear()
                held.update(value)
            elif isinstance(held, list) and isinstance(value, list):
                held[:] = value
            else:
                state[key] = value

    def save(self, journal: Journal) -> str | None:
        """Save what has changed. Says what is wrong, if some value cannot be stored."""
        state, mistake = self._without_open_calls(), None
        for key in self._saved.keys() - state.keys():
            del self._saved[key]
            self._write(journal, key, None)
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
            self._write(journal, key, text)
        return mistake

    def _write(self, journal: Journal, key: str, text: str | None) -> None:
        journal.save("state", key, text)
        if self._versions:
            self._versions.note_write(journal, key, text, self._is_crawling)

    def _without_open_calls(self) -> dict[str, Any]:
        self.begin()
        state = dict.copy(self._spider.state)
        pending = [change for own in self._open.values() for change in own]
        for key in {change.path[0] for change in pending} & state.keys():
            state[key] = deep_copy(state[key])
        for change in reversed(pending):
            undo(state, change._replace(before=deep_copy(change.before)))
        return state

    def _on_use(self, state: Any, keys: Iterable[Any] | None) -> None:
        call = CALL.get(None)
        if call is not self._user:
            self.begin()
        if call and call.source and not call.has_ended:
            keys = set(state if keys is None else keys)
            self._user, call.uses_state, call.on_fetched = call, True, self._resume
            self._used.setdefault(call, set()).update(keys)
            self._found.take(state, keys)

    def _resume(self, call: Call) -> None:
        """It may still hold the values that it reached before it waited."""
        self._on_use(self._spider.state, self._used.get(call, ()))

    def _note_changes(self) -> None:
        if found := self._found.changes(self._spider.state):
            assert self._user
            self._open.setdefault(self._user, []).extend(found)
        self._user = None

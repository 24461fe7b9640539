"""Keeps with the job which proxy each session is pinned to, and follows other processes' pins."""

from __future__ import annotations

import functools

import msgspec

from crawler.engine.journal.journal import Journal
from crawler.model.encoding import encode
from crawler.scheduler.scheduler import Scheduler
from crawler.store.batch import Entry
from crawler.store.catalog import pages
from crawler.store.protocol import Store

_SESSIONS = "sessions"  # a namespace of all pins, and in a fleet a log of their changes
_PAGE = 1000


class Pins:
    def __init__(self, store: Store, scheduler: Scheduler, journal: Journal) -> None:
        self._store, self._scheduler, self._journal = store, scheduler, journal
        self._position: int | None = None  # in the log, once the namespace has been read

    def save(self, changes: dict[str, str | None]) -> None:
        for session, pinned in changes.items():
            self._journal.save(_SESSIONS, session, pinned)
        if changes and self._store.shared:
            self._journal.add(Entry(lines=[(_SESSIONS, encode(changes))]))

    async def catch_up(self) -> None:
        """Only the first call reads all pins, or the cost would grow as their square."""
        if not self._scheduler.settings.proxies:
            return
        store, position = self._store, self._position or 0
        changes: dict[str, str | None] = {}
        async for page in pages(functools.partial(store.lines, _SESSIONS), _PAGE, position):
            position = page[-1][0]
            for _, line in page:
                changes |= msgspec.json.decode(line.partition(" ")[2])
        if self._position is None:
            changes = {**(await store.namespaces(_SESSIONS))[0]}
        self._position = position
        self._scheduler.restore_sessions({name: pin for name, pin in changes.items() if pin})

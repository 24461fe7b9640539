"""The runs of a PostgreSQL job that repeats.

The namespace `entered` has the processes that still use the present run, each with a deadline.
"""

from __future__ import annotations

import json
import secrets
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from crawler.model.errors import CrawlError
from crawler.store.heartbeat import INTERVAL
from crawler.store.sql.commit import save
from crawler.store.sql.runs import SqlRuns
from crawler.store.sql.shared import LEASE, Entry

if TYPE_CHECKING:
    from crawler.store.postgres.store import PostgresStore


class PostgresRuns(SqlRuns):
    _store: PostgresStore

    def __init__(self, store: PostgresStore) -> None:
        super().__init__(store)
        self._process = secrets.token_hex(8)
        self._has_entered, self._closed = False, threading.Event()

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        if not await super().enter(after, kept_logs):
            return False
        if not self._has_entered:
            self._has_entered = True
            threading.Thread(target=self._stay, daemon=True).start()
        return True

    async def close(self) -> None:
        self._closed.set()
        if self._has_entered:
            await self._store.write({"entered": {self._process: None}})

    def _admit(self, needs_it_alone: bool) -> bool:
        store = self._store
        if needs_it_alone:
            if {*store.live("entered"), *store.live("processes")} - {self._process}:
                save(store.db, {"entered": {self._process: None}})  # or two would wait for ever
                return False
            store.db.execute("DELETE FROM shelves WHERE shelf = 'entered'")
        save(store.db, {"entered": {self._process: self._entry()}})
        return True

    def _stay(self) -> None:
        """From a thread, because comparing and exporting can hold up the event loop for long."""

        def renew() -> None:
            with self._store.locked(durable=False):
                statement = "UPDATE shelves SET value = ? WHERE shelf = 'entered' AND key = ?"
                self._db.execute(statement, self._entry(), self._process)

        while not self._closed.wait(INTERVAL):
            with suppress(CrawlError, RuntimeError):
                self._store.db.submit(renew).result()

    def _entry(self) -> str:
        return json.dumps(Entry(0, self._store.now() + LEASE))

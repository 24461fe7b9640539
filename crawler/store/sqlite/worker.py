"""A SQLite job as one of `--workers` sees it.

The supervisor holds the job's lock, and gives each worker its number. The namespace `workers` says
how many there are, and has the epoch of their clock.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from crawler.model.errors import CrawlError
from crawler.store.heartbeat import SILENT_TOO_LONG
from crawler.store.protocol import Lost
from crawler.store.sql import shared
from crawler.store.sqlite.store import SqliteStore

_RENEW = "UPDATE shelves SET value = ? WHERE shelf = 'processes' AND key = ?"


class WorkerStore(shared.SharedStore, SqliteStore):
    def __init__(self, worker: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._worker = worker
        self._follow_supervisor()

    async def close(self) -> None:
        self._stop_heartbeat()
        await super().close()

    def _take_number(self) -> int:
        self._follow_supervisor()
        # A number is given out again only when its worker is dead, so its lease can end now.
        for other, entry in self._entries("processes").items():
            if entry.worker == self._worker:
                self._dismiss(other, entry.worker, crashed=True)
        return self._worker

    def _last_worker(self) -> int:
        return self._workers

    def _fence(self) -> None:
        if not self.db.execute(f"{_RENEW} RETURNING 1", self._entry(shared.LEASE), self._process):
            self._sure_until = 0.0
            raise Lost(SILENT_TOO_LONG)

    @contextmanager
    def _leasing(self, sure_until: float, takes_domains: bool) -> Iterator[None]:
        with self.db.transaction():
            yield
        self._sure_until = sure_until

    def _renew(self) -> None:
        # The event loop meets the same fault at its next step, and reports it.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path)) as db, db:
            db.execute(_RENEW, (self._entry(shared.LEASE), self._process))

    def _follow_supervisor(self) -> None:
        if not (workers := self.read_namespaces("workers")[0]):
            raise CrawlError(f'job "{self.name}" is not being run with --workers')
        self._workers, self._epoch = int(workers["count"]), float(workers["epoch"])

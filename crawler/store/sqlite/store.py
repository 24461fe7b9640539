"""A job in one SQLite file."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from pathlib import Path

from crawler.store.batch import NamespaceChanges
from crawler.store.protocol import Runs
from crawler.store.sql.commit import save
from crawler.store.sql.runs import SqlRuns
from crawler.store.sql.store import SqlStore
from crawler.store.sqlite.database import SqliteDatabase

_ANY_WORKER = 1, 2**31  # as a range of numbers
_OF_A_RUN = "('processes', 'workers', 'asked', 'roles')"  # namespaces; see worker.py


class SqliteStore(SqlStore):
    """For a process that runs the job alone, supervises its workers, or only looks at it."""

    shared = False

    def __init__(
        self,
        name: str,
        db: SqliteDatabase,
        connections: list[sqlite3.Connection],
        is_running: Callable[[], bool],
    ) -> None:
        super().__init__(name, db)
        self.runs: Runs = SqlRuns(self)
        self._path = db.path
        self._connections = connections
        self._is_running = is_running

    def may_send(self) -> bool:
        return True

    async def expect_workers(self, count: int) -> None:
        # The monotonic clock is the machine's, so with one epoch all have one time.
        workers: NamespaceChanges = {"workers": {"count": str(count), "epoch": str(self._epoch)}}
        await self._write(self._dismiss_all, True, workers if count else {})

    async def join(self, process: str) -> None:
        entry = "[1, 0]"  # worker 1, which needs no lease
        await self._write(self._dismiss_all, True, {"processes": {process: entry}})

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        await self._write(self._dismiss_all, False, namespaces or {})

    async def take_duty(self, duty: str) -> bool:
        return True

    async def processes(self) -> list[str]:
        return list((await self.namespaces("processes"))[0]) if self._is_running() else []

    async def size(self) -> int:
        files = self._path, Path(f"{self._path}-wal")
        return sum(file.stat().st_size for file in files if file.exists())

    async def close(self) -> None:
        for connection in reversed(self._connections):
            connection.close()

    def _dismiss_all(self, crashed: bool, then_saved: NamespaceChanges) -> None:
        self._take_back(*_ANY_WORKER, crashed)
        self.db.execute(f"DELETE FROM shelves WHERE shelf IN {_OF_A_RUN}")
        save(self.db, then_saved)

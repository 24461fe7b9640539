"""The host table of a folder of SQLite jobs."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from crawler.model.errors import CrawlError
from crawler.scheduler.pace.sharing import LEASE
from crawler.store.protocol import HostChange, HostView

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS processes (job TEXT PRIMARY KEY, name TEXT, seen_at REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS usage (
    host TEXT, process TEXT, data TEXT, is_held INTEGER, keep_until REAL,
    PRIMARY KEY (host, process)
) WITHOUT ROWID;
"""
_OTHERS = """SELECT host, process, data FROM usage WHERE process != ?1 AND host IN
             (SELECT host FROM usage WHERE process = ?1 AND is_held)"""


class SqliteHostTable:
    def __init__(self, folder: Path, job: str, worker: int = 0) -> None:
        self._job = f"{job}/{worker}" if worker > 1 else job
        self._is_alone = not worker
        self._path = folder / "hosts.pace"
        self._db: sqlite3.Connection | None = None
        self._pruned_at = 0.0

    async def exchange(self, process: str, changes: dict[str, HostChange]) -> HostView | None:
        try:
            db = self._db or self._connect()
            db.execute("BEGIN IMMEDIATE")
            with db:
                return self._exchange(db, process, changes, time.time())
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return None
            raise CrawlError(
                f"cannot write {self._path}: {error}. Make room or mend the cause; while no crawl "
                "runs, the file can be deleted"
            ) from None

    async def close(self) -> None:
        if self._db:
            self._db.close()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, isolation_level=None, timeout=0.05)
        try:
            db.executescript(_SCHEMA)
            if self._is_alone:  # so any workers of the job are dead
                db.execute("DELETE FROM processes WHERE job GLOB ?", [f"{self._job}/*"])
        except sqlite3.Error:
            db.close()
            raise
        self._db = db
        return db

    def _exchange(
        self, db: sqlite3.Connection, process: str, changes: dict[str, HostChange], now: float
    ) -> HostView:
        # A process takes the row of the killed one that it follows, whose turns then end at once.
        db.execute("INSERT OR REPLACE INTO processes VALUES (?, ?, ?)", (self._job, process, now))
        db.executemany(
            "INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?)",
            [
                (host, process, data, held, now + keep)
                for host, (data, held, keep) in changes.items()
            ],
        )
        if abs(now - self._pruned_at) > LEASE:
            self._pruned_at = now
            db.execute(
                """DELETE FROM usage WHERE keep_until < ?1 AND NOT
                   (is_held AND process IN (SELECT name FROM processes WHERE seen_at > ?1 - ?2))""",
                (now, LEASE),
            )
            db.execute("DELETE FROM processes WHERE seen_at < ?", [now - LEASE])
        others = db.execute("SELECT name, seen_at FROM processes WHERE name != ?", [process])
        view = HostView(now, {name: abs(now - seen_at) for name, seen_at in others}, {})
        if view.silences:
            rows = db.execute(_OTHERS, [process]).fetchall()
        else:  # only what others left behind can matter, and only where it was not read before
            query = "SELECT host, process, data FROM usage WHERE host = ? AND process != ?"
            held = [host for host, change in changes.items() if change.is_held]
            rows = [row for host in held for row in db.execute(query, (host, process))]
        for host, other, data in rows:
            view.hosts.setdefault(host, {})[other] = data
        return view

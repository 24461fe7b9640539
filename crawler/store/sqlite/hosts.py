"""The host table of a folder of SQLite jobs."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from crawler.model.encoding import encode
from crawler.model.errors import CrawlError
from crawler.store.hosts import HostNote

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS notes (
    host TEXT, writer TEXT, text TEXT, written_at REAL, keep_until REAL,
    PRIMARY KEY (host, writer)
) WITHOUT ROWID;
"""
_WRITE = "INSERT OR REPLACE INTO notes VALUES (?, ?, ?, ?, ?)"
# `abs`, or a clock that is set back would keep a dead process's notes fresh.
_READ = """SELECT host, writer, text, abs(?1 - written_at) FROM notes
           WHERE keep_until > ?1 AND host IN (SELECT value FROM json_each(?2))"""
_PRUNE_EVERY = 10.0


class SqliteHostTable:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "hosts.pace"
        self._db: sqlite3.Connection | None = None
        self._pruned_at = 0.0

    async def exchange(self, notes: list[HostNote]) -> list[HostNote] | None:
        try:
            db = self._db or self._connect()
            db.execute("BEGIN IMMEDIATE")
            with db:
                now = time.time()
                if abs(now - self._pruned_at) > _PRUNE_EVERY:
                    self._pruned_at = now
                    db.execute("DELETE FROM notes WHERE keep_until < ?", [now])
                db.executemany(_WRITE, [(*note[:3], now, now + note[3]) for note in notes])
                return db.execute(_READ, (now, encode([note[0] for note in notes]))).fetchall()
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
        except sqlite3.Error:
            db.close()
            raise
        self._db = db
        return db

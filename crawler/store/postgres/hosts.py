"""The host table of a PostgreSQL database."""

from __future__ import annotations

import time

from crawler.store.hosts import HostNote
from crawler.store.postgres.database import PostgresDatabase

_WRITE = """INSERT INTO notes SELECT column1, column2, clock(), clock() + column3, column4
    FROM (VALUES {texts}) AS written ON CONFLICT (host, writer) DO UPDATE
    SET written_at = excluded.written_at, keep_until = excluded.keep_until, text = excluded.text"""
_READ = """SELECT host, writer, text, abs(clock() - written_at) FROM notes
    WHERE keep_until > clock() AND host IN ({})"""
_PRUNE = """DELETE FROM notes WHERE (host, writer) IN
    (SELECT host, writer FROM notes WHERE keep_until < clock() FOR UPDATE SKIP LOCKED)"""
_PRUNE_EVERY = 10.0


class PostgresHostTable:
    def __init__(self, db: PostgresDatabase) -> None:
        self._db = db
        self._pruned_at = time.monotonic() - _PRUNE_EVERY

    async def exchange(self, notes: list[HostNote]) -> list[HostNote]:
        return await self._db.call(self._exchange, notes)

    async def close(self) -> None:
        pass  # the connection is the catalog's

    def _exchange(self, notes: list[HostNote]) -> list[HostNote]:
        """It needs no lock: of two that each commit and then read, one sees the other's notes."""
        db = self._db
        rows = {(host, writer): (host, writer, keep, text) for host, writer, text, keep in notes}
        with db.transaction():
            db.for_rows(_WRITE, list(rows.values()))
            if time.monotonic() - self._pruned_at >= _PRUNE_EVERY:
                self._pruned_at = time.monotonic()
                db.execute(_PRUNE)
        return list(db.for_rows(_READ, list({(host,) for host, _ in rows})))

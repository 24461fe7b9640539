"""A job in PostgreSQL, shared by the processes of many machines.

Most commits do not wait for the disk or a replica, so a crash or a failover can lose the last few.
Every process then joins anew, because what it holds in memory may be ahead of the job.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from crawler.model.errors import CrawlError
from crawler.store.batch import Batch
from crawler.store.postgres.database import CATALOG, PostgresDatabase
from crawler.store.postgres.runs import PostgresRuns
from crawler.store.protocol import Lost, Runs, Work
from crawler.store.short_keys import short_key, with_short_keys
from crawler.store.sql import shared
from crawler.store.sql.store import PAGE

_CONFIRM_EVERY = 1.0

_LIFE = f"""INSERT INTO {CATALOG}.life DEFAULT VALUES
    ON CONFLICT (is_only) DO UPDATE SET is_only = true RETURNING id"""
# A transaction waits for the disk only if it has written. A row's lock is the least that it can.
_FLUSH = f"""SELECT FROM {CATALOG}.layout WHERE (SELECT max(id) FROM items) > ? FOR KEY SHARE"""
# In one statement for all domains, which SQLite cannot say.
_CLAIM = """WITH claimed AS (
    UPDATE queue SET due = ? WHERE id = ANY (ARRAY(
        SELECT id FROM (VALUES {}) AS asked, LATERAL (
            SELECT id FROM queue WHERE due = 0 AND domain = column1
            ORDER BY priority DESC, id LIMIT column2) AS head))
    AND due + 0 = 0 RETURNING *)
    SELECT domain, id, data, crashes, marked FROM claimed ORDER BY priority DESC, id"""


class PostgresStore(shared.SharedStore):
    db: PostgresDatabase

    def __init__(self, name: str, db: PostgresDatabase) -> None:
        super().__init__(name, db)
        self._runs = PostgresRuns(self)
        self.runs: Runs = self._runs
        self._joined_in = ""  # the server's life; see catalog.sql

    async def expect_workers(self, count: int) -> None:
        pass  # any process may join

    async def commit(self, batch: Batch) -> None:
        with self._unsure_if_lost():
            await super().commit(with_short_keys(batch))

    async def lease(self, room: int, wanted: list[str]) -> Work:
        with self._unsure_if_lost():
            return await super().lease(room, wanted)

    async def seen(self, key: str) -> bool:
        return await super().seen(short_key(key))

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        """Only items that no crash can take back, because what is printed cannot be unprinted."""

        def read() -> list[tuple[int, str]]:
            with self.db.transaction(durable=True):
                page = self.db.page(PAGE.format("items"), after, limit)
                self.db.execute(_FLUSH, after)
            return list(page)

        return await self.db.call(read)

    async def processes(self) -> list[str]:
        return await self.db.call(self.live, "processes")

    async def size(self) -> int:
        query = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                   WHERE relkind = 'r' AND relnamespace = to_regnamespace(?)"""
        return int((await self._read(query, self.db.schema))[0][0] or 0)

    async def close(self) -> None:
        self._stop_heartbeat()  # the connection is the catalog's
        with suppress(CrawlError):  # then its place in the run runs out by itself
            await self._runs.close()

    @contextmanager
    def locked(self, durable: bool = True) -> Iterator[None]:
        # These are few, and a command that has ended could not repeat one.
        with super().locked(durable):
            yield

    def live(self, namespace: str) -> list[str]:
        """The processes in it whose time has not run out."""
        found = self._entries(namespace)
        return sorted(process for process, entry in found.items() if entry.deadline >= self.now())

    def follow_clock(self) -> None:
        with self._following_clock():
            pass

    def _take_number(self) -> int:
        ((self._joined_in,),) = self.db.execute(_LIFE)
        self.follow_clock()
        taken = {entry.worker for entry in self._entries("processes").values()}
        return next(number for number in itertools.count(1) if number not in taken)

    def _last_worker(self) -> int:
        return max((entry.worker for entry in self._entries("processes").values()), default=1)

    def _fence(self) -> None:
        entry = self._entry(shared.LEASE)
        self.db.execute("SELECT fence(?, ?, ?)", self._process, entry, self._joined_in)

    @contextmanager
    def _leasing(self, sure_until: float, takes_domains: bool) -> Iterator[None]:
        # Only a lease that no failover can undo gives leave to send. So a primary that is cut off
        # from its synchronous replica gives none, even to the processes that still reach it.
        durable = takes_domains or sure_until - self._sure_until > _CONFIRM_EVERY
        with self.db.transaction(durable):
            yield
        if durable:
            self._sure_until = sure_until

    def _survey(self) -> shared.Survey:
        with self._following_clock():
            return super()._survey()

    def _mark_claimed(self, amounts: dict[str, int]) -> Iterable[Any]:
        return self.db.for_rows(_CLAIM, list(amounts.items()), 1 - 2 * self._worker)

    def _renew(self) -> None:
        def renew() -> None:
            with self.db.transaction():
                self._fence()

        # The event loop meets the same fault at its next step, and reports it.
        with suppress(CrawlError, RuntimeError):
            self.db.submit(renew).result()

    @contextmanager
    def _following_clock(self) -> Iterator[None]:
        """Read the server's clock in the next round trip, and follow it where ours differs."""
        asked_at, answer = time.monotonic(), self.db.execute(f"SELECT {CATALOG}.clock()")
        yield
        ((now,),) = answer  # it was read between our two readings
        self._epoch = min(max(self._epoch, now - time.monotonic()), now - asked_at)

    @contextmanager
    def _unsure_if_lost(self) -> Iterator[None]:
        try:
            yield
        except Lost:
            self._sure_until = 0.0
            raise

"""A job in SQL tables: all that is the same in SQLite and PostgreSQL, for one process or many."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from crawler.store.batch import TOTAL, Batch, Namespace, NamespaceChanges, Row
from crawler.store.protocol import RETURNING, Claim, Work, domain_namespace
from crawler.store.sql.commit import NOTE_READY, Commit, save
from crawler.store.sql.database import Database

PAGE = "SELECT id, data FROM {} WHERE id > ? ORDER BY id LIMIT ?"
_DUE = "FROM queue WHERE due > 0 AND due <= ? ORDER BY due, domain, priority DESC, id LIMIT 10000"
_NOTE_DUE = NOTE_READY.format(
    f"""SELECT domain, ?, max(priority) + {RETURNING} FROM (SELECT domain, priority {_DUE}) AS due
        GROUP BY domain"""
)


class SqlStore:
    """Its plain methods are steps, or parts of them: they run only inside `Database.call`."""

    def __init__(self, name: str, db: Database) -> None:
        self.name = name
        self.db = db
        self._epoch = time.time() - time.monotonic()
        self._worker = 1  # the number that marks our domains and claims

    def now(self) -> float:
        return self._epoch + time.monotonic()

    async def commit(self, batch: Batch) -> None:
        await self.db.call(self._commit, batch)

    async def lease(self, room: int, wanted: list[str]) -> Work:
        return await self.db.call(self._lease, room, wanted)

    async def claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        return await self.db.call(self._claim, amounts)

    async def claimed(self, domains: list[str]) -> dict[str, int]:
        def count() -> dict[str, int]:
            dues = tuple(range(-2 * self._last_worker(), 0))  # listed, for the index's sake
            query = f"SELECT domain, count(*) FROM queue WHERE due IN {dues} AND domain IN ({{}})"
            return dict(self.db.for_rows(f"{query} GROUP BY domain", list(zip(domains))))

        return dict.fromkeys(domains, 0) | await self.db.call(count)

    async def requests(self) -> AsyncIterator[str]:
        after = 0
        while page := await self._page(PAGE.format("queue"), after, 10_000):
            after = page[-1][0]
            for _, data in page:
                yield data

    async def seen(self, key: str) -> bool:
        return bool(await self._read("SELECT 1 FROM seen WHERE key = ?", key))

    async def namespaces(self, *names: str) -> list[Namespace]:
        return await self.db.call(self.read_namespaces, *names)

    async def look_up(self, namespace: str, keys: list[str]) -> Namespace:
        query = "SELECT key, value FROM shelves WHERE shelf = ? AND key IN ({})"
        return dict(await self._read_for(query, keys, namespace))

    async def write(self, namespaces: NamespaceChanges) -> None:
        await self._write(save, self.db, namespaces)

    async def counts(self, group: str = TOTAL, names: list[str] | None = None) -> dict[str, int]:
        query = "SELECT name, n FROM counts WHERE kind = ?"
        if names is None:
            return dict(await self._read(query, group))
        return dict(await self._read_for(query + " AND name IN ({})", names, group))

    async def append(self, log: str, lines: list[str]) -> None:
        statement = "INSERT INTO logs (log, data) VALUES {texts}"
        await self._write(self.db.for_rows, statement, [(log, line) for line in lines])

    async def lines(self, log: str, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT id, data FROM logs WHERE log = ? AND id > ? ORDER BY id LIMIT ?"
        return await self._page(query, log, after, limit)

    async def events(self) -> list[str]:
        return [data for (data,) in await self._read("SELECT data FROM events ORDER BY id")]

    async def domains(self, limit: int) -> list[tuple[str, int]]:
        query = "SELECT name, queued FROM domains {} ORDER BY queued DESC, total DESC LIMIT ?"
        # On a crawl of very many domains, those at work are enough, and far quicker to rank.
        at_work = await self._read(query.format("WHERE held > 0 AND queued > 0"), limit)
        return at_work if len(at_work) == limit else await self._read(query.format(""), limit)

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._page(PAGE.format("items"), after, limit)

    async def drop_items(self, up_to: int) -> None:
        await self._write(self.db.execute, "DELETE FROM items WHERE id <= ?", up_to)

    async def letters(self, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._page(PAGE.format("letters"), after, limit)

    async def remove_letters(self, replays: dict[int, Row | None]) -> int:
        def remove() -> int:
            with self.locked(), self._changes() as changes:
                removed = changes.remove_letters(list(replays))
                changes.enqueue([row for id in removed if (row := replays[id])])
            return len(removed)

        return await self.db.call(remove)

    @contextmanager
    def locked(self, durable: bool = False) -> Iterator[None]:
        """A transaction that needs no lease, and has the job to itself."""
        with self.db.transaction(durable):
            self.db.lock()
            yield

    def read_namespaces(self, *names: str) -> list[Namespace]:
        found: dict[str, Namespace] = {name: {} for name in names}
        query = "SELECT shelf, key, value FROM shelves WHERE shelf IN ({})"
        for name, key, value in self.db.for_rows(query, list(zip(found))):
            found[name][key] = value
        return [found[name] for name in names]

    def _fence(self) -> None:
        """Take the job's lock, for a change that needs our leases. A lone process's never end."""
        self.db.lock()

    def _last_worker(self) -> int:
        """The highest number that a worker has."""
        return 1

    def _commit(self, batch: Batch) -> None:
        with self.db.transaction(batch.durable), self._changes() as changes:
            changes.apply(batch, self._worker, self._fence)

    def _lease(self, room: int, wanted: list[str]) -> Work:
        work = Work()
        self._read_queue(work, self._ask_of_queue())
        with self.db.transaction():
            self._fence()
            news, taken = self._take([*self._free_domains(room), *wanted])
        self._note_leases(work, news, taken)
        return work

    def _ask_of_queue(self) -> Iterable[Any]:
        return self.db.execute(
            "SELECT (SELECT min(due) FROM queue WHERE due > 0), (SELECT max(id) FROM queue)"
        )

    def _read_queue(self, work: Work, answer: Iterable[Any]) -> bool:
        """Requests whose time has come are made ready. Says whether there were any."""
        ((next_due, last),), now = answer, self.now()
        if is_due := next_due is not None and next_due <= now:
            with self.db.transaction():
                self._fence()
                self.db.execute(_NOTE_DUE, now, now)
                self.db.execute(f"UPDATE queue SET due = 0 WHERE id IN (SELECT id {_DUE})", now)
            ((next_due, last),) = self._ask_of_queue()
        work.next_due, work.is_empty = next_due, last is None
        return is_due

    def _free_domains(self, limit: int) -> list[str]:
        query = "SELECT name FROM domains WHERE held = 0 AND wake <= ? ORDER BY wake LIMIT ?"
        return [name for (name,) in self.db.execute(query, self.now(), limit)]

    def _take(self, domains: list[str]) -> tuple[Iterable[Any], Iterable[Any]]:
        """Gives the top priorities added to our domains, and those of these that were free."""
        has_news = "WHERE held = ? AND wake IS NOT NULL"
        news = self.db.execute(
            f"SELECT name, coalesce(top, 0) FROM domains {has_news}", self._worker
        )
        self.db.execute(f"UPDATE domains SET wake = NULL, top = NULL {has_news}", self._worker)
        taken = self.db.for_rows(
            """INSERT INTO domains (name, held) VALUES {} ON CONFLICT (name)
               DO UPDATE SET held = excluded.held, wake = NULL, top = NULL
               WHERE domains.held IN (0, excluded.held) RETURNING name""",
            [(name, self._worker) for name in dict.fromkeys(domains)],
        )
        return news, taken

    def _note_leases(self, work: Work, news: Iterable[Any], taken: Iterable[Any]) -> None:
        names = [name for (name,) in taken]
        states = self.read_namespaces(*map(domain_namespace, names))
        work.new_priorities, work.leases = dict(news), dict(zip(names, states, strict=True))

    def _claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        with self.db.transaction():
            rows = self._mark_claimed(amounts)
            self._fence()
        claims: dict[str, list[Claim]] = {domain: [] for domain in amounts}
        for domain, id, data, crashes, marked in rows:
            claims[domain].append(Claim(id, data, crashes, bool(marked)))
        return claims

    def _mark_claimed(self, amounts: dict[str, int]) -> Iterable[Any]:
        query = """SELECT domain, id, data, crashes, marked FROM queue WHERE due = 0 AND domain = ?
                   ORDER BY priority DESC, id LIMIT ?"""
        rows = [row for asked in amounts.items() for row in self.db.execute(query, *asked)]
        ids = [(row[1],) for row in rows]
        self.db.for_rows("UPDATE queue SET due = ? WHERE id IN ({})", ids, 1 - 2 * self._worker)
        return rows

    def _take_back(self, first: int, last: int, crashed: bool) -> None:
        """Take back all that some workers held. What they may have sent is still known so."""
        # Only a request that has been in a crash is marked before it leaves, so the first crash is
        # held against all that were claimed.
        returned = self.db.execute(
            """UPDATE queue SET due = 0,
               marked = CASE WHEN CAST(due AS bigint) % 2 = 0 THEN 1 ELSE marked END,
               crashes = crashes
                   + CASE WHEN CAST(due AS bigint) % 2 = 0 OR crashes = 0 THEN ? ELSE 0 END
               WHERE due BETWEEN ? AND ? RETURNING domain""",
            int(crashed),
            -2 * last,
            1 - 2 * first,
        )
        self.db.execute(
            "UPDATE domains SET held = 0, wake = 0 WHERE held BETWEEN ? AND ?", first, last
        )
        with self._changes() as changes:
            for (domain,) in returned:
                changes.note_ready(domain, 0)

    @contextmanager
    def _changes(self) -> Iterator[Commit]:
        yield (changes := Commit(self.db, self.now()))
        changes.close()

    async def _write(self, change: Any, *arguments: object) -> None:
        def write() -> None:
            with self.locked():
                change(*arguments)

        await self.db.call(write)

    async def _read(self, query: str, *values: object) -> list[Any]:
        return await self.db.call(lambda: list(self.db.execute(query, *values)))

    async def _read_for(self, query: str, keys: list[str], *first: object) -> list[Any]:
        return await self.db.call(lambda: list(self.db.for_rows(query, list(zip(keys)), *first)))

    async def _page(self, query: str, *values: object) -> list[tuple[int, str]]:
        return await self.db.call(lambda: list(self.db.page(query, *values)))

"""A job in one SQLite file.

Calls run on the event loop's thread. They are short, and in a thread of their own each
statement would have to win the GIL back from the crawl.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from crawler.model.errors import CrawlError
from crawler.store.batch import TOTAL, Batch, Namespace, NamespaceChanges, Row
from crawler.store.protocol import PAGE_BYTES, RETURNING, Claim, Runs, Work, domain_namespace
from crawler.store.sql.commit import Commit, for_rows
from crawler.store.sql.runs import SqliteRuns

_ANY_WORKER = 1, 2**31  # as a range of numbers
_OF_A_RUN = "('processes', 'workers', 'asked', 'roles')"  # namespaces; see shared.py
_PAGE = "SELECT id, data FROM {} WHERE id > ? ORDER BY id LIMIT ?"


@contextmanager
def explained(name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CrawlError(
            f'cannot write job "{name}" at {path}: {cause}. What it held is intact; make room '
            "or mend the cause, and run it again"
        ) from None
    except sqlite3.DatabaseError as error:
        raise CrawlError(
            f'job "{name}" at {path} is corrupt: {error}. Restore it from a copy, or start over '
            "with --fresh"
        ) from None


class SqliteStore:
    """For a process that runs the job alone, supervises its workers, or only looks at it."""

    shared = False

    def __init__(
        self,
        name: str,
        path: Path,
        db: sqlite3.Connection,
        connections: list[sqlite3.Connection],
        is_running: Callable[[], bool],
    ) -> None:
        self.name = name
        self.runs: Runs = SqliteRuns(self)
        self._path = path
        self._db = db
        self._connections = connections
        self._is_running = is_running
        self._epoch = time.time() - time.monotonic()
        self._worker = self._workers = 1  # our number, and how many there are

    def now(self) -> float:
        return self._epoch + time.monotonic()

    def may_send(self) -> bool:
        return True

    async def expect_workers(self, count: int) -> None:
        with self.transaction():
            self._dismiss_all(crashed=True)
            if count:
                # The monotonic clock is the machine's, so with one epoch all have one time.
                self.save({"workers": {"count": str(count), "epoch": str(self._epoch)}})

    async def join(self, process: str) -> None:
        with self.transaction() as db:
            self._dismiss_all(crashed=True)
            db.execute("INSERT INTO shelves VALUES ('processes', ?, '')", (process,))

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        with self.transaction():
            self.save(namespaces or {})
            self._dismiss_all(crashed=False)

    async def take_duty(self, duty: str) -> bool:
        return True

    async def commit(self, batch: Batch) -> None:
        with self._fenced_transaction(batch.durable), self._changes() as changes:
            changes.apply(batch, self._worker)

    async def lease(self, room: int, wanted: list[str]) -> Work:
        with self._fenced_transaction() as db:
            now, work = self.now(), Work()
            with self._changes() as changes:
                for domain, priority in db.execute(
                    """UPDATE queue SET due = 0 WHERE id IN
                       (SELECT id FROM queue WHERE due > 0 AND due <= ? LIMIT 10000)
                       RETURNING domain, priority""",
                    [now],
                ):
                    changes.note_ready(domain, priority + RETURNING)
            query = "SELECT name, coalesce(top, 0) FROM domains WHERE held = ? AND wake NOT NULL"
            work.new_priorities = dict(db.execute(query, [self._worker]))
            for name in self._choose_domains(room, wanted, work, now):
                work.leases[name] = self._namespace(domain_namespace(name))
            for_rows(
                db.execute,
                """INSERT INTO domains (name, held) VALUES {} ON CONFLICT (name)
                   DO UPDATE SET held = excluded.held, wake = NULL, top = NULL""",
                [(name, self._worker) for name in {*work.new_priorities, *work.leases}],
            )
            (work.next_due,) = db.execute("SELECT min(due) FROM queue WHERE due > 0").fetchone()
            work.is_empty = not db.execute("SELECT 1 FROM queue LIMIT 1").fetchone()
        return work

    async def claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        with self._fenced_transaction() as db:
            claims = {
                domain: [
                    Claim(*row)
                    for row in db.execute(
                        """SELECT id, data, crashes, marked FROM queue WHERE due = 0 AND domain = ?
                           ORDER BY priority DESC, id LIMIT ?""",
                        (domain, amount),
                    )
                ]
                for domain, amount in amounts.items()
            }
            ids = [(claim.id,) for found in claims.values() for claim in found]
            statement = "UPDATE queue SET due = ? WHERE id IN (VALUES {})"
            for_rows(db.execute, statement, ids, 1 - 2 * self._worker)
        return claims

    async def claimed(self, domains: list[str]) -> dict[str, int]:
        dues = tuple(range(-2 * self._workers, 0))  # listed, so that the index finds the domain
        query = (
            f"SELECT domain, count(*) FROM queue WHERE due IN {dues} AND domain IN (VALUES {{}})"
        )
        return dict.fromkeys(domains, 0) | dict(self._read_for(f"{query} GROUP BY domain", domains))

    async def requests(self) -> AsyncIterator[str]:
        after = 0
        while page := self._read_page(_PAGE.format("queue"), after, 10_000):
            after = page[-1][0]
            for _, data in page:
                yield data

    async def seen(self, key: str) -> bool:
        return bool(self._read("SELECT 1 FROM seen WHERE key = ?", key))

    async def namespaces(self, *names: str) -> list[Namespace]:
        return [self._namespace(name) for name in names]

    async def look_up(self, namespace: str, keys: list[str]) -> Namespace:
        query = "SELECT key, value FROM shelves WHERE shelf = ? AND key IN (VALUES {})"
        return dict(self._read_for(query, keys, namespace))

    async def write(self, namespaces: NamespaceChanges) -> None:
        with self.transaction():
            self.save(namespaces)

    async def counts(self, group: str = TOTAL, names: list[str] | None = None) -> dict[str, int]:
        query = "SELECT name, n FROM counts WHERE kind = ?"
        if names is None:
            return dict(self._read(query, group))
        return dict(self._read_for(query + " AND name IN (VALUES {})", names, group))

    async def append(self, log: str, lines: list[str]) -> None:
        with self.transaction(), self._changes() as changes:
            changes.append([(log, line) for line in lines])

    async def lines(self, log: str, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT id, data FROM logs WHERE log = ? AND id > ? ORDER BY id LIMIT ?"
        return self._read_page(query, log, after, limit)

    async def events(self) -> list[str]:
        return [data for (data,) in self._read("SELECT data FROM events ORDER BY id")]

    async def processes(self) -> list[str]:
        return list(self._namespace("processes")) if self._is_running() else []

    async def domains(self, limit: int) -> list[tuple[str, int]]:
        query = "SELECT name, queued FROM domains {} ORDER BY queued DESC, total DESC LIMIT ?"
        # On a crawl of very many domains, those at work are enough, and far quicker to rank.
        at_work = self._read(query.format("WHERE held > 0 AND queued > 0"), limit)
        return at_work if len(at_work) == limit else self._read(query.format(""), limit)

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        return self._read_page(_PAGE.format("items"), after, limit)

    async def drop_items(self, up_to: int) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM items WHERE id <= ?", [up_to])

    async def letters(self, after: int, limit: int) -> list[tuple[int, str]]:
        return self._read_page(_PAGE.format("letters"), after, limit)

    async def remove_letters(self, replays: dict[int, Row | None]) -> int:
        with self.transaction(), self._changes() as changes:
            removed = changes.remove_letters(list(replays))
            changes.enqueue([row for id in removed if (row := replays[id])])
        return len(removed)

    async def size(self) -> int:
        files = self._path, Path(f"{self._path}-wal")
        return sum(file.stat().st_size for file in files if file.exists())

    async def close(self) -> None:
        for connection in reversed(self._connections):
            connection.close()

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        db = self._db
        with explained(self.name, self._path):
            if durable:
                db.execute("PRAGMA synchronous = FULL")
            db.execute("BEGIN IMMEDIATE")
            with db:
                yield db
            if durable:
                db.execute("PRAGMA synchronous = NORMAL")

    def save(self, namespaces: NamespaceChanges) -> None:
        """Within a transaction."""
        Commit(self._db.execute, self.now()).save(namespaces)

    @contextmanager
    def _changes(self) -> Iterator[Commit]:
        """Within a transaction."""
        yield (changes := Commit(self._db.execute, self.now()))
        changes.close()

    def _fenced_transaction(
        self, durable: bool = False
    ) -> AbstractContextManager[sqlite3.Connection]:
        """For a step that needs our leases. Those of a process that is alone never end."""
        return self.transaction(durable)

    def _read(self, query: str, *values: object) -> list[Any]:
        with explained(self.name, self._path):
            return self._db.execute(query, values).fetchall()

    def _read_for(self, query: str, keys: list[str], *first: object) -> list[Any]:
        with explained(self.name, self._path):
            return for_rows(self._db.execute, query, list(zip(keys)), *first)

    def _read_page(self, query: str, *values: object) -> list[tuple[int, str]]:
        page, room = [], PAGE_BYTES
        with explained(self.name, self._path), closing(self._db.cursor()) as cursor:
            for row in cursor.execute(query, values):
                page.append(row)
                if (room := room - len(row[1])) <= 0:
                    break
        return page

    def _namespace(self, name: str) -> Namespace:
        return dict(self._read("SELECT key, value FROM shelves WHERE shelf = ?", name))

    def _choose_domains(self, room: int, wanted: list[str], work: Work, now: float) -> list[str]:
        return [*self._free_domains(room, now), *wanted]

    def _free_domains(self, limit: int, now: float) -> list[str]:
        query = "SELECT name FROM domains WHERE held = 0 AND wake <= ? ORDER BY wake LIMIT ?"
        return [name for (name,) in self._db.execute(query, (now, limit))]

    def _dismiss_all(self, crashed: bool) -> None:
        self._take_back(*_ANY_WORKER, crashed)
        self._db.execute(f"DELETE FROM shelves WHERE shelf IN {_OF_A_RUN}")

    def _take_back(self, first: int, last: int, crashed: bool) -> None:
        """Take back all that some workers held. What they may have sent is still known so."""
        # Only a request that has been in a crash is marked before it leaves, so the first crash is
        # held against all that were claimed.
        returned = self._db.execute(
            """UPDATE queue SET due = 0, marked = marked OR due % 2 = 0,
               crashes = crashes + (?3 AND (due % 2 = 0 OR crashes = 0))
               WHERE due BETWEEN -2 * ?2 AND 1 - 2 * ?1 RETURNING domain""",
            (first, last, crashed),
        ).fetchall()
        query = "UPDATE domains SET held = 0, wake = 0 WHERE held BETWEEN ? AND ?"
        self._db.execute(query, (first, last))
        with self._changes() as changes:
            for (domain,) in returned:
                changes.note_ready(domain, 0)

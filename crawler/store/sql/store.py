"""A job in one SQLite file.

Calls run on the event loop's thread. They are short, and in a thread of their own each
statement would have to win the GIL back from the crawl.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from crawler.model.errors import CrawlError
from crawler.store.protocol import (
    DIVERTED_AT,
    LINKS_ONLY,
    PAGE_BYTES,
    PAGE_LOG,
    RETURNING,
    Batch,
    CallbackOutput,
    Claim,
    Diversion,
    Namespace,
    NamespaceChanges,
    Row,
    Runs,
    Work,
    domain_namespace,
)
from crawler.store.sql.runs import SqliteRuns

KEPT_EVENTS = 2000

_ANY_WORKER = 1, 2**31  # as a range of numbers
_OF_A_RUN = "('processes', 'workers', 'asked', 'roles')"  # namespaces; see sqlite_shared.py
_IDS = "(SELECT value FROM json_each(?))"
_SEE = "INSERT OR IGNORE INTO seen VALUES (?)"
_PAGE = "SELECT id, data FROM {} WHERE id > ? ORDER BY id LIMIT ?"
_HAS_READY = "EXISTS (SELECT 1 FROM queue WHERE due = 0 AND domain = domains.name)"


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

    async def take_role(self, role: str) -> bool:
        return True

    async def commit(self, batch: Batch) -> list[str]:
        with self._fenced_transaction(batch.durable) as db:
            total = Counter(batch.counts.get("total", ()))
            if batch.maybe_sent:
                db.execute(
                    f"UPDATE queue SET due = ? WHERE id IN {_IDS}",
                    (-2 * self._worker, json.dumps(batch.maybe_sent)),
                )
            rows = self._store_outputs(batch, total)
            diverted_to = [one.url for one in batch.diversions if self._divert(one, total)]
            self._enqueue(rows, batch.finished, batch.requeued, total)
            self.save(batch.namespaces)
            db.executemany(
                f"""UPDATE domains SET held = 0, top = NULL, wake = iif({_HAS_READY}, ?2, NULL)
                    WHERE name = ?1""",
                batch.released,
            )
            self._count({**batch.counts, "total": total})
            if batch.events:
                db.executemany("INSERT INTO events (data) VALUES (?)", zip(batch.events))
                db.execute(
                    "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", [KEPT_EVENTS]
                )
        return diverted_to

    async def lease(self, room: int, wanted: list[str]) -> Work:
        with self._fenced_transaction() as db:
            now, work = self.now(), Work()
            tops: dict[str, float] = {}
            for domain, priority in db.execute(
                """UPDATE queue SET due = 0 WHERE id IN
                   (SELECT id FROM queue WHERE due > 0 AND due <= ? LIMIT 10000)
                   RETURNING domain, priority""",
                [now],
            ).fetchall():
                tops[domain] = max(priority + RETURNING, tops.get(domain, priority))
            self._notify(tops)
            query = "SELECT name, coalesce(top, 0) FROM domains WHERE held = ? AND wake NOT NULL"
            work.new_priorities = dict(db.execute(query, [self._worker]))
            for name in self._choose_domains(room, wanted, work, now):
                work.leases[name] = self._namespace(domain_namespace(name))
            db.executemany(
                """INSERT INTO domains (name, held) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET held = ?2, wake = NULL, top = NULL""",
                [(name, self._worker) for name in (*work.new_priorities, *work.leases)],
            )
            (work.next_due,) = db.execute("SELECT min(due) FROM queue WHERE due > 0").fetchone()
            if not db.execute("SELECT 1 FROM queue LIMIT 1").fetchone():
                work.finished = "started" in self._namespace("job")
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
            ids = [claim.id for found in claims.values() for claim in found]
            db.execute(
                f"UPDATE queue SET due = ? WHERE id IN {_IDS}",
                (1 - 2 * self._worker, json.dumps(ids)),
            )
        return claims

    async def note(self, fact: str, value: str) -> None:
        with self.transaction():
            self.save({"job": {fact: value}})

    async def seen(self, key: str) -> bool:
        return bool(self._read("SELECT 1 FROM seen WHERE key = ?", key))

    async def depth_of(self, key: str) -> int:
        found = self._read("SELECT value FROM shelves WHERE shelf = 'depths' AND key = ?", key)
        return int(found[0][0]) if found else 0

    async def domain_pages(self, names: list[str]) -> dict[str, tuple[int, int]]:
        claimed = tuple(range(-2 * self._workers, 0))  # listed, so that the index finds the domain
        query = f"""SELECT coalesce((SELECT n FROM counts WHERE kind = 'pages' AND name = ?1), 0),
                    (SELECT count(*) FROM queue WHERE due IN {claimed} AND domain = ?1)"""
        return {name: self._read(query, name)[0] for name in names}

    async def namespaces(self, *names: str) -> list[Namespace]:
        return [self._namespace(name) for name in names]

    async def counts(self, group: str = "total") -> dict[str, int]:
        return dict(self._read("SELECT name, n FROM counts WHERE kind = ?", group))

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
        return self.read_page(_PAGE.format("items"), after, limit)

    async def drop_items(self, up_to: int) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM items WHERE id <= ?", [up_to])

    async def letters(self, after: int, limit: int) -> list[tuple[int, str]]:
        return self.read_page(_PAGE.format("letters"), after, limit)

    async def remove_letters(self, replays: dict[int, Row | None]) -> int:
        with self.transaction() as db:
            removed = db.execute(
                f"DELETE FROM letters WHERE id IN {_IDS} RETURNING id, reason",
                [json.dumps(list(replays))],
            ).fetchall()
            total: Counter[str] = Counter()
            total.subtract(f"dead:{reason}" for _, reason in removed)
            self._enqueue([row for id, _ in sorted(removed) if (row := replays[id])], [], [], total)
            self._count({"total": total})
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

    def _fenced_transaction(
        self, durable: bool = False
    ) -> AbstractContextManager[sqlite3.Connection]:
        """For a step that needs our leases. Those of a process that is alone never end."""
        return self.transaction(durable)

    def _read(self, query: str, *values: object) -> list[Any]:
        with explained(self.name, self._path):
            return self._db.execute(query, values).fetchall()

    def read_page(self, query: str, *values: object) -> list[tuple[int, str]]:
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
        self._notify(dict.fromkeys((domain for (domain,) in returned), 0))

    def _store_outputs(self, batch: Batch, total: Counter[str]) -> list[Row]:
        """Store items and letters, and give the requests that are not duplicates."""
        execute = self._db.cursor().execute
        rows: list[Row] = []
        items: list[str] = []
        records: list[tuple[int, str]] = []  # each after the place of its first item
        for output in batch.outputs:
            if output.key and not self._is_new(output.key, output):
                total["skip:duplicate"] += output.is_page
                if self._is_shorter(output.key, output):
                    rows += self._admit(output)
                continue
            total["pages"] += output.is_page
            if output.domain:
                self._count({"pages": Counter([output.domain])})
            if output.counts:
                total.update(output.counts)
            if output.exact_keys or output.depths:
                new = self._admit(output)
            else:
                new = [row for key, row in output.rows if not key or execute(_SEE, (key,)).rowcount]
            total["skip:duplicate"] += len(output.rows) - len(new)
            rows += new
            if output.record:
                records.append((len(items), output.record))
            items += output.items
            for reason, letter in output.letters:
                self._add_letter(reason, letter, total)
        self._db.executemany("INSERT INTO items (data) VALUES (?)", zip(items))
        if records:
            first = execute("SELECT last_insert_rowid()").fetchone()[0] + 1 - len(items)
            entries = [(PAGE_LOG, f"{first + place} {record}") for place, record in records]
            self._db.executemany("INSERT INTO logs VALUES (NULL, ?, ?)", entries)
        total["items"] += len(items)
        return rows

    def _admit(self, output: CallbackOutput) -> list[Row]:
        rows = []
        for key, row in output.rows:
            if not key or self._is_new(key, output):
                rows.append(row)
            elif self._is_shorter(key, output):
                rows.append(row._replace(data=LINKS_ONLY + row.data[1:]))
        return rows

    def _is_new(self, key: str, output: CallbackOutput) -> bool:
        execute, exact = self._db.execute, output.exact_keys and output.exact_keys.get(key)
        if not execute(_SEE, [key]).rowcount or (exact and not execute(_SEE, [exact]).rowcount):
            return False
        if output.depths and key in output.depths:
            execute("REPLACE INTO shelves VALUES ('depths', ?, ?)", (key, output.depths[key]))
        return True

    def _is_shorter(self, key: str, output: CallbackOutput) -> bool:
        if not output.depths or key not in output.depths:
            return False
        query = """UPDATE shelves SET value = ?2
                   WHERE shelf = 'depths' AND key = ?1 AND CAST(value AS INTEGER) > ?2"""
        return bool(self._db.execute(query, (key, output.depths[key])).rowcount)

    def _add_letter(self, reason: str, letter: str, total: Counter[str]) -> None:
        self._db.execute("INSERT INTO letters (reason, data) VALUES (?, ?)", (reason, letter))
        total[f"dead:{reason}"] += 1

    def _divert(self, diversion: Diversion, total: Counter[str]) -> bool:
        """Hold a letter back, or store it. True if it released those that were held."""
        query = "SELECT value FROM shelves WHERE shelf = 'diversions' AND key = ?"
        (held,) = self._db.execute(query, [diversion.url]).fetchone() or [None]
        letters = [*(held.split("\n") if held else ()), diversion.letter]
        if held != "" and len(letters) < DIVERTED_AT:
            self.save({"diversions": {diversion.url: "\n".join(letters)}})
            return False
        for letter in letters:
            self._add_letter("diverted", letter, total)
        if held:
            self.save({"diversions": {diversion.url: ""}})
        return bool(held)

    def _enqueue(
        self,
        rows: list[Row],
        finished: list[int],
        requeued: list[tuple[int, Row]],
        total: Counter[str],
    ) -> None:
        db = self._db
        moved = json.dumps([id for id, _ in requeued])
        left = db.execute(f"SELECT domain FROM queue WHERE id IN {_IDS}", [moved]).fetchall()
        db.executemany(
            "UPDATE queue SET domain = ?, priority = ?, due = ?, data = ?, marked = 0 WHERE id = ?",
            [(*row, id) for id, row in requeued],
        )
        db.executemany("INSERT INTO queue (domain, priority, due, data) VALUES (?, ?, ?, ?)", rows)
        left += db.execute(
            f"DELETE FROM queue WHERE id IN {_IDS} RETURNING domain", [json.dumps(finished)]
        ).fetchall()

        added = Counter(row.domain for row in rows)
        queued = added + Counter(row.domain for _, row in requeued)
        queued.subtract(domain for (domain,) in left)
        db.executemany(
            """INSERT INTO domains (name, queued, total) VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET queued = queued + ?2, total = total + ?3""",
            [(domain, change, added[domain]) for domain, change in queued.items()],
        )
        total["queued"] += queued.total()
        tops = _tops(rows, 0)
        for domain, top in _tops((row for _, row in requeued), RETURNING).items():
            tops[domain] = max(top, tops.get(domain, top))
        self._notify(tops)

    def _notify(self, tops: dict[str, float]) -> None:
        now = self.now()
        self._db.executemany(
            """UPDATE domains SET wake = coalesce(wake, ?3), top = max(coalesce(top, ?2), ?2)
               WHERE name = ?1""",
            [(domain, top, now) for domain, top in tops.items()],
        )

    def save(self, namespaces: NamespaceChanges) -> None:
        changes = [
            (name, *change)
            for name, namespace in namespaces.items()
            for change in namespace.items()
        ]
        self._db.executemany(
            "INSERT INTO shelves VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3",
            [change for change in changes if change[2] is not None],
        )
        self._db.executemany(
            "DELETE FROM shelves WHERE shelf = ? AND key = ?",
            [change[:2] for change in changes if change[2] is None],
        )

    def _count(self, groups: dict[str, Counter[str]]) -> None:
        self._db.executemany(
            "INSERT INTO counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET n = n + ?3",
            [(group, *count) for group, own in groups.items() for count in own.items() if count[1]],
        )


def _tops(rows: Iterable[Row], bonus: float) -> dict[str, float]:
    """The highest priority that is ready now, for each domain."""
    ready = dict.fromkeys((row.domain, row.priority + bonus) for row in rows if not row.due)
    return dict(sorted(ready, key=lambda pair: pair[1]))

"""A batch, as a few statements that each take a whole set of rows. The SQL is no one database's."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from crawler.store.batch import DUPLICATES, TOTAL, Batch, Entry, Keys, NamespaceChanges, Row
from crawler.store.protocol import RETURNING
from crawler.store.sql.database import Database

KEPT_EVENTS = 2000

# Has a domain's holder, or whoever is free, hear of requests that can be claimed.
NOTE_READY = """INSERT INTO domains (name, wake, top) {} ON CONFLICT (name) DO UPDATE
    SET wake = coalesce(domains.wake, excluded.wake),
    top = CASE WHEN domains.top > excluded.top THEN domains.top ELSE excluded.top END"""
_NOTE_READY_ROWS = NOTE_READY.format("VALUES {}")


def save(db: Database, namespaces: NamespaceChanges) -> None:
    changes = [(name, *pair) for name, own in namespaces.items() for pair in own.items()]
    db.for_rows(
        """INSERT INTO shelves VALUES {texts}
           ON CONFLICT (shelf, key) DO UPDATE SET value = excluded.value""",
        [change for change in changes if change[2] is not None],
    )
    for name in {name for name, _, value in changes if value is None}:
        keys = [(key,) for key, value in namespaces[name].items() if value is None]
        db.for_rows("DELETE FROM shelves WHERE shelf = ? AND key IN ({})", keys, name)


class Commit:
    """The changes of one transaction. `close` writes what they add up to."""

    def __init__(self, db: Database, now: float) -> None:
        self._db, self._run, self._now = db, db.for_rows, now
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._queued: Counter[str] = Counter()  # by domain
        self._added: Counter[str] = Counter()
        self._tops: dict[str, float] = {}  # the highest priority that has become ready
        self._released: list[tuple[str, float]] = []

    def apply(self, batch: Batch, worker: int, fence: Callable[[], None]) -> None:
        """`fence` takes the job's lock. Most of the work is done before it."""
        self._run(
            """UPDATE queue SET due = ?, data = column2 FROM (VALUES {texts}) AS sent
               WHERE id = column1""",
            list(dict(batch.maybe_sent).items()),
            -2 * worker,
        )
        moved = self._requeue(batch.requeued)
        statement = "DELETE FROM queue WHERE id IN ({}) RETURNING domain"
        finished = self._run(statement, list(zip(batch.finished)))
        entries = self._accepted(batch.entries)
        self._add_rows(entries)
        self._queued.subtract(domain for (domain,) in (*moved, *finished))

        fence()
        # Ids given under the lock become visible in order, so a reader of later ones skips none.
        self._add_results(entries)
        save(self._db, batch.namespaces)
        for group, counts in batch.counts.items():
            self._counts[group].update(counts)
        self._released += batch.released
        if batch.events:
            self._run("INSERT INTO events (data) VALUES {texts}", list(zip(batch.events)))
            old = "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?"
            self._db.execute(old, KEPT_EVENTS)

    def enqueue(self, rows: list[Row]) -> None:
        self._run("INSERT INTO queue (domain, priority, due, data) VALUES {texts}", rows)
        for row in rows:
            self._added[row.domain] += 1
            self._place(row, 0)

    def remove_letters(self, ids: list[int]) -> list[int]:
        """Gives those that were there."""
        statement = "DELETE FROM letters WHERE id IN ({}) RETURNING id, reason"
        removed = list(self._run(statement, list(zip(ids))))
        self._counts[TOTAL].subtract(f"dead:{reason}" for _, reason in removed)
        return sorted(id for id, _ in removed)

    def note_ready(self, domain: str, priority: float) -> None:
        self._tops[domain] = max(priority, self._tops.get(domain, priority))

    def close(self) -> None:
        self._run(
            """INSERT INTO domains (name, queued, total) VALUES {} ON CONFLICT (name) DO UPDATE
               SET queued = domains.queued + excluded.queued,
               total = domains.total + excluded.total""",
            [(name, change, self._added[name]) for name, change in self._queued.items()],
        )
        self._run(_NOTE_READY_ROWS, [(name, self._now, top) for name, top in self._tops.items()])
        self._run(
            """UPDATE domains SET held = 0, top = NULL,
               wake = (SELECT column2 FROM queue WHERE due = 0 AND domain = domains.name LIMIT 1)
               FROM (VALUES {}) AS released WHERE name = column1""",
            self._released,
        )
        self._counts[TOTAL]["queued"] += self._queued.total()
        self._run(
            """INSERT INTO counts VALUES {}
               ON CONFLICT (kind, name) DO UPDATE SET n = counts.n + excluded.n""",
            [(group, *one) for group, own in self._counts.items() for one in own.items() if one[1]],
        )

    def _accepted(self, entries: list[Entry]) -> list[Entry]:
        accepted: list[Entry] = []
        while entries:
            seen = self._mark_seen([entry.keys for entry in entries])
            self._counts[TOTAL][DUPLICATES] += sum(entries[place].is_request for place in seen)
            new = [entry for place, entry in enumerate(entries) if place not in seen]
            accepted += new
            entries = [inner for entry in new for inner in entry.then]
        return accepted

    def _mark_seen(self, keyed: list[Keys]) -> set[int]:
        """Gives the places of those that had been seen, in the job or earlier in the list."""
        seen: set[int] = set()
        for step in range(max(map(len, keyed), default=0)):
            asked = [
                (n, keys[step])
                for n, keys in enumerate(keyed)
                if len(keys) > step and n not in seen
            ]
            statement = "INSERT INTO seen VALUES {} ON CONFLICT DO NOTHING RETURNING key"
            # Sorted, so that two commits with the same keys do not wait for each other in a circle.
            rows = list(zip(sorted([key for _, key in asked])))
            new = {key for (key,) in self._run(statement, rows)}
            for place, key in asked:
                if key in new:
                    new.remove(key)
                else:
                    seen.add(place)
        return seen

    def _add_rows(self, entries: list[Entry]) -> None:
        keyed = [pair for entry in entries for pair in entry.rows]
        seen = self._mark_seen([keys for keys, _ in keyed])
        self._counts[TOTAL][DUPLICATES] += len(seen)
        self.enqueue([row for place, (_, row) in enumerate(keyed) if place not in seen])

    def _add_results(self, entries: list[Entry]) -> None:
        totals = self._counts[TOTAL]
        items = [(item,) for entry in entries for item in entry.items]
        self._run("INSERT INTO items (data) VALUES {texts}", items)
        totals["items"] += len(items)
        letters = [letter for entry in entries for letter in entry.letters]
        self._run("INSERT INTO letters (reason, data) VALUES {texts}", letters)
        totals.update(f"dead:{reason}" for reason, _ in letters)

        # A line finds its entry's first item by counting back from the last of all.
        lines, left = [], len(items)
        for entry in entries:
            for log, text in entry.lines:
                lines.append((log, left if entry.items else 0, text))
            left -= len(entry.items)
            for group, name, amount in entry.counts:
                self._counts[group][name] += amount
        self._run(
            """INSERT INTO logs (log, data) SELECT column1,
               CASE column2 WHEN 0 THEN 0 ELSE (SELECT max(id) FROM items) + 1 - column2 END
               || ' ' || column3 FROM (VALUES {texts}) AS lines""",
            lines,
        )

    def _requeue(self, requeued: list[tuple[int, Row]]) -> Iterable[Any]:
        """Gives the domain that each has left."""
        ids = [(id,) for id, _ in requeued]
        left = self._run("SELECT domain FROM queue WHERE id IN ({})", ids)
        self._run(
            """UPDATE queue SET domain = column2, priority = column3, due = column4, data = column5,
               marked = 0 FROM (VALUES {texts}) AS moved WHERE id = column1""",
            [(id, *row) for id, row in requeued],
        )
        for _, row in requeued:
            self._place(row, RETURNING)
        return left

    def _place(self, row: Row, bonus: float) -> None:
        self._queued[row.domain] += 1
        if not row.due:
            self.note_ready(row.domain, row.priority + bonus)

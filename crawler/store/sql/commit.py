"""A batch, as a few statements that each take a whole set of rows. The SQL is no one database's."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from crawler.store.batch import DUPLICATES, TOTAL, Batch, Entry, Keys, NamespaceChanges, Row
from crawler.store.protocol import RETURNING

KEPT_EVENTS = 2000

_ROWS_A_STATEMENT = 256

Execute = Callable[[str, Sequence[Any]], Iterable[Any]]


def for_rows(
    execute: Execute, statement: str, rows: Sequence[Sequence[Any]], *first: Any
) -> list[Any]:
    """Run a statement whose `{}` stands for a list of rows, after its `first` parameters."""
    found: list[Any] = []
    while rows:
        # Powers of two, so that few statements have to be prepared.
        size = min(1 << len(rows).bit_length() - 1, _ROWS_A_STATEMENT)
        places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * size)
        values = [*first, *itertools.chain.from_iterable(rows[:size])]
        found += execute(statement.format(places), values)
        rows = rows[size:]
    return found


class Commit:
    """The changes of one transaction. `close` writes what they add up to."""

    def __init__(self, execute: Execute, now: float) -> None:
        self._execute, self._now = execute, now
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._queued: Counter[str] = Counter()  # by domain
        self._added: Counter[str] = Counter()
        self._tops: dict[str, float] = {}  # the highest priority that has become ready
        self._released: list[tuple[str, float]] = []

    def apply(self, batch: Batch, worker: int) -> None:
        self._run(
            "UPDATE queue SET due = ?, data = column2 FROM (VALUES {}) AS sent WHERE id = column1",
            list(dict(batch.maybe_sent).items()),
            -2 * worker,
        )
        self._add(self._accepted(batch.entries))
        self._requeue(batch.requeued)
        self._finish(batch.finished)
        self.save(batch.namespaces)
        for group, counts in batch.counts.items():
            self._counts[group].update(counts)
        self._released += batch.released
        if batch.events:
            self._run("INSERT INTO events (data) VALUES {}", list(zip(batch.events)))
            old = "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?"
            self._execute(old, [KEPT_EVENTS])

    def enqueue(self, rows: list[Row]) -> None:
        self._run("INSERT INTO queue (domain, priority, due, data) VALUES {}", rows)
        for row in rows:
            self._added[row.domain] += 1
            self._place(row, 0)

    def remove_letters(self, ids: list[int]) -> list[int]:
        """Gives those that were there."""
        statement = "DELETE FROM letters WHERE id IN (VALUES {}) RETURNING id, reason"
        removed = self._run(statement, list(zip(ids)))
        self._counts[TOTAL].subtract(f"dead:{reason}" for _, reason in removed)
        return sorted(id for id, _ in removed)

    def append(self, lines: list[tuple[str, str]]) -> None:
        self._run("INSERT INTO logs (log, data) VALUES {}", lines)

    def save(self, namespaces: NamespaceChanges) -> None:
        changes = [(name, *pair) for name, own in namespaces.items() for pair in own.items()]
        self._run(
            """INSERT INTO shelves VALUES {}
               ON CONFLICT (shelf, key) DO UPDATE SET value = excluded.value""",
            [change for change in changes if change[2] is not None],
        )
        for name in {name for name, _, value in changes if value is None}:
            keys = [(key,) for key, value in namespaces[name].items() if value is None]
            self._run("DELETE FROM shelves WHERE shelf = ? AND key IN (VALUES {})", keys, name)

    def note_ready(self, domain: str, priority: float) -> None:
        """Have the domain's holder, or whoever is free, hear of a request that can be claimed."""
        self._tops[domain] = max(priority, self._tops.get(domain, priority))

    def close(self) -> None:
        self._run(
            """INSERT INTO domains (name, queued, total) VALUES {} ON CONFLICT (name) DO UPDATE
               SET queued = domains.queued + excluded.queued,
               total = domains.total + excluded.total""",
            [(name, change, self._added[name]) for name, change in self._queued.items()],
        )
        self._run(
            """INSERT INTO domains (name, wake, top) VALUES {} ON CONFLICT (name) DO UPDATE
               SET wake = coalesce(domains.wake, excluded.wake),
               top = CASE WHEN domains.top > excluded.top THEN domains.top ELSE excluded.top END""",
            [(name, self._now, top) for name, top in self._tops.items()],
        )
        self._run(
            """UPDATE domains SET held = 0, top = NULL, wake = CASE WHEN EXISTS
               (SELECT 1 FROM queue WHERE due = 0 AND domain = domains.name) THEN column2 END
               FROM (VALUES {}) AS released WHERE name = column1""",
            self._released,
        )
        self._counts[TOTAL]["queued"] += self._queued.total()
        self._run(
            """INSERT INTO counts VALUES {}
               ON CONFLICT (kind, name) DO UPDATE SET n = counts.n + excluded.n""",
            [(group, *one) for group, own in self._counts.items() for one in own.items() if one[1]],
        )

    def _run(self, statement: str, rows: Sequence[Sequence[Any]], *first: Any) -> list[Any]:
        return for_rows(self._execute, statement, rows, *first) if rows else []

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
            new = {key for (key,) in self._run(statement, [(key,) for _, key in asked])}
            for place, key in asked:
                if key in new:
                    new.remove(key)
                else:
                    seen.add(place)
        return seen

    def _add(self, entries: list[Entry]) -> None:
        totals = self._counts[TOTAL]
        keyed = [pair for entry in entries for pair in entry.rows]
        seen = self._mark_seen([keys for keys, _ in keyed])
        totals[DUPLICATES] += len(seen)
        self.enqueue([row for place, (_, row) in enumerate(keyed) if place not in seen])

        items = [(item,) for entry in entries for item in entry.items]
        returning = " RETURNING id" if any(entry.lines for entry in entries) else ""
        ids = sorted(self._run("INSERT INTO items (data) VALUES {}" + returning, items))
        totals["items"] += len(items)
        letters = [letter for entry in entries for letter in entry.letters]
        self._run("INSERT INTO letters (reason, data) VALUES {}", letters)
        totals.update(f"dead:{reason}" for reason, _ in letters)

        lines, place = [], 0
        for entry in entries:
            for log, text in entry.lines:
                lines.append((log, f"{ids[place][0] if entry.items else 0} {text}"))
            place += len(entry.items)
            for group, name, amount in entry.counts:
                self._counts[group][name] += amount
        self.append(lines)

    def _requeue(self, requeued: list[tuple[int, Row]]) -> None:
        ids = [(id,) for id, _ in requeued]
        left = self._run("SELECT domain FROM queue WHERE id IN (VALUES {})", ids)
        self._queued.subtract(domain for (domain,) in left)
        self._run(
            """UPDATE queue SET domain = column2, priority = column3, due = column4, data = column5,
               marked = 0 FROM (VALUES {}) AS moved WHERE id = column1""",
            [(id, *row) for id, row in requeued],
        )
        for _, row in requeued:
            self._place(row, RETURNING)

    def _finish(self, ids: list[int]) -> None:
        statement = "DELETE FROM queue WHERE id IN (VALUES {}) RETURNING domain"
        self._queued.subtract(domain for (domain,) in self._run(statement, list(zip(ids))))

    def _place(self, row: Row, bonus: float) -> None:
        self._queued[row.domain] += 1
        if not row.due:
            self.note_ready(row.domain, row.priority + bonus)

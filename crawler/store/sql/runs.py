"""The runs of a job that repeats, in SQL tables."""

from __future__ import annotations

from crawler.store.batch import NamespaceChanges
from crawler.store.protocol import OF_ONE_RUN
from crawler.store.sql.commit import save
from crawler.store.sql.store import SqlStore

_EMPTIED = ("queue", "domains", "seen", "items", "events")


class SqlRuns:
    def __init__(self, store: SqlStore) -> None:
        self._store, self._db = store, store.db

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        def enter() -> bool:
            with self._store.locked():
                self._db.execute(
                    "INSERT INTO shelves VALUES ('job', 'run', '1') ON CONFLICT DO NOTHING"
                )
                is_next = str(after) == self._store.read_namespaces("job")[0]["run"]
                if not self._admit(is_next):
                    return False
                if is_next:
                    self._begin(after + 1, kept_logs)
            return True

        return await self._db.call(enter)

    async def end(self, run: int, namespaces: NamespaceChanges) -> None:
        def end() -> None:
            with self._store.locked(durable=True):
                (facts,) = self._store.read_namespaces("job")
                # Of several processes that have compared one run, the first counts.
                if facts.get("run") == str(run) != facts.get("over"):
                    save(self._db, namespaces)

        await self._db.call(end)

    def _admit(self, needs_it_alone: bool) -> bool:
        """Whether this process may use the present run. A SQLite job's lock has seen to that."""
        return True

    def _begin(self, run: int, kept_logs: list[str]) -> None:
        db = self._db
        for table in _EMPTIED:
            db.empty(table)
        kept = ", ".join("?" * (len(kept_logs) + 1))
        db.execute(f"DELETE FROM logs WHERE log NOT IN ({kept})", "", *kept_logs)
        db.for_rows("DELETE FROM shelves WHERE shelf IN ({})", list(zip(OF_ONE_RUN["namespaces"])))
        db.for_rows("DELETE FROM counts WHERE kind IN ({})", list(zip(OF_ONE_RUN["counts"])))
        db.execute("DELETE FROM letters WHERE reason != 'unsafe'")
        db.execute(
            """INSERT INTO counts SELECT 'total', 'dead:' || reason, count(*) FROM letters
               GROUP BY reason"""
        )
        facts = {"run": str(run), "created": str(self._store.now())}
        save(db, {"job": {**dict.fromkeys(OF_ONE_RUN["facts"]), **facts}})

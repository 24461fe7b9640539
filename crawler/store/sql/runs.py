"""The runs of a SQLite job that repeats."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from crawler.store.batch import NamespaceChanges
from crawler.store.protocol import OF_ONE_RUN

if TYPE_CHECKING:
    from crawler.store.sql.store import SqliteStore

_EMPTIED = ("queue", "domains", "seen", "items", "events")


class SqliteRuns:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        store = self._store
        with store.transaction() as db:
            db.execute("INSERT OR IGNORE INTO shelves VALUES ('job', 'run', '1')")
            if after:
                for table in _EMPTIED:
                    db.execute(f"DELETE FROM {table}")
                names = "(SELECT value FROM json_each(?))"
                db.execute(f"DELETE FROM logs WHERE log NOT IN {names}", [json.dumps(kept_logs)])
                db.execute(
                    f"DELETE FROM shelves WHERE shelf IN {names}",
                    [json.dumps(OF_ONE_RUN["namespaces"])],
                )
                db.execute(
                    f"DELETE FROM counts WHERE kind IN {names}", [json.dumps(OF_ONE_RUN["counts"])]
                )
                db.execute("DELETE FROM letters WHERE reason != 'unsafe'")
                db.execute(
                    "INSERT INTO counts SELECT 'total', 'dead:' || reason, count(*) FROM letters "
                    "GROUP BY reason"
                )
                facts = {"run": str(after + 1), "created": str(store.now())}
                store.save({"job": {**dict.fromkeys(OF_ONE_RUN["facts"]), **facts}})
        return True

    async def end(self, run: int, namespaces: NamespaceChanges) -> None:
        with self._store.transaction(durable=True):
            self._store.save(namespaces)

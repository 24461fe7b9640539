"""Runs the shared SQL on a SQLite file.

Steps run on the event loop's thread. They are short, and in a thread of their own each
statement would have to win the GIL back from the crawl.
"""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from crawler.model.errors import CrawlError
from crawler.store.protocol import PAGE_BYTES
from crawler.store.sql.database import Rows, T

_ROWS_A_STATEMENT = 256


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


class SqliteDatabase:
    def __init__(self, name: str, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self._name, self._connection = name, connection

    async def call(self, step: Callable[..., T], *arguments: Any) -> T:
        with explained(self._name, self.path):
            return step(*arguments)

    def execute(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def for_rows(self, statement: str, rows: Rows, *first: Any) -> list[Any]:
        found: list[Any] = []
        while rows:
            # Powers of two, so that few statements have to be prepared.
            size = min(1 << len(rows).bit_length() - 1, _ROWS_A_STATEMENT)
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * size)
            values = [*first, *itertools.chain.from_iterable(rows[:size])]
            found += self._connection.execute(statement.format(places, texts=places), values)
            rows = rows[size:]
        return found

    def page(self, query: str, *values: Any) -> list[tuple[int, str]]:
        page, room = [], PAGE_BYTES
        with closing(self._connection.cursor()) as cursor:
            for row in cursor.execute(query, values):
                page.append(row)
                if (room := room - len(row[1])) <= 0:
                    break
        return page

    def empty(self, table: str) -> None:
        self._connection.execute(f"DELETE FROM {table}")

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        connection = self._connection
        if durable:
            connection.execute("PRAGMA synchronous = FULL")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            yield
        if durable:
            connection.execute("PRAGMA synchronous = NORMAL")

    def lock(self) -> None:
        """A transaction has had it from its start."""

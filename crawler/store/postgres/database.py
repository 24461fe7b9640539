"""Runs the shared SQL on one schema, with many statements in each round trip."""

from __future__ import annotations

import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from crawler.store.postgres.connection import Connection
from crawler.store.protocol import PAGE_BYTES
from crawler.store.sql.database import Rows, T

CATALOG = "crawler_store"  # the schema that lists the jobs

# PostgreSQL's text holds no NUL, and its indexes no long text. This mark begins what stands in.
_MARK = "\x01"
_DIGEST = f"{_MARK}#"
_MARKED = re.compile(f"{_MARK}(.)", re.DOTALL)
_LONGEST_NAME = 250  # characters; two of them fit in an index entry


class _Result:
    """A statement's rows. Looking at them sends all that has not been sent."""

    def __init__(self, send: Callable[[], None]) -> None:
        self._send = send
        self.rows: list[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        if self.rows is None:
            self._send()
        assert self.rows is not None
        return iter(self.rows)


class PostgresDatabase:
    def __init__(self, connection: Connection, schema: str) -> None:
        self.schema = schema
        self._connection = connection
        self._unsent: list[tuple[bytes, _Result]] = []
        self._long_names: dict[str, str] = {}  # those that this step has used, by their stand-ins
        self._in_transaction = False

    async def call(self, step: Callable[..., T], *arguments: Any) -> T:
        return await self._connection.call(functools.partial(self._run, step, arguments))

    def submit(self, step: Callable[[], T]) -> Future[T]:
        """As `call`, from any thread."""
        return self._connection.submit(functools.partial(self._run, step, ()))

    def execute(self, statement: str, *values: Any) -> Iterable[Any]:
        return self._add(self._bound(statement, values))

    def for_rows(self, statement: str, rows: Rows, *first: Any) -> Iterable[Any]:
        if not rows:
            return ()
        before, texts, after = re.split(r"\{(texts)?\}", statement)
        last = len(rows[0]) - 1 if texts else -1
        columns = [
            self._literals(column, are_names=place != last)
            for place, column in enumerate(zip(*rows, strict=True))
        ]
        listed = b"),(".join(map(b",".join, zip(*columns, strict=True)))
        return self._add(b"%b(%b)%b" % (self._bound(before, first), listed, after.encode()))

    def page(self, query: str, *values: Any) -> Iterable[tuple[int, str]]:
        before = "sum(octet_length(data)) OVER (ORDER BY id) - octet_length(data)"
        sized = f"SELECT id, data, {before} AS before FROM ({query}) AS page"
        query = f"SELECT id, data FROM ({sized}) AS sized WHERE before < ? ORDER BY id"
        return self.execute(query, *values, PAGE_BYTES)

    def empty(self, table: str) -> None:
        self._connection.allow_any_time()  # the step goes on to delete what may be very many rows
        self.execute(f"TRUNCATE {table}")

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        """It is sent when it ends, if not before. After an error the connection is dropped."""
        self._send()
        self._in_transaction = True
        self._add(b"BEGIN ISOLATION LEVEL READ COMMITTED")
        self._enter(durable)
        yield
        self.for_rows(
            "INSERT INTO long_names VALUES {texts} ON CONFLICT DO NOTHING",
            sorted(self._long_names.items()),
        )
        self._add(b"COMMIT")
        self._send()
        self._in_transaction = False

    def lock(self) -> None:
        self.execute("LOCK job_lock IN EXCLUSIVE MODE")

    def script(self, statements: str) -> None:
        """Run statements that give no rows, within a transaction."""
        self._send()
        self._connection.allow_any_time()
        self._connection.send([statements.encode()])

    @contextmanager
    def within(self, schema: str) -> Iterator[None]:
        """Use the tables of another schema, for a part of a transaction."""
        self.execute(f"SET LOCAL search_path = {schema}")
        yield
        self.execute(f"SET LOCAL search_path = {self.schema}")

    def _run(self, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        self._unsent, self._long_names, self._in_transaction = [], {}, False
        return step(*arguments)

    def _enter(self, durable: bool) -> None:
        self.execute(f"SELECT {CATALOG}.enter(?, ?)", self.schema, durable)

    def _add(self, statement: bytes) -> _Result:
        self._unsent.append((statement, result := _Result(self._send)))
        return result

    def _send(self) -> None:
        if not self._unsent:
            return
        if not self._in_transaction:  # the server makes one of what it gets together
            self._enter(durable=False)
            self._unsent.insert(0, self._unsent.pop())
        sent, self._unsent = self._unsent, []
        answers = self._connection.send([statement for statement, _ in sent])
        for (_, result), rows in zip(sent, answers, strict=True):
            result.rows = rows
        for rows in answers:
            for place, row in enumerate(rows):
                if any([_MARK in value for value in row if type(value) is str]):  # noqa: C419
                    rows[place] = tuple(map(self._restored, row))

    def _bound(self, statement: str, values: tuple[Any, ...]) -> bytes:
        parts = statement.encode().split(b"?")
        literals = [*self._literals(values, are_names=True), b""]
        return b"".join(part + literal for part, literal in zip(parts, literals, strict=True))

    def _literals(self, values: Iterable[Any], are_names: bool) -> list[bytes]:
        quote, literals = self._connection.quoting(), []
        for value in values:
            if isinstance(value, str):
                if are_names and len(value) > _LONGEST_NAME:
                    value = self._stand_in(value)
                elif type(value) is not _StandIn:
                    value = value.replace(_MARK, _MARK * 2).replace("\0", f"{_MARK}0")
                literals.append(quote(value.encode()))
            elif math.isfinite(value):
                literals.append(b" %a" % value)
            else:
                literals.append(b"'%a'::float8" % value)
        return literals

    def _stand_in(self, name: str) -> str:
        stand_in = _StandIn(_DIGEST + hashlib.blake2b(name.encode(), digest_size=16).hexdigest())
        self._long_names[stand_in] = name
        return stand_in

    def _restored(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not value.startswith(_DIGEST):
            return _MARKED.sub(lambda found: "\0" if found[1] == "0" else _MARK, value)
        if value in self._long_names:
            return self._long_names[value]
        ((name,),) = self.execute("SELECT name FROM long_names WHERE stand_in = ?", _StandIn(value))
        return name


class _StandIn(str):
    """A long name's digest, whose mark is not to be escaped."""

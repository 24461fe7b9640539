"""Replaces the rows of one table, in a PostgreSQL database that also holds the user's own data."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.sql import SQL, Composable, Identifier, Literal

from crawler.model.decimals import decode_typed
from crawler.model.errors import UsageError
from crawler.output.export.formats import decoded_items
from crawler.output.export.names import Placeholders
from crawler.output.export.outputs import Output, OutputError
from crawler.output.export.postgres_columns import LONGEST_NAME, Column, read_columns
from crawler.store.postgres.server import Server, cause_of, is_passing
from crawler.store.protocol import ItemSource

_WAIT_FOR_SERVER = 60.0
# The table's comment. The columns follow it, so that one which the user has added can be told.
_MARK = "Written by a crawl, with the columns "
_DESCRIBE = """
SELECT obj_description(oid, 'pg_class'), pg_has_role(relowner, 'USAGE'), (
    SELECT json_object_agg(attname, json_build_array(format_type(atttypid, atttypmod), EXISTS (
        SELECT FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum)))
    FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class WHERE oid = to_regclass(quote_ident(%s))"""

# Each column's type, and whether an index, a view or the like needs it.
OldColumns = dict[str, tuple[str, bool]]


class Table(Output):
    streams = False

    def __init__(self, url: str) -> None:
        url, _, table = url.partition("#")
        # That `#` may have been a password's, so no part of the URL can be shown.
        if not table or ("@" in table and "@" not in url):
            raise UsageError(
                "write an output as postgresql://user@host/database#table, with any password "
                "percent-encoded, or in PGPASSWORD"
            )
        self._server, self._template = Server(url, "an output"), table
        self._is_interrupted = False
        self._set_name(table)

    def fill_name(self, values: Placeholders) -> None:
        self._set_name(values.fill(self._template))

    def check(self) -> None:
        if len(self._table.encode()) > LONGEST_NAME or "\0" in self._table:
            raise UsageError(f"{self.name}: a table's name has up to {LONGEST_NAME} bytes, no NUL")
        with self._explained(), self._server.connect() as db, db.transaction(force_rollback=True):
            if self._old_columns(db.execute(_DESCRIBE, [self._table]).fetchone()) is None:
                db.execute(self._lock())
                if not db.execute(_DESCRIBE, [self._table]).fetchone():
                    db.execute(SQL("CREATE TABLE {} ()").format(Identifier(self._table)))

    def interrupt(self) -> None:
        self._is_interrupted = True

    async def finish(self, store: ItemSource) -> None:
        await self._finish(store, may_replace=True)

    async def finish_if_new(self, store: ItemSource) -> None:
        await self._finish(store, may_replace=False)

    async def _finish(self, store: ItemSource, may_replace: bool) -> None:
        with self._explained():
            columns, last = await read_columns(store)
            deadline = time.monotonic() + _WAIT_FOR_SERVER
            while True:
                try:
                    return await self._replace(store, columns, last, may_replace)
                except psycopg.Error as error:
                    if not is_passing(error) or self._is_interrupted or time.monotonic() > deadline:
                        raise
                await asyncio.sleep(1)

    async def _replace(
        self, store: ItemSource, columns: dict[str, Column], last: int, may_replace: bool
    ) -> None:
        async with await self._server.connect_async() as db, db.transaction():
            await db.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            await db.execute(self._lock())
            await db.execute("SET LOCAL lock_timeout = '30s'")
            old = self._old_columns(await (await db.execute(_DESCRIBE, [self._table])).fetchone())
            if old is not None and not may_replace:
                return
            if not columns and not old:
                (columns := {"item": Column()})["item"].name = "item"
            for statement in self._preparation(old, list(columns.values())):
                await db.execute(statement)
            if not (columns and last):
                return
            names = SQL(", ").join(Identifier(column.name) for column in columns.values())
            copy = SQL("COPY {} ({}) FROM STDIN").format(Identifier(self._table), names)
            async with db.cursor().copy(copy) as rows:
                async for items in decoded_items(store, last, decode_typed):
                    for item in items:
                        row = [column.text_of(item.get(field)) for field, column in columns.items()]
                        await rows.write_row(row)

    def _preparation(self, old: OldColumns | None, columns: list[Column]) -> Iterator[Any]:
        """The table is emptied and altered, not dropped, so its indexes, views and grants stay."""
        table = Identifier(self._table)
        # Without CASCADE, this refuses to take rows of other tables with it.
        yield SQL("CREATE TABLE {} ()" if old is None else "TRUNCATE ONLY {}").format(table)
        old, names = old or {}, [column.name for column in columns]
        changes: list[Composable] = []
        for name, (_, is_needed) in old.items():
            if name not in names and (is_needed or not columns):
                names.append(name)
            elif name not in names:
                changes.append(SQL("DROP {}").format(Identifier(name)))
        for column in columns:
            column.settle(old_type := old[column.name][0] if column.name in old else None)
            if column.type != old_type:
                change = "ALTER {} TYPE {} USING NULL" if old_type else "ADD {} {}"
                changes.append(SQL(change).format(Identifier(column.name), SQL(column.type)))
        if changes:
            yield SQL("ALTER TABLE {} {}").format(table, SQL(", ").join(changes))
        yield SQL("COMMENT ON TABLE {} IS {}").format(table, Literal(_MARK + json.dumps(names)))

    def _old_columns(self, described: Any) -> OldColumns | None:
        """None if there is no such table. It fails if that name is the user's."""
        if not described:
            return None
        comment, may_alter, columns = described
        ours = None
        with contextlib.suppress(ValueError):
            ours = json.loads((comment or "").partition(_MARK)[2])
        if not isinstance(ours, list) or any(name not in ours for name in columns or ()):
            raise OSError(
                "it was not written by a crawl, or a column has been added since; rename it, or "
                "write to another table"
            )
        if not may_alter:
            raise PermissionError("it belongs to another user")
        return dict(columns or {})

    def _lock(self) -> Any:
        """Each machine of a fleet may write this table, at the same moment."""
        return SQL("SELECT pg_advisory_xact_lock(hashtext({}))").format(self._table)

    def _set_name(self, table: str) -> None:
        self.name = f"postgresql://{self._server.address}/{self._server.database}#{table}"
        self._table = unquote(table)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with super()._explained():
                yield
        except psycopg.Error as error:
            raise OutputError(self, f"cannot write {self.name}: {cause_of(error)}") from None

"""Writes a job's items as JSON Lines, JSON, CSV or SQLite."""

from __future__ import annotations

import csv
import json
import re
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from crawler.model.decimals import decode_typed, encode_typed, unmarked
from crawler.model.encoding import encode
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

_PAGE = 1000
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)*|\.\d+)([eE][+-]?\d+)?%?", re.ASCII)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_ACTS_ON_TERMINAL = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class TooManyFields(Exception):
    pass


def json_lines(page: list[tuple[int, str]], for_terminal: bool = False) -> bytes:
    text = unmarked("".join([f"{item}\n" for _, item in page]))
    if for_terminal:
        text = _ACTS_ON_TERMINAL.sub(lambda found: json.dumps(found[0])[1:-1], text)
    elif not text.isascii():
        # Many readers split lines at these too.
        text = text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
        text = text.replace("\x85", "\\u0085")
    return text.encode()


async def write_json_lines(store: ItemSource, path: Path) -> None:
    with path.open("wb") as file:
        async for page in pages(store.items, _PAGE):
            file.write(json_lines(page))


async def write_json(store: ItemSource, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        separator = "\n"
        async for page in pages(store.items, _PAGE):
            file.write(separator + unmarked(",\n".join(item for _, item in page)))
            separator = ",\n"
        file.write("\n]\n")


async def write_csv(store: ItemSource, path: Path, formula_guard: bool = True) -> None:
    cell = guarded_cell if formula_guard else _cell
    columns, last = await _columns(store)
    # The BOM is what tells a spreadsheet that the file is UTF-8.
    with path.open("w", encoding="utf-8-sig" if columns else "utf-8", newline="") as file:
        writer = csv.writer(file)
        if columns:
            writer.writerow(map(cell, columns))
        async for items in decoded_items(store, last, msgspec.json.decode):
            writer.writerows([cell(item.get(name)) for name in columns] for item in items)


async def write_sqlite(store: ItemSource, path: Path) -> None:
    columns, last = await _columns(store)
    with closing(sqlite3.connect(path)) as db, db:
        if len(columns) > (most := db.getlimit(sqlite3.SQLITE_LIMIT_COLUMN)):
            raise TooManyFields(f"the items have more than the {most} fields that SQLite can hold")
        db.execute("PRAGMA journal_mode = OFF")
        # `database.py` tells our table from a user's by the exact form of this statement.
        db.execute(f"CREATE TABLE items ({', '.join(_sql_names(columns or ['item']))})")
        insert = f"INSERT INTO items VALUES ({', '.join('?' * len(columns)) or 'NULL'})"
        async for items in decoded_items(store, last, decode_typed):
            db.executemany(insert, ([_field(item.get(name)) for name in columns] for item in items))


async def _columns(store: ItemSource) -> tuple[list[str], int]:
    """Every key in order of first use, and the last item read: a running job goes on adding."""
    columns: dict[str, Any] = {}
    last = 0
    async for page in pages(store.items, _PAGE):
        for _, item in page:
            columns.update(msgspec.json.decode(item))
        last = page[-1][0]
    return list(columns), last


async def decoded_items(
    store: ItemSource, last: int, decode: Callable[[str], Any]
) -> AsyncIterator[list[dict[str, Any]]]:
    async for page in pages(store.items, _PAGE):
        yield [decode(item) for id, item in page if id <= last]
        if page[-1][0] >= last:
            return


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else encode(value)


def guarded_cell(value: Any) -> str:
    if not isinstance(value, str):
        return _cell(value)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _field(value: Any) -> Any:
    if isinstance(value, Decimal):
        # SQLite has no exact fractions, but it holds more whole numbers than a float does.
        is_long = 2**53 < value.copy_abs() < 2**63 and value == int(value)
        return int(value) if is_long else float(value)
    too_big = isinstance(value, int) and not -(2**63) <= value < 2**63
    return encode_typed(value) if too_big or isinstance(value, dict | list) else value


def _sql_names(columns: list[str]) -> list[str]:
    """Quoted names. SQLite ignores case, so `Price` after `price` becomes `Price_`."""
    taken: dict[str, str] = {}
    for column in columns:
        name = column.replace("\x00", "")
        while name.lower() in taken:
            name += "_"
        taken[name.lower()] = name
    return ['"{}"'.format(name.replace('"', '""')) for name in taken.values()]

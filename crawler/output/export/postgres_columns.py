"""The columns of a PostgreSQL table of items: their names, their types and their values."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

from crawler.model.decimals import decode_typed, encode_typed
from crawler.output.export.formats import TooManyFields
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one without a word

_PAGE = 1000
_MOST_COLUMNS = 1600
_NOT_FOR_COLUMNS = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_KINDS = {bool: "bool", float: "float", Decimal: "decimal", str: "text", list: "json", dict: "json"}
# The first that holds all of a column's kinds is its type. Text holds anything, as JSON if need be.
_HOLDS = {
    "boolean": {"bool"},
    "bigint": {"int", "long"},
    "double precision": {"int", "float"},
    "numeric": {"int", "long", "float", "decimal"},
    "jsonb": {"json"},
    "text": {"text"},
}
_NUL_IN_JSON = re.compile(r"(\\\\)|\\u0000")


class Column:
    def __init__(self) -> None:
        self.name = self.type = ""
        self._kinds: set[str] = set()

    def widen(self, value: Any) -> None:
        if type(value) is int:
            is_exact, fits = abs(value) <= 2**53, -(2**63) <= value < 2**63
            self._kinds.add("int" if is_exact else "long" if fits else "decimal")
        elif value is not None:
            self._kinds.add(_KINDS[type(value)])

    def settle(self, old: str | None) -> None:
        """It keeps the type that it had if that still fits, because a view can depend on it."""
        fitting = [name for name, kinds in _HOLDS.items() if self._kinds <= kinds]
        self.type = old if old in fitting else fitting[0] if self._kinds and fitting else "text"

    def text_of(self, value: Any) -> str | None:
        """As COPY reads it. No type of PostgreSQL's holds a NUL in text."""
        if value is None:
            return None
        if isinstance(value, str):
            return value.replace("\0", "\ufffd")
        text = encode_typed(value)
        if self.type == "jsonb" and r"\u0000" in text:
            return _NUL_IN_JSON.sub(lambda found: found[1] or "\ufffd", text)
        return text


async def read_columns(store: ItemSource) -> tuple[dict[str, Column], int]:
    """By field, in order of first use, and the last item read: a running job goes on adding."""
    columns, last = defaultdict[str, Column](Column), 0
    async for page in pages(store.items, _PAGE):
        for _, item in page:
            for field, value in decode_typed(item).items():
                columns[field].widen(value)
        last = page[-1][0]
    if len(columns) > _MOST_COLUMNS:
        raise TooManyFields(f"the items have more than the {_MOST_COLUMNS} fields that it can hold")
    taken = _NOT_FOR_COLUMNS | columns.keys()
    for field, column in columns.items():
        name = _cut(field.replace("\0", ""), LONGEST_NAME)
        if name != field or name in _NOT_FOR_COLUMNS:
            endings = itertools.chain(["_"], (f"_{number}" for number in itertools.count(2)))
            names = (_cut(name, LONGEST_NAME - len(ending)) + ending for ending in endings)
            taken.add(name := next(name for name in names if name not in taken))
        column.name = name
    return dict(columns), last


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")

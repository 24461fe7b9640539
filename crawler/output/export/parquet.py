"""Writes items as Parquet. One pass finds the columns' types, and a second writes the rows."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from crawler.model.decimals import decode_typed, encode_typed
from crawler.output.export.formats import decoded_items
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

_PAGE = 1000
_ROW_GROUP_BYTES = 16 * 2**20
_MOST_KEYS = 256  # a nested object with more has data for keys, which would make endless columns
_MOST_DIGITS = 38  # of a decimal that readers take
_DEEPEST = 16  # readers refuse a schema that nests very deeply

_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,6})?"
_TEMPORAL = re.compile(
    rf"(?P<date>{_DATE})|(?P<time>{_TIME})|(?P<local_timestamp>{_DATE}T{_TIME})"
    rf"|(?P<timestamp>{_DATE}T{_TIME}(?:Z|[+-]\d\d:\d\d))",
    re.ASCII,
)
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "local_timestamp": datetime.datetime.fromisoformat,
    "timestamp": lambda text: datetime.datetime.fromisoformat(text).astimezone(datetime.UTC),
    "text": lambda value: value if isinstance(value, str) else encode_typed(value),
}
_TYPES = {
    "bool": pyarrow.bool_(),
    "int": pyarrow.int64(),
    "long": pyarrow.int64(),  # too long for a float to hold exactly
    "float": pyarrow.float64(),
    "date": pyarrow.date32(),
    "time": pyarrow.time64("us"),
    "local_timestamp": pyarrow.timestamp("us"),
    "timestamp": pyarrow.timestamp("us", "UTC"),
    "text": pyarrow.string(),
}
_WIDER = {
    frozenset((narrow, wider)): wider
    for narrow, kinds in (("int", "long decimal float"), ("long", "decimal"), ("decimal", "float"))
    for wider in kinds.split()
}


class _Column:
    """The narrowest type that holds every value seen. Text holds anything, as JSON if need be."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._kind = ""
        self._digits = self._scale = 0  # the most before the point, and after it
        self.children: dict[str, _Column] = {}

    def widen(self, value: Any) -> None:
        if value is None or self._kind == "text":
            return
        kind = _kind_of(value)
        if self._kind and kind != self._kind:
            kind = _WIDER.get(frozenset((kind, self._kind)), "text")
        self._kind = kind
        if kind in ("int", "long", "decimal"):
            _, digits, exponent = Decimal(value).as_tuple()
            self._digits = max(self._digits, len(digits) + int(exponent))
            self._scale = max(self._scale, -int(exponent))
        elif kind == "object":
            for name, inner in value.items():
                self.child(name).widen(inner)
        elif kind == "list":
            element = self.child("")
            for inner in value:
                element.widen(inner)
        if kind == "text" or (self._depth and len(self.children) > _MOST_KEYS):
            self._kind, self.children = "text", {}

    def child(self, name: str) -> _Column:
        if name not in self.children:
            self.children[name] = _Column(self._depth + 1)
            if self._depth >= _DEEPEST:
                self.children[name]._kind = "text"
        return self.children[name]

    def settle(self) -> Any:
        """Its Arrow type, once all values are seen."""
        if not self._kind or (self._kind == "object" and not self.children):
            self._kind = "text"  # Parquet has no object without fields
        if self._kind == "object":
            return pyarrow.struct([(name, one.settle()) for name, one in self.children.items()])
        if self._kind == "list":
            return pyarrow.list_(self.children[""].settle())
        if self._kind == "decimal":
            if self._digits + self._scale <= _MOST_DIGITS:
                return pyarrow.decimal128(_MOST_DIGITS, self._scale)
            self._kind = "float"
        return _TYPES[self._kind]

    def convert(self, value: Any) -> Any:
        if value is None:
            return None
        if self._kind == "object":
            return {name: self.children[name].convert(inner) for name, inner in value.items()}
        if self._kind == "list":
            return list(map(self.children[""].convert, value))
        return _PARSERS[self._kind](value) if self._kind in _PARSERS else value


def _kind_of(value: Any) -> str:
    if isinstance(value, str):
        if not (found := _TEMPORAL.fullmatch(value)):
            return "text"
        try:
            _PARSERS[str(found.lastgroup)](value)
        except (ValueError, OverflowError):
            return "text"
        return str(found.lastgroup)
    if type(value) is int:
        return "int" if abs(value) <= 2**53 else "long" if -(2**63) <= value < 2**63 else "text"
    kinds = {bool: "bool", float: "float", Decimal: "decimal", list: "list", dict: "object"}
    return kinds[type(value)]


async def write_parquet(store: ItemSource, path: Path) -> None:
    row, last = _Column(0), 0
    row.widen({})
    async for page in pages(store.items, _PAGE):
        for _, item in page:
            row.widen(decode_typed(item))
        last = page[-1][0]
    if not row.children:
        row.child("item")  # readers refuse a file with no column
    schema = pyarrow.schema(list(row.settle()))
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        async for items in decoded_items(store, last, decode_typed):
            group.append(pyarrow.Table.from_pylist(list(map(row.convert, items)), schema))
            size += group[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pyarrow.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pyarrow.concat_tables(group))

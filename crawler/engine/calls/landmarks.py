"""Finds the items that a replay is for, on a page whose listing may have shifted since its letter.

An item is known by its marks, which are digests of the values that no other item of its page has.
So it is still known if a field has been mended, renamed or added.
"""

from __future__ import annotations

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import AnyUrl, BaseModel

from crawler.model.stored_request import Landmarks, Slice
from crawler.spider.items import Wrapped

Marks = list[str]

_MOST_MARKS = 16  # of one item
_NEIGHBOURS = 3  # on each side of an invalid item
_NOT_A_LETTER = re.compile(r"[\W_]+")  # which pipelines tidy away
_NUMBER = re.compile(r"\d[\dtz]*")  # or a time
_OF_NUMBER = "#"  # begins its mark


class Found(NamedTuple):
    items: Slice
    earlier: frozenset[int] = frozenset()  # the places of more, which have moved ahead of those
    has_moved: bool = False
    absent: tuple[tuple[int, Marks], ...] = ()  # the landmarks that the page did not show


def marks_of(item: Any) -> Marks:
    """Of an item as it was yielded, or of the text that it was stored as."""
    values: list[str] = []
    with suppress(ValueError, RecursionError):  # an invalid item can hold anything
        values += _values(json.loads(item) if isinstance(item, str) else item)
    texts = dict.fromkeys(_NOT_A_LETTER.sub("", text).casefold() for text in values)
    return [
        f"{_OF_NUMBER if _NUMBER.fullmatch(text) else ''}{zlib.crc32(text.encode()):x}"
        for text in filter(None, texts)
    ]


def distinctive(page: list[Marks]) -> list[Marks]:
    counts = Counter(mark for marks in page for mark in marks)
    return [[mark for mark in marks if counts[mark] == 1][:_MOST_MARKS] for marks in page]


def near(page: list[Marks], items: Slice) -> list[tuple[int, Marks]]:
    """An invalid item and its neighbours, or all that came before the rest."""
    first, end = items
    places = range(first) if end is None else range(max(first - _NEIGHBOURS, 0), end + _NEIGHBOURS)
    return [(place, page[place]) for place in places if place < len(page) and page[place]]


def find(items: Slice, landmarks: Landmarks, page: list[Marks]) -> Found | None:
    """Where a letter's items are now. None if that cannot be told."""
    counts = Counter(mark for marks in page for mark in marks)
    old = [(place, _telling(marks, counts)) for place, marks in landmarks.items]
    now = _match(old, [_telling(marks, counts) for marks in page])
    has_moved = any(old[number][0] != place for number, place in now.items())
    is_other_page = not now and landmarks.has_stored and any(marks for _, marks in old)
    first, end = items
    if end is None:
        absent = tuple(one for number, one in enumerate(landmarks.items) if number not in now)
        is_replaced = now and any(one[1] for number, one in enumerate(old) if number not in now)
        if not (has_moved or is_replaced):
            return None if is_other_page else Found(items, absent=absent)
        first = max(now.values()) + 1
        return Found((first, None), frozenset(range(first)) - {*now.values()}, True, absent)
    own = next((number for number, (place, _) in enumerate(old) if place == first), None)
    if own in now:
        return Found((now[own], now[own] + 1))
    # Nothing is left of it. The mend may have done that if it had one mark, or concerned all items.
    is_gone = own is not None and len(old[own][1]) > 1 and landmarks.has_stored
    return None if has_moved or is_other_page or is_gone or first >= len(page) else Found(items)


def _telling(marks: Marks, counts: Counter[str]) -> Marks:
    """Ranks, prices and times pass from item to item, so they count only if there are no words."""
    unique = [mark for mark in marks if counts[mark] <= 1]
    return [mark for mark in unique if not mark.startswith(_OF_NUMBER)] or unique


def _match(old: list[tuple[int, Marks]], page: list[Marks]) -> dict[int, int]:
    """The place of each that shares half its marks with an item. The best pairs choose first."""
    holders = {mark: place for place, marks in enumerate(page) for mark in marks}
    pairs = [
        (-shared, place != was_at, number, place)
        for number, (was_at, marks) in enumerate(old)
        for place, shared in Counter(holders[mark] for mark in marks if mark in holders).items()
        if 2 * shared >= min(len(marks), len(page[place]))
    ]
    found: dict[int, int] = {}
    taken: set[int] = set()
    for *_, number, place in sorted(pairs):
        if number not in found and place not in taken:
            found[number] = place
            taken.add(place)
    return found


def _values(data: Any) -> Iterator[str]:
    """It reads no iterator, which would then be empty for the job."""
    if isinstance(data, Wrapped):
        data = data.fields()
    elif isinstance(data, BaseModel):
        data = vars(data)
    elif is_dataclass(data):
        data = [getattr(data, one.name, None) for one in fields(data)]
    if isinstance(data, dict | list | tuple):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _values(inner)
    elif isinstance(data, str | int | float | Decimal | AnyUrl) and not isinstance(data, bool):
        yield str(data)

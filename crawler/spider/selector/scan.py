"""A scan answers the queries of a page in one pass over its markup, with no tree.

Its answer is taken only where that is certain to be the tree's. So what is remembered of a
callback's earlier pages changes the cost of an answer, and never the answer.
"""

from __future__ import annotations

import re
from functools import lru_cache
from html.entities import html5

from frostwork._frostwork import Plan

_MOST_BYTES = 2**22
_MOST_TAGS = 8000  # frostwork cannot be stopped, and at worst takes the square of their number
_MOST_QUERIES = 24  # with more, a callback is making them up as it goes
_PAGES_OF_REST = 64

# frostwork drops the second character of an entity that stands for two, such as `&fjlig;`.
_PAIRS = {f"&{name}".encode() for name, text in html5.items() if len(text) > 1}
_MAY_BE_PAIR = re.compile(rb"&(?!amp;|[lg]t;|quot;|nbsp;)[A-Za-z]+;")


class Habit:
    """What a callback has asked of its pages."""

    queries: tuple[str, ...] = ()
    rest = 0  # pages for which no scan is tried


class Scan:
    """What one kind of scan has found on a page."""

    def __init__(self, markup: bytes, callback: str) -> None:
        self._habit = habit = _habit_of(callback, type(self).__name__)
        habit.rest -= 1
        # Each parser reads a NUL in its own way.
        self._is_open = habit.rest < 0 and len(markup) <= _MOST_BYTES and b"\0" not in markup
        self._has_run = False

    def give_way(self) -> None:
        """The page has needed its tree. If that is in spite of a scan, the next ones will too."""
        self._is_open = False
        if self._has_run:
            self._habit.rest = _PAGES_OF_REST


def has_few_tags(markup: bytes) -> bool:
    return len(markup) <= 3 * _MOST_TAGS or markup.count(b"<") <= _MOST_TAGS


def has_plain_entities(markup: bytes) -> bool:
    return b"&" not in markup or _PAIRS.isdisjoint(_MAY_BE_PAIR.findall(markup))


@lru_cache(maxsize=256)
def plan_for(queries: tuple[str, ...]) -> Plan | None:
    try:
        return Plan(queries, []) if len(queries) <= _MOST_QUERIES else None
    except ValueError:  # together they pass frostwork's own limits
        return None


@lru_cache(maxsize=256)
def _habit_of(callback: str, kind: str) -> Habit:
    return Habit()

"""Answers the queries of a page in one pass over its markup, with no tree.

frostwork makes the pass. It must know the queries beforehand, so each callback's are remembered
from its earlier pages. Its answer is taken only where that is certain to be the tree's, so what is
remembered changes the cost of an answer and never the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from frostwork._frostwork import Plan
from msgspec import Struct

_MOST_BYTES = 2**21
_MOST_QUERIES = 24  # with more, a callback is making them up as it goes
_PAGES_OF_REST = 64

Answers = dict[str, list[str]]  # the texts or attribute values that each query picks


class Dialect(Struct, eq=False):
    """How a scan stands in for one kind of tree."""

    agrees: Callable[[bytes, Answers], bool]  # with the tree, on a page's markup in lower case
    most_tags: int  # a scan cannot be stopped, and at worst takes the square of their number
    always: tuple[str, ...] = ()  # queries of which each scan finds the first value


class Habit:
    """What a callback has asked of its pages."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._queries = dialect.always
        self._rest = 0

    def wants_scan(self) -> bool:
        """Asked once for a page."""
        self._rest -= 1
        return self._rest < 0

    def rest(self) -> None:
        """A page has needed its tree in spite of a scan, so the next ones probably will."""
        self._rest = _PAGES_OF_REST

    def queries_with(self, query: str) -> tuple[str, ...]:
        queries = self._queries  # read once, because callbacks may select in threads
        if query not in queries:
            queries = (*queries, query)
            self._queries = queries if _plan(queries, self.dialect) else self.dialect.always
        return queries


class Scan:
    """What the scans of one page have found."""

    __slots__ = ("_habit", "_has_run", "_is_open", "_markup", "answers")

    def __init__(self, markup: bytes, dialect: Dialect, callback: str) -> None:
        self.answers: Answers = {}
        self._markup, self._habit = markup, _habit_of(callback, dialect)
        self._is_open = self._habit.wants_scan() and _is_harmless(markup, dialect.most_tags)
        self._has_run = False

    def values(self, query: str) -> list[str] | None:
        """What a query picks, or None if only the tree can tell."""
        if self._is_open and query not in self.answers:
            queries, self._has_run = self._habit.queries_with(query), True
            if not (plan := _plan(queries, self._habit.dialect)):
                return None
            answers = dict(zip(queries, plan.extract(self._markup, "utf-8"), strict=True))
            if self.answers or self._habit.dialect.agrees(self._markup.lower(), answers):
                self.answers = answers
            else:
                self._is_open = False
        return self.answers.get(query)

    def give_way(self) -> None:
        """The page's tree has been built, and answers from now on."""
        self._is_open = False
        if self._has_run:
            self._habit.rest()


def _is_harmless(markup: bytes, most_tags: int) -> bool:
    if len(markup) > _MOST_BYTES or b"\0" in markup:  # which each parser reads in its own way
        return False
    return len(markup) <= 3 * most_tags or markup.count(b"<") <= most_tags


@lru_cache(maxsize=256)
def _habit_of(callback: str, dialect: Dialect) -> Habit:
    return Habit(dialect)


@lru_cache(maxsize=256)
def _plan(queries: tuple[str, ...], dialect: Dialect) -> Plan | None:
    first_only = [query in dialect.always for query in queries]
    try:
        return Plan(queries, [], first_only) if len(queries) <= _MOST_QUERIES else None
    except ValueError:  # together they pass frostwork's own limits
        return None

"""Notices a URL pattern that takes over a crawl and keeps growing.

Size alone shows nothing, because a catalogue is large too. So a pattern also needs the form of a
trap: it counts through dates, combines filters, or makes its paths ever longer.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from crawler.model import urls

WINDOW = 100  # pages that are judged together

_ALWAYS_WATCHED = 2000  # pages; after them, windows with no suspect are far apart
_PAUSE = 900
_MOST_TRAPS = 20
_LINKS_KEPT = 200  # of a page
_LONGEST_URL = 600  # the rest is not read, as a pattern can take long on it
_LONG_PATH = 16  # segments
_FILTERS = 3  # that a URL combines

_DATE = r"(?:\d{4}[-/](?:0?[1-9]|1[0-2])(?:[-/]\d\d?)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)"
_IS_DATE = re.compile(rf"{_DATE}(?:T.*)?|\d\d?[-/.]\d\d?[-/.]\d{{4}}").fullmatch
_NUMBERS_AT_END = re.compile(r"(?<=[/_-])(-?\d[\d/-]{0,30}?)/?(?:\.\w+)?$")
_CALENDAR_WORD = re.compile(
    r"(?<![a-z])(?:[ck]alend[a-z]*|cal|agenda|date|day|week|month|year)(?![a-z])", re.IGNORECASE
)
_IS_PAGING = re.compile(
    r".*page.*|p|pg|offset|start|from|skip|limit|cursor|after|before|since|until", re.IGNORECASE
).fullmatch
_REPEATED_SEGMENT = r"/(?P<part>\d*[^/?\d][^/?]*)(?:(?:/[^/?]+)*?/(?P=part)(?![^/?])){2}"


class Trap(NamedTuple):
    kind: str
    pattern: str  # a regular expression that is found in its URLs
    example: str


class _Page(NamedTuple):
    url: str
    links: Collection[str]  # those that were new


class Traps:
    def __init__(self) -> None:
        self._window: list[_Page] = []
        self._pages = self._next_window = 0
        self._suspects: set[tuple[str, str]] = set()
        self._named: set[tuple[str, str]] = set()

    def observe(self, url: str, new_links: Collection[str]) -> list[Trap]:
        """Hear of a handled page. Gives the patterns that have now led two windows in a row."""
        self._pages += 1
        if self._pages <= self._next_window or url.find("/", 8, _LONGEST_URL) < 0:
            return []
        links = new_links if len(new_links) <= _LINKS_KEPT else list(new_links)[:_LINKS_KEPT]
        self._window.append(_Page(url[:_LONGEST_URL], links))
        if len(self._window) < WINDOW:
            return []
        window, self._window = self._window, []
        found = {(trap.kind, urls.locate(trap.example)[0]): trap for trap in _growing(window)}
        confirmed = (found.keys() & self._suspects) - self._named
        self._suspects = found.keys() - self._named - confirmed
        if not self._suspects and self._pages >= _ALWAYS_WATCHED:
            self._next_window = self._pages + _PAUSE
        if len(self._named) >= _MOST_TRAPS:
            return []
        self._named |= confirmed
        return [found[key] for key in confirmed]


def _growing(window: list[_Page]) -> Iterator[Trap]:
    """The first pattern that has half of the pages, which lead to about as many new ones of it."""
    origin, count = Counter(urls.locate(page.url)[0] for page in window).most_common(1)[0]
    if count < WINDOW / 2:
        return
    own = [page for page in window if urls.locate(page.url)[0] == origin]
    targets = ["/" + page.url.split("/", 3)[3] for page in own]
    for kind, patterns in _KINDS.items():
        for pattern in patterns(targets):
            pattern = f"^{_escaped(origin)}{pattern}"
            matches = re.compile(pattern).match
            pages = [page for page in own if matches(page.url)]
            if len(pages) >= WINDOW / 2:
                new = sum(
                    bool(matches(link, 0, _LONGEST_URL)) for page in pages for link in page.links
                )
                if new >= 0.8 * len(pages):
                    yield Trap(kind, pattern, pages[-1].url)
                    return


def _calendars(targets: list[str]) -> Iterator[str]:
    """URLs that differ in a date and nothing else, where an article would have its name too."""
    in_paths: defaultdict[str, set[str]] = defaultdict(set)
    in_queries: defaultdict[str, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
    for target in targets:
        path, _, query = target.partition("?")
        is_calendar = bool(_CALENDAR_WORD.search(path))
        if numbers := _NUMBERS_AT_END.search(path):
            prefix = path[: numbers.start()]
            last_name = prefix.rstrip("/_-").rpartition("/")[2]
            if _IS_DATE(numbers[1]) or _CALENDAR_WORD.fullmatch(last_name):
                in_paths[prefix].add(numbers[1])
        if dates := tuple(pair for pair in _pairs(query) if _is_date(*pair, is_calendar)):
            in_queries[path].add(dates)
    patterns = [
        rf"{_escaped(prefix)}-?\d[\d/-]*(\.\w+)?(\?|$)"
        for prefix, values in in_paths.items()
        if len(values) >= WINDOW / 10
    ]
    patterns += [
        _escaped(path) + _with_any(name for dates in values for name, _ in dates)
        for path, values in in_queries.items()
        if len(values) >= WINDOW / 10
    ]
    if patterns:
        yield _either(patterns)


def _is_date(name: str, value: str, is_on_calendar: bool) -> bool:
    if _IS_DATE(value):
        return is_on_calendar or not _IS_PAGING(name)
    is_named = _CALENDAR_WORD.search(name) or (is_on_calendar and name in ("y", "m", "d", "offset"))
    return bool(is_named) and value.lstrip("-").isdigit()


def _facets(targets: list[str]) -> Iterator[str]:
    """Many combinations of a few values. In a catalogue, each page has a value of its own."""
    combinations: set[frozenset[tuple[str, str]]] = set()
    paths = set()
    for target in targets:
        path, _, query = target.partition("?")
        filters = frozenset(
            (name, one)
            for name, value in _pairs(query)
            if not _IS_PAGING(name)
            for one in re.split(r",|\||%2C|%7C", value)
        )
        if len(filters) >= 2:
            combinations.add(filters)
            paths.add(path)
    values = frozenset().union(*combinations)
    if len(combinations) < max(WINDOW / 3, 1.5 * len(values)):
        return
    # What every one of them has, such as `route=list`, is the page itself and no filter.
    names = {name for name, _ in values - frozenset.intersection(*combinations)}
    optional = {name for name in names if any(name not in dict(one) for one in combinations)}
    if max(map(len, combinations)) >= _FILTERS or optional:
        yield (_escaped(paths.pop()) if len(paths) == 1 else "/[^?]*") + _with_any(names)


def _deep_paths(targets: list[str]) -> Iterator[str]:
    paths = [target.partition("?")[0].strip("/").split("/") for target in targets]
    if sum(len(path) >= _LONG_PATH for path in paths) >= WINDOW / 2:
        yield f"(/+[^/?]+){{{_LONG_PATH}}}"
    elif sum(len(path) - len(set(path)) >= 2 for path in paths) >= WINDOW / 2:
        yield f"(/[^/?]+)*?{_REPEATED_SEGMENT}"


_KINDS = {"a calendar": _calendars, "combined filters": _facets, "ever deeper paths": _deep_paths}


def _pairs(query: str) -> list[tuple[str, str]]:
    return [pair.partition("=")[::2] for pair in query.split("&") if pair]


def _with_any(names: Iterable[str]) -> str:
    return rf"\?(.*&)?{_either(map(_escaped, names))}="


def _either(patterns: Iterable[str]) -> str:
    distinct = sorted(set(patterns))
    return distinct[0] if len(distinct) == 1 else f"({'|'.join(distinct)})"


def _escaped(text: str) -> str:
    return re.escape(text).replace(r"\-", "-")

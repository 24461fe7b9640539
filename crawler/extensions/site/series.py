"""Ends a series of URLs that goes on for ever with the same empty page, as a calendar does."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection

from crawler.extensions.site.content import Content, Novelty, digest_of
from crawler.extensions.site.shapes import Pair, Place, place_of, series_of

_MOST_EMPTY = 200  # in a row
_MOST_EMPTY_DATES = 50
_MOST_EMPTY_VARIANTS = 12
_TO_BRANCH = 3  # after so many empty months, their days are not looked at either
_DATE = re.compile(
    r"(?<!\d)(?:19|2\d)\d\d(?:[-/_.]\d\d?(?!\d)|(?:0[1-9]|1[0-2])(?:[0-3]\d)?(?!\d))"
    r"|(?:year|[?&]y)=\d{4}(?!\d)|(?<!\d)\d\d?[-.]\d\d?[-.](?:19|2\d)\d\d(?!\d)",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_NUMBER = re.compile(r"(?<![^\W_])\d{1,18}(?![^\W_])")
_GRID = frozenset(map(str, range(1, 54)))  # the numbers of days and of weeks
_LEAST_GRID = 20
_NEAR = 10  # a page's number is shown with those of its neighbours


class Series:
    def __init__(self) -> None:
        self._pages = Novelty()
        self._empty: set[str] = set()  # the dated series whose last page was
        self._plain: set[tuple[object, ...]] = set()  # calendars that turn without options

    def is_empty(self, url: str, content: Content, new_links: Collection[str]) -> bool:
        """Whether a page says and links to nothing that another has not, but for its number."""
        series = series_of(url)
        if "*" not in series:
            return False
        if not ((is_dated := _is_dated(url)) or new_links):
            return False  # it ends here anyway
        turns = is_dated and series in map(series_of, new_links)
        if turns and not _options(place_of(url)) and len(self._plain) < 1000:
            self._plain.add(_calendar_of(url))
        known = {series, *self._empty} if is_dated else {series}
        onward = (one for one in new_links if series_of(one) not in known)
        is_empty = all(is_dated and _is_same_calendar(one, url) for one in onward) and not (
            self._pages.new_among([series + _without_number(url, content, is_dated)], url)
        )
        if is_dated and len(self._empty) < 1000:
            (self._empty.add if is_empty else self._empty.discard)(series)
        return is_empty

    def has_plainly(self, url: str) -> bool:
        """Whether it is a variant of a calendar that the crawl also reads without options."""
        return bool(self._plain and _options(place_of(url))) and _calendar_of(url) in self._plain

    def ends_at(self, link: str, page: str, empty: int) -> bool:
        """Whether a link is left, on a page that is the last of so many empty ones."""
        if self.has_plainly(page) and _is_turn(link, page):
            return empty >= _MOST_EMPTY_VARIANTS  # it may show other events, as a room's does
        if series_of(link) == series_of(page):
            return empty >= (_MOST_EMPTY_DATES if _is_dated(page) else _MOST_EMPTY)
        is_branch = series_of(link) in self._empty or (_is_dated(page) and is_variant(link, page))
        return empty >= _TO_BRANCH and is_branch


def is_variant(link: str, page: str) -> bool:
    """Whether a link shows a calendar in another way, such as zoomed, filtered or as a PDF."""
    return _is_same_calendar(link, page) and not _is_turn(link, page)


def _is_same_calendar(link: str, page: str) -> bool:
    return bool(_options(place_of(link))) and _calendar_of(link) == _calendar_of(page)


def _is_turn(link: str, page: str) -> bool:
    """Whether a link changes only the date."""
    return _is_same_calendar(link, page) and _options(place_of(link)) == _options(place_of(page))


def _options(place: Place) -> frozenset[Pair]:
    """The parameters that say neither when nor whose it is, or only repeat the path."""
    return place.extras | {one for one in place.subject if one[1] in place.steps}


def _calendar_of(url: str) -> tuple[object, ...]:
    place = place_of(url)
    path = _NUMBER.sub("*", posixpath.splitext("/".join(place.steps))[0])
    dates = frozenset((name, _NUMBER.sub("*", value)) for name, value in place.paging)
    return path, place.subject - _options(place), dates


def _is_dated(url: str) -> bool:
    return bool(_DATE.search(url.split("/", 3)[3]))


def _without_number(url: str, content: Content, is_dated: bool) -> str:
    if is_dated:
        blocks = content.blocks
        if len(blocks & _GRID) >= _LEAST_GRID:
            blocks = blocks - _GRID
        return digest_of({_NUMBER.sub("", b) if _YEAR.search(b) else b for b in blocks})
    own = [int(number) for number in _NUMBER.findall(url.split("/", 3)[3])[-8:]]

    def blank(number: re.Match[str]) -> str:
        return "" if any(abs(int(number[0]) - one) <= _NEAR for one in own) else number[0]

    return digest_of(set(_NUMBER.sub(blank, "\0".join(content.blocks)).split("\0")))

"""Ends a series of URLs that goes on for ever with the same empty page, as a calendar does."""

from __future__ import annotations

import re
from collections.abc import Collection

from crawler.extensions.site.content import Content, Novelty, digest_of
from crawler.extensions.site.shapes import series_of

_MOST_EMPTY = 200  # in a row
_MOST_EMPTY_DATES = 50
_TO_BRANCH = 3  # after so many empty months, their days are not looked at either
_DATE = re.compile(
    r"(?<!\d)(?:19|2\d)\d\d(?:[-/_.]\d\d?(?!\d)|(?:0[1-9]|1[0-2])(?:[0-3]\d)?(?!\d))"
    r"|(?:year|[?&]y)=\d{4}(?!\d)|(?<!\d)\d\d?[-.]\d\d?[-.](?:19|2\d)\d\d(?!\d)",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)")
_NUMBER = re.compile(r"(?<![^\W_])\d{1,18}(?![^\W_])")
_NEAR = 10  # a page's number is shown with those of its neighbours


class Series:
    def __init__(self) -> None:
        self._pages = Novelty()
        self._empty: set[str] = set()  # the dated series whose last page was

    def is_empty(self, url: str, content: Content, new_links: Collection[str]) -> bool:
        """Whether a page says and links to nothing that another has not, but for its number."""
        series = series_of(url)
        if "*" not in series:
            return False
        if not ((is_dated := _is_dated(url)) or new_links):
            return False  # it ends here anyway
        known = {series, *self._empty} if is_dated else {series}
        is_empty = all(series_of(link) in known for link in new_links) and not (
            self._pages.new_among([series + _without_number(url, content, is_dated)], url)
        )
        if is_dated and len(self._empty) < 1000:
            (self._empty.add if is_empty else self._empty.discard)(series)
        return is_empty

    def ends_at(self, link: str, page: str, empty: int) -> bool:
        """Whether a link is left, on a page that is the last of so many empty ones."""
        if series_of(link) == series_of(page):
            return empty >= (_MOST_EMPTY_DATES if _is_dated(page) else _MOST_EMPTY)
        return empty >= _TO_BRANCH and series_of(link) in self._empty


def _is_dated(url: str) -> bool:
    return bool(_DATE.search(url.split("/", 3)[3]))


def _without_number(url: str, content: Content, is_dated: bool) -> str:
    if is_dated:
        return digest_of({_NUMBER.sub("", b) if _YEAR.search(b) else b for b in content.blocks})
    own = [int(number) for number in _NUMBER.findall(url.split("/", 3)[3])[-8:]]

    def blank(number: re.Match[str]) -> str:
        return "" if any(abs(int(number[0]) - one) <= _NEAR for one in own) else number[0]

    return digest_of(set(_NUMBER.sub(blank, "\0".join(content.blocks)).split("\0")))

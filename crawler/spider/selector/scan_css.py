"""Answers the CSS that asks only about links and the head, from the tags that `tags.py` finds."""

from __future__ import annotations

import re
from functools import lru_cache

from crawler.spider.selector import scan
from crawler.spider.selector.tags import CAN_FIND, find_tags

BASE = "base::attr(href)"
BASE_TAG = re.compile(b"<base", re.IGNORECASE)

_ALL_LINKS = "a::attr(href)"

# No class or id, which a page in quirks mode matches in any case, as every page does `rel`.
_TEXT = r"""(?:"[\w./:?=&%-]+"|'[\w./:?=&%-]+'|[a-z][\w-]*)"""
_FIELD = rf"(?a)title::text|meta\[(?:name|property|itemprop)={_TEXT}\]::attr\(content\)"
_LINKS = rf"(?a)(a(?:\[href(?:[*^$]?={_TEXT})?\])*)(?:::attr\(href\))?"
_LINK_TAG = re.compile(b"<a", re.IGNORECASE)
_OTHER_ENTITY = re.compile(b"&(?!amp;)")


class CssScan(scan.Scan):
    def __init__(self, markup: bytes, callback: str) -> None:
        super().__init__(markup, callback)
        self._has_run = self._is_open and CAN_FIND
        self._tags = find_tags(markup) if self._has_run else None
        others = filter(None, self._tags.others if self._tags else ())
        self._others = b"".join([tag for tag in others if not _is_icon(tag)])

    def values(self, query: str) -> list[str] | None:
        """What a query picks, or None if only the tree can tell."""
        if not (self._tags and self._is_open):
            return None
        if not query.startswith("a"):
            is_absent = query == BASE and not BASE_TAG.search(self._others)
            return [] if is_absent else _picked(query, self._others)
        hrefs, others = self._tags
        if query == _ALL_LINKS and not _LINK_TAG.search(self._others):
            spelled = [href for href in hrefs if href is not None]
            if b"\r" not in (text := b"\0".join(spelled)) and not _OTHER_ENTITY.search(text):
                text = text.replace(b"&amp;", b"&")
                return text.decode(errors="replace").split("\0") if spelled else []
        links = zip(hrefs, others, strict=True)
        tags = [tag or b"" if href is None else b'<a href="%b">' % href for href, tag in links]
        return _picked(query, b"".join(tags))


def _is_icon(tag: bytes) -> bool:
    """An <svg> matters only for its <title>, which CSS takes for one like the page's."""
    return tag.startswith(b"<svg") and b"<title" not in tag.lower()


def _picked(query: str, tags: bytes) -> list[str] | None:
    """frostwork matches the attributes, and decodes the values as a browser does."""
    plan = scan.plan_for((query,))
    if plan and scan.has_few_tags(tags) and scan.has_plain_entities(tags):
        return plan.extract(tags, "utf-8")[0]
    return None


@lru_cache(maxsize=1024)
def can_scan(css: str) -> bool:
    return bool(re.fullmatch(_FIELD, css))


@lru_cache(maxsize=1024)
def links_query(css: str) -> str | None:
    """A query for the hrefs of some links. Browsers repeat an open <a>, so repeats may differ."""
    found = re.fullmatch(_LINKS, css)
    return found[1].replace("[href]", "") + "::attr(href)" if found else None

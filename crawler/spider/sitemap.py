"""A spider that takes its pages from sitemaps."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from crawler.model.errors import UsageError
from crawler.model.masking import mask_text
from crawler.model.spec import READ_SITEMAP
from crawler.scheduler.robots import robots_txt
from crawler.spider.base import Spider
from crawler.spider.mixins import refuse_hidden_mixins
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.spider.sitemap_file import Entry, Sitemap, read_sitemap


class SitemapSpider(Spider):
    """Fetches the pages that sitemaps list.

    A sitemap can be XML, an RSS or Atom feed, or a list of URLs, of up to 50 MB once unpacked.
    """

    sitemap_urls: Iterable[str] = ()
    """The URLs of sitemaps, sitemap indexes, robots.txt files or the roots of sites."""
    sitemap_rules: Sequence[tuple[str, str]] = (("", "parse"),)
    """Pairs of a pattern and a callback's name. A page goes to the first that matches its URL."""
    sitemap_follow: Sequence[str] = ("",)
    """Patterns for the sitemaps to read from an index."""
    sitemap_alternate_links = False
    """Also fetch each entry's alternate links, such as its translations."""
    since: str | date | None = None
    """Pages and sitemaps with an earlier `lastmod` are left out."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        refuse_hidden_mixins(cls, SitemapSpider, "parse", "sitemap_filter")

    async def start(self) -> AsyncIterator[Any]:
        if self.since and _period(str(self.since)) is None:
            raise UsageError(f"since: {self.since!r} is not a date; write it as 2026-01-31")
        given = self.sitemap_urls or self.start_urls
        for url in [given] if isinstance(given, str) else given:
            request = Request(url, self._read_sitemap, render=False)
            if site := re.fullmatch(r"(https?://[^/]+)/(robots\.txt)?", request.url):
                meta = {"handle_httpstatus_list": [401, 404, 410]}
                request = Request(
                    f"{site[1]}/robots.txt", self._read_robots, meta=meta, render=False
                )
            yield request

    def sitemap_filter(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        """Choose among a sitemap's entries: dicts with `loc`, and perhaps `lastmod` and more."""
        return entries

    def _read_robots(self, response: Response) -> Iterator[Request]:
        listed = named_sitemaps(response) or ["/sitemap.xml"]
        return response.follow_all(listed, self._read_sitemap, render=False)

    async def _read_sitemap(self, response: Response) -> AsyncIterator[Request]:
        sitemap = await sitemap_in(response, self.logger)
        since = _period(str(self.since)) if self.since else None
        follow = [(pattern, READ_SITEMAP) for pattern in self.sitemap_follow]
        rules = follow if sitemap.is_index else self.sitemap_rules
        for entry in self.sitemap_filter(sitemap.entries):
            changed = since and _period(entry.get("lastmod", ""))
            if since and changed and changed[1] < since[0]:
                continue
            others = entry.get("alternate", []) if self.sitemap_alternate_links else []
            for url in entry["loc"], *others:
                if callback := next((name for p, name in rules if re.search(p, url)), None):
                    request = response.follow(url, callback)
                    if callback == READ_SITEMAP:
                        request.render = False  # some servers call a sitemap text/html
                    yield request


def named_sitemaps(robots: Response) -> list[str]:
    return robots_txt.sitemaps(robots_txt.decode(robots.body))


async def sitemap_in(response: Response, log: logging.Logger) -> Sitemap:
    sitemap = await asyncio.to_thread(read_sitemap, response.body)
    if not sitemap.is_whole:
        text = "the sitemap %s is cut off; only its first %d entries could be read"
        log.warning(text, mask_text(response.url), len(sitemap.entries))
        if response._task:
            response._task.is_partly_read = True
    return sitemap


def _period(text: str) -> tuple[datetime, datetime] | None:
    """The first and last moments that a W3C date can mean: a year, a month, a day or a time."""
    padding, days = {4: ("-01-01", 366), 7: ("-01", 31), 10: ("", 1)}.get(len(text), ("", 0))
    try:
        first = datetime.fromisoformat(text + padding)
        first = first if first.tzinfo else first.replace(tzinfo=UTC)
        return first, first + timedelta(days=days, microseconds=-bool(days))
    except (ValueError, OverflowError):
        return None

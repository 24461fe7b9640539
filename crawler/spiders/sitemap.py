"""A spider that takes its pages from sitemaps."""

from __future__ import annotations

import asyncio
import gzip
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from protego import Protego

from crawler.errors import UsageError
from crawler.request import Request
from crawler.response import Response
from crawler.spider import Spider

MAX_SIZE = 50 * 2**20  # the protocol's own limit

Entry = dict[str, Any]


class SitemapSpider(Spider):
    """`sitemap_urls` may name sitemaps, indexes, robots.txt files, or the roots of sites."""

    sitemap_urls: Iterable[str] = ()
    sitemap_rules: Sequence[tuple[str, str]] = (("", "parse"),)
    sitemap_follow: Sequence[str] = ("",)
    sitemap_alternate_links = False
    since: str | date | None = None  # leaves out entries whose `lastmod` is earlier

    async def start(self) -> AsyncIterator[Any]:
        if self.since and _period(str(self.since)) is None:
            raise UsageError(f"since: {self.since!r} is not a date; write it as 2026-01-31")
        given = self.sitemap_urls or self.start_urls
        for url in [given] if isinstance(given, str) else given:
            request = Request(url, self._read_sitemap)
            if site := re.fullmatch(r"(https?://[^/]+)/(robots\.txt)?", request.url):
                meta = {"handle_httpstatus_list": [401, 404, 410]}
                request = Request(f"{site[1]}/robots.txt", self._read_robots, meta=meta)
            yield request

    def sitemap_filter(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        """Choose among a sitemap's entries: dicts with `loc`, and perhaps `lastmod` and more."""
        return entries

    def _read_robots(self, response: Response) -> Iterator[Request]:
        listed = Protego.parse(response.body.decode("utf-8-sig", errors="replace")).sitemaps
        return response.follow_all(list(listed) or ["/sitemap.xml"], self._read_sitemap)

    async def _read_sitemap(self, response: Response) -> AsyncIterator[Request]:
        is_index, entries = await asyncio.to_thread(_parse, response.body)
        since = _period(str(self.since)) if self.since else None
        rules = (
            [(p, "_read_sitemap") for p in self.sitemap_follow] if is_index else self.sitemap_rules
        )
        for entry in self.sitemap_filter(entries):
            changed = since and _period(entry.get("lastmod", ""))
            if since and changed and changed[1] < since[0]:
                continue
            others = entry.get("alternate", []) if self.sitemap_alternate_links else []
            for url in entry["loc"], *others:
                if callback := next((name for p, name in rules if re.search(p, url)), None):
                    yield response.follow(url, callback)


def _parse(body: bytes) -> tuple[bool, list[Entry]]:
    """Whether it is an index, and its entries."""
    from crawler.selector.xpath import parse_xml

    if body.startswith(b"\x1f\x8b"):
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_SIZE + 1)
    if len(body) > MAX_SIZE:
        raise ValueError("the sitemap is larger than the 50 MB that one may be")
    if re.match(rb"(\xef\xbb\xbf)?\s*https?://", body):
        return False, [{"loc": url} for url in body.decode("utf-8-sig", errors="replace").split()]
    root = parse_xml(body)
    if root.tag not in ("urlset", "sitemapindex"):
        raise ValueError("this is not a sitemap: it has no <urlset> or <sitemapindex>")
    entries = []
    for node in root.iterchildren("url", "sitemap"):
        entry: Entry = {field.tag: (field.text or "").strip() for field in node.iterchildren("*")}
        if alternates := node.xpath("link/@href", smart_strings=False):
            entry["alternate"] = alternates
        if entry.get("loc"):
            entries.append(entry)
    return root.tag == "sitemapindex", entries


def _period(text: str) -> tuple[datetime, datetime] | None:
    """The first and last moments that a W3C date can mean: a year, a month, a day or a time."""
    padding, days = {4: ("-01-01", 366), 7: ("-01", 31), 10: ("", 1)}.get(len(text), ("", 0))
    try:
        first = datetime.fromisoformat(text + padding)
        first = first if first.tzinfo else first.replace(tzinfo=UTC)
        return first, first + timedelta(days=days, microseconds=-bool(days))
    except (ValueError, OverflowError):
        return None

"""Downloader middlewares that mark where, in a project's order, our engine does Scrapy's work."""

from __future__ import annotations

from typing import ClassVar, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured


class _Place:
    switch: ClassVar[str]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool(cls.switch):
            raise NotConfigured
        return cls()


class RetryPlace(_Place):
    """Scrapy's own middleware would import its whole HTTP client, for the names of its errors."""

    switch = "RETRY_ENABLED"


class JarPlace(_Place):
    """As at Scrapy's own middleware, the jar takes the place of a Cookie header from before it."""

    switch = "COOKIES_ENABLED"

    def process_request(self, request: Request, spider: object = None) -> None:
        if not request.meta.get("dont_merge_cookies"):
            request.headers.pop("Cookie", None)

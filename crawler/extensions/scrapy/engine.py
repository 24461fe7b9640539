"""What Scrapy's components find at `crawler.engine`."""

from __future__ import annotations

import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import scrapy
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.scraper import Scraper
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import build_from_crawler

if TYPE_CHECKING:
    from crawler.extensions.scrapy.bridge import Bridge


class Engine:
    def __init__(self, crawler: Crawler, bridge: Bridge) -> None:
        self.crawler, self.spider = crawler, crawler.spider
        self.settings, self.signals = crawler.settings, crawler.signals
        self.running, self.paused, self.start_time = True, False, time.time()
        self.close_reason: str | None = None
        self._bridge = bridge
        crawler.engine = self  # type: ignore[assignment]
        middleware = build_from_crawler(DownloaderMiddlewareManager, crawler)
        self.downloader = SimpleNamespace(middleware=middleware, slots={}, active=set())
        self.scraper = Scraper(crawler)

    def crawl(self, request: scrapy.Request) -> None:
        self._bridge.schedule(request)

    async def download_async(self, request: scrapy.Request) -> scrapy.http.Response:
        return await self._bridge.download(request)

    def download(self, request: scrapy.Request) -> Any:
        return deferred_from_coro(self.download_async(request))

    async def close_spider_async(self, *, reason: str = "cancelled") -> None:
        self.close_reason = self.close_reason or reason
        self._bridge.services.stop(self.close_reason)

    def close_spider(self, spider: scrapy.Spider, reason: str = "cancelled") -> Any:
        return deferred_from_coro(self.close_spider_async(reason=reason))

    async def stop_async(self) -> None:
        await self.close_spider_async(reason="shutdown")

    def stop(self) -> Any:
        return deferred_from_coro(self.stop_async())

    def needs_backout(self) -> bool:
        return False  # the queue is on disk

    def pause(self) -> None:
        self._bridge.requests.warn_once(
            "engine.pause() has no effect; Retry-After is obeyed as it is"
        )

    def unpause(self) -> None:
        pass

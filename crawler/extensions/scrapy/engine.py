"""What Scrapy's components find at `crawler.engine`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import scrapy
from scrapy.core.downloader import Downloader
from scrapy.core.scraper import Scraper
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

if TYPE_CHECKING:
    from crawler.extensions.scrapy.bridge import Bridge


class Engine:
    def __init__(self, crawler: Crawler, bridge: Bridge) -> None:
        self.crawler, self.spider = crawler, crawler.spider
        self.settings, self.signals = crawler.settings, crawler.signals
        self.running, self.start_time = True, time.time()
        self.close_reason: str | None = None
        self._bridge = bridge
        crawler.engine = self  # type: ignore[assignment]
        self.downloader = Downloader(crawler)  # for its middlewares and handlers
        self.scraper = Scraper(crawler)

    def crawl(self, request: scrapy.Request) -> None:
        self._bridge.schedule(request)

    async def download_async(self, request: scrapy.Request) -> scrapy.http.Response:
        return await self._bridge.exchanges.download(request)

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

    @property
    def paused(self) -> bool:
        return self._bridge.is_paused

    def pause(self) -> None:
        self._bridge.is_paused = True

    def unpause(self) -> None:
        self._bridge.is_paused = False
        self._bridge.services.wake()

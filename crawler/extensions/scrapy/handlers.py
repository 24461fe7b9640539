"""Sends a request as its project asks: in its download slot, and by the project's own handler."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import scrapy
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from crawler.config.models import DomainSettings
from crawler.engine.extension import Attempt
from crawler.extensions.scrapy import versions
from crawler.extensions.scrapy.exchanges import Exchange
from crawler.extensions.scrapy.handler_connection import HandlerConnection
from crawler.extensions.scrapy.settings import NO_SIZE_LIMIT
from crawler.fetch.transport.protocol import Connection, RawRequest, RawResponse, Send
from crawler.scheduler.outcomes import Outcome
from crawler.scheduler.proxies.identities import Identity


@dataclass(slots=True)
class _Slot:
    room: asyncio.Semaphore
    delay: float
    next_at: float = 0.0


class Handlers:
    def __init__(self, crawler: Crawler, downloader: Any) -> None:
        assert crawler.spider
        self._settings, self._spider = crawler.settings, crawler.spider
        self._handlers = downloader.handlers
        listed = self._settings.getdict("DOWNLOAD_HANDLERS")
        self._own = tuple(f"{scheme}:" for scheme in ("http", "https") if listed.get(scheme))
        retried = self._settings.getlist("RETRY_EXCEPTIONS") if self._own else ()
        self._retried = tuple(map(load_object, retried))
        self._max_size = self._settings.getint("DOWNLOAD_MAXSIZE")
        self._timeout = self._settings.getfloat("DOWNLOAD_TIMEOUT")
        self._slots: dict[str, _Slot] = {}
        self._sized: tuple[DomainSettings, int, DomainSettings] | None = None

    async def download(self, request: scrapy.Request) -> scrapy.http.Response:
        response: scrapy.http.Response = await versions.step(
            self._handlers, "download_request", self._spider, request
        )
        return response

    async def send(
        self, attempt: Attempt, exchange: Exchange | None, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        if exchange:
            exchange.leave(request.headers.get("Cookie"))
            self._adjust(request, exchange.request)
        # robots.txt goes the way of its pages.
        if request.url.startswith(self._own) and not request.takes_over:
            self._hand_to_handler(request, exchange)
        name = exchange.request.meta.get("download_slot") if exchange else None
        if name is None or not attempt.permit:
            return await send(request)
        async with self._turn(name):
            return await send(request)

    def _adjust(self, request: RawRequest, theirs: scrapy.Request) -> None:
        """Scrapy's defaults take the place of ours, but not of what the config says."""
        limits, meta = request.limits, theirs.meta
        for name, values in theirs.headers.items():
            if not values:
                request.headers.popall(name.decode(), None)
        if b"Accept" not in theirs.headers and "accept" not in map(str.lower, limits.headers):
            request.headers.popall("Accept", None)
        if "timeout" not in limits.model_fields_set and not meta.get("download_timeout"):
            request.timeout = self._timeout
        if "max_body" not in limits.model_fields_set or "download_maxsize" in meta:
            size = meta.get("download_maxsize", self._max_size) or NO_SIZE_LIMIT
            if not self._sized or self._sized[0] is not limits or self._sized[1] != size:
                self._sized = limits, size, limits.model_copy(update={"max_body": size})
            request.limits = self._sized[2]

    @contextlib.asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[None]:
        """A named slot's limits hold on top of the domain's."""
        if not (slot := self._slots.get(name)):
            own = self._settings.getdict("DOWNLOAD_SLOTS").get(name, {})
            most = own.get("concurrency", self._settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"))
            delay = own.get("delay", self._settings.getfloat("DOWNLOAD_DELAY"))
            slot = self._slots[name] = _Slot(asyncio.Semaphore(max(most, 1)), delay)
        async with slot.room:
            while (wait := slot.next_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            slot.next_at = time.monotonic() + slot.delay
            yield

    def _hand_to_handler(self, request: RawRequest, exchange: Exchange | None) -> None:
        exchange = exchange or Exchange(
            scrapy.Request(request.url, method=request.method, body=request.body)
        )
        connection = HandlerConnection(request, exchange, self.download, self._retried)

        async def via(*_: object) -> Connection:
            return connection

        # The proxy and the timeout are now the handler's business.
        request.via, request.identity, request.timeout = via, Identity("direct"), math.inf

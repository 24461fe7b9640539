"""Sends a request as its project asks: in its download slot, and by the project's own handler."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import scrapy
from multidict import CIMultiDict, CIMultiDictProxy
from scrapy.crawler import Crawler
from scrapy.exceptions import NotSupported
from scrapy.responsetypes import responsetypes
from scrapy.utils.misc import load_object

from crawler.config.models import DomainSettings
from crawler.config.units import format_size
from crawler.engine.extension import Attempt
from crawler.extensions.scrapy import versions
from crawler.extensions.scrapy.exchanges import Exchange
from crawler.extensions.scrapy.settings import NO_SIZE_LIMIT
from crawler.fetch.decoding import Decoder
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError, one_line
from crawler.scheduler import scope
from crawler.scheduler.outcomes import NOT_SENT, Kind, Outcome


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
        if request.url.startswith(self._own):  # robots.txt goes the way of its pages
            send = partial(self._by_handler, attempt, exchange)
        if exchange is None:
            return await send(request)
        self._adjust(request, exchange.request)
        if (name := exchange.request.meta.get("download_slot")) is None:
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

    async def _by_handler(
        self, attempt: Attempt, exchange: Exchange | None, request: RawRequest
    ) -> RawResponse | Outcome:
        private = scope.is_private(request.host)
        if private and request.public_only:
            return Outcome(Kind.PRIVATE, error="private", sent=False)
        assert attempt.acquire
        while wait := attempt.acquire():
            await asyncio.sleep(max(wait, 0.001))
        if wait is None:
            return NOT_SENT
        exchange = exchange or Exchange(
            scrapy.Request(request.url, method=request.method, body=request.body)
        )
        theirs, meta = exchange.request, exchange.request.meta
        headers, given = theirs.headers.copy(), dict(meta)
        for name, value in request.headers.items():
            if name == "Cookie" or (name not in headers and name != "Accept-Encoding"):
                theirs.headers[name] = value.encode(errors="surrogateescape")
        meta.setdefault("download_timeout", request.timeout)
        if proxy := request.identity.proxy:
            meta.setdefault("proxy", proxy.secret_url())
        try:
            response = await self.download(theirs)
            exchange.by_handler = response = _decoded(response, request.limits.max_body)
        except CrawlError:
            raise
        except Fault as fault:
            return Outcome(fault.kind, error=fault.words)
        except Exception as error:
            exchange.by_handler = error
            retried = map(load_object, self._settings.getlist("RETRY_EXCEPTIONS"))
            kind = Kind.TRANSIENT if isinstance(error, tuple(retried)) else Kind.TERMINAL
            words = f"handler: the download handler raised {one_line(error)}"
            return Outcome(kind, error=words, sent=not isinstance(error, NotSupported))
        finally:
            # A copy of the request must not take our cookies and our proxy along.
            theirs.headers = headers
            if "proxy" not in given:
                meta.pop("proxy", None)
        fields = CIMultiDict(
            (name.decode(errors="replace"), value.decode(errors="surrogateescape"))
            for name, values in response.headers.items()
            for value in values
        )
        return RawResponse(response.status, CIMultiDictProxy(fields), response.body, None, private)


def _decoded(response: scrapy.http.Response, limit: int) -> scrapy.http.Response:
    if not (codings := response.headers.getlist("Content-Encoding")):
        return response
    decoder, body = Decoder([one.decode("latin-1") for one in codings]), bytearray()
    for piece in decoder.feed(response.body):
        body += piece
        if len(body) > limit:
            raise Fault(Kind.TOO_LARGE, f"too_large: The body is larger than {format_size(limit)}")
    decoder.finish()
    del response.headers["Content-Encoding"]
    kind = responsetypes.from_args(response.headers, response.url, body=bytes(body))
    if type(response).__module__.startswith("scrapy."):
        kept: Any = {name: getattr(response, name) for name in scrapy.http.Response.attributes}
        return kind(**kept | {"body": bytes(body)})
    return response.replace(body=bytes(body))

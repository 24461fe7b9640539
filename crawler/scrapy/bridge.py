"""One of our spiders, which hands each step of a request to a Scrapy spider and its components."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import scrapy
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider, DropItem, IgnoreRequest
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure as TwistedFailure

from crawler.errors import CrawlError, Failure, Stop
from crawler.request import Request
from crawler.response import Response
from crawler.scrapy import internals
from crawler.scrapy.engine import Engine
from crawler.scrapy.items import as_data
from crawler.scrapy.requests import Requests, header_text
from crawler.scrapy.responses import after_redirects, exception_for, to_scrapy
from crawler.spider import Spider
from crawler.task import Hop

Result = scrapy.http.Response | scrapy.Request | Exception

_CLOSE_REASONS = {"finished": "finished", "interrupted": "shutdown"}
_NO_ANSWER = ("redirect_loop", "offsite", "robots", "private", "render")

# What `engine.crawl` is given during a callback, so that it is committed with that page.
_SCHEDULED: ContextVar[list[Request | None] | None] = ContextVar("scheduled", default=None)


@dataclass(slots=True)
class _Exchange:
    """Scrapy's request as its middlewares left it, and what they gave in place of sending it."""

    request: scrapy.Request
    result: Result | None
    began: float


class Bridge(Spider):
    def __init__(self, crawler: Crawler, settings: Mapping[str, Any]) -> None:
        """The crawler has its spider already. `settings` are that spider's, with our keys."""
        assert crawler.spider
        super().__init__(crawler.spider.name)
        self.crawler, self.spider, self.settings = crawler, crawler.spider, settings
        self.requests = Requests(self.spider)
        self._engine: Engine | None = None
        self._processed: set[scrapy.Request] = set()  # downloads that the middlewares have seen

    @property
    def engine(self) -> Engine:
        assert self._engine
        return self._engine

    async def on_start(self) -> None:
        engine = self._engine = Engine(self.crawler, self)
        try:
            await engine.scraper.open_spider_async()
        except CloseSpider as error:
            raise self._stop_for(error) from None
        self.crawler.stats.open_spider()
        for _, result in await self._signal_async(signals.spider_opened, dont_log=CloseSpider):
            if isinstance(result, CloseSpider):
                raise self._stop_for(result)
        await self.crawler.signals.send_catch_log_async(signals.engine_started)

    async def start(self) -> AsyncIterator[Any]:
        _honour_start_requests(self.spider)
        try:
            if (outputs := await self.engine.scraper.spidermw.process_start()) is not None:
                async for output in self._convert(outputs, None):
                    yield output
        except CloseSpider as error:
            raise self._stop_for(error) from None

    async def on_request(self, request: Request) -> Request | Response:
        exchange = _Exchange(self._restore(request, request._hops), None, time.monotonic())
        theirs, request._context = exchange.request, exchange
        if theirs not in self._processed:
            exchange.result = await self._process_request(theirs)
        if exchange.result is not None:
            return Response(request.url)  # `parse` finds the result in the exchange
        request.headers, request.body = header_text(theirs.headers), theirs.body
        request.proxy = theirs.meta.get("proxy") or None
        request.timeout = theirs.meta.get("download_timeout")
        vars(request).update(_uses_jar=self.requests.uses_cookies(theirs), _adds_referer=False)
        self._signal(signals.request_reached_downloader, request=theirs)
        return request

    def parse(self, response: Response) -> AsyncIterator[Any]:
        return self._scrape(response.request, *self._result_of(response))

    def failed(self, failure: Failure) -> AsyncIterator[Any]:
        may_resend = failure.reason != "unsafe"
        return self._scrape(failure.request, *self._result_of(failure), may_resend)

    def schedule(self, request: scrapy.Request) -> None:
        """`engine.crawl`."""
        if ours := self._accept(request):
            scheduled = _SCHEDULED.get()
            if scheduled is None or None in scheduled[-1:]:
                self._enqueue(ours)
            else:
                scheduled.append(ours)

    async def download(self, request: scrapy.Request) -> scrapy.http.Response:
        """`engine.download_async`."""
        result: Result | None = request
        while isinstance(result, scrapy.Request):
            request = result
            if (result := await self._process_request(request)) is None:
                ours = self.requests.to_ours(request, in_memory=True)
                self._processed.add(request)
                try:
                    last, result = self._result_of(await self.fetch(ours))
                except Failure as failure:
                    last, result = self._result_of(failure)
                finally:
                    self._processed.discard(request)
                    self.requests.forget(ours)
                request = last
            result = await self._process_result(request, result)
        assert isinstance(result, scrapy.http.Response)
        return result

    async def _on_idle(self) -> bool:
        expected = DontCloseSpider, CloseSpider
        results = self._signal(signals.spider_idle, dont_log=expected)
        errors = [one.value for _, one in results if isinstance(one, TwistedFailure)]
        for error in errors:
            if isinstance(error, CloseSpider):
                self.engine.close_reason = error.reason
        return any(isinstance(error, DontCloseSpider) for error in errors)

    async def _on_close(self, ending: str) -> None:
        if (engine := self._engine) is None:
            return
        reason = engine.close_reason or _CLOSE_REASONS.get(ending, "cancelled")
        await engine.scraper.close_spider_async()
        await self._signal_async(signals.spider_closed, reason=reason)
        self.crawler.stats.close_spider(reason=reason)
        engine.running = self.crawler.crawling = False
        await self.crawler.signals.send_catch_log_async(signals.engine_stopped)

    def _restore(self, ours: Request, hops: tuple[Hop, ...]) -> scrapy.Request:
        return after_redirects(self.requests.from_ours(ours), hops)

    def _result_of(self, end: Response | Failure) -> tuple[scrapy.Request, Result]:
        """Scrapy's request, and what its downloader would have given for it."""
        task, response = end._task, end if isinstance(end, Response) else end.response
        exchange = task.sent_as and task.sent_as._context
        request = exchange.request if exchange else self._restore(end.request, task.hops)
        if exchange and exchange.result is not None:
            return request, exchange.result
        if exchange:
            request.meta["download_latency"] = time.monotonic() - exchange.began
            self._signal(signals.request_left_downloader, request=request)
        if isinstance(end, Failure) and (response is None or end.reason in _NO_ANSWER):
            return request, exception_for(end)
        theirs = to_scrapy(response, request)
        self._signal(signals.response_downloaded, response=theirs, request=request)
        return request, theirs

    async def _process_request(self, request: scrapy.Request) -> Result | None:
        try:
            result: Result | None = await internals.process_request(
                self.engine.downloader.middleware, request
            )
        except CrawlError:
            raise
        except Exception as error:
            return error
        return result

    async def _process_result(
        self, request: scrapy.Request, result: Result
    ) -> scrapy.http.Response | scrapy.Request:
        done = await internals.process_result(self.engine.downloader.middleware, request, result)
        if isinstance(done, scrapy.http.Response):
            done.request = done.request or request
            self._signal(signals.response_received, response=done, request=done.request)
        return done

    async def _scrape(
        self, ours: Request, request: scrapy.Request, result: Result, may_resend: bool = True
    ) -> AsyncIterator[Any]:
        scraper, scheduled = self.engine.scraper, list[Any]()
        _SCHEDULED.set(scheduled)
        self.requests.forget(ours)
        done: Any = None
        try:
            try:
                done = await self._process_result(request, result)
            except Exception as error:
                done = TwistedFailure(error)  # type: ignore[no-untyped-call]
            outputs: Any
            if isinstance(done, scrapy.Request):
                is_repeat = (done.method, done.body) == (request.method, request.body)
                outputs = [done] if may_resend or not is_repeat else []
            elif isinstance(done, TwistedFailure):
                outputs = await scraper.call_spider_async(done, request)
            else:
                outputs = await scraper.spidermw.scrape_response_async(
                    scraper.call_spider_async, done, request
                )
            async for output in self._convert(outputs, done):
                yield output
        except CloseSpider as error:
            for output in scheduled:
                yield output
            raise self._stop_for(error) from None
        except Exception as error:
            is_unhandled = isinstance(done, TwistedFailure) and error is done.value
            if not is_unhandled:
                scraper.handle_spider_error(TwistedFailure(), request, done)  # type: ignore[no-untyped-call]
            # A failure of ours has its letter already, and an ignored request needs none.
            if not (is_unhandled and (isinstance(error, IgnoreRequest) or _is_ours(error, result))):
                raise
        finally:
            scheduled.append(None)  # from here on, tasks that it left running queue for themselves
        for output in scheduled:
            yield output

    async def _convert(self, outputs: Any, response: Any) -> AsyncIterator[Any]:
        async for output in as_async_generator(outputs):
            if isinstance(output, scrapy.Request):
                yield self._accept(output)
            elif output is not None:
                yield await self._process_item(output, response)

    def _accept(self, request: scrapy.Request) -> Request | None:
        """Our request, unless a handler of `request_scheduled` ignores it, as for another site."""
        results = self._signal(signals.request_scheduled, request=request, dont_log=IgnoreRequest)
        for _, result in results:
            if isinstance(result, TwistedFailure) and isinstance(result.value, IgnoreRequest):
                return None
        return self.requests.to_ours(request)

    async def _process_item(self, item: Any, response: Any) -> dict[str, Any] | None:
        try:
            item = await self.engine.scraper.itemproc.process_item_async(item)
        except DropItem as error:
            await self._signal_async(
                signals.item_dropped, item=item, response=response, exception=error
            )
            return None
        except Exception:
            failure = TwistedFailure()  # type: ignore[no-untyped-call]
            await self._signal_async(
                signals.item_error, item=item, response=response, failure=failure
            )
            raise
        await self._signal_async(signals.item_scraped, item=item, response=response)
        return None if item is None else as_data(item)

    def _stop_for(self, error: CloseSpider) -> Stop:
        self.engine.close_reason = self.engine.close_reason or error.reason or "cancelled"
        return Stop(self.engine.close_reason)

    def _signal(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        return self.crawler.signals.send_catch_log(signal, spider=self.spider, **arguments)

    async def _signal_async(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        return await self.crawler.signals.send_catch_log_async(
            signal, spider=self.spider, **arguments
        )


def _is_ours(error: Exception, result: Result) -> bool:
    return error is result and type(error).__module__ == "scrapy.exceptions"


def _honour_start_requests(spider: scrapy.Spider) -> None:
    """Scrapy itself no longer calls it, but many spiders still have only that."""
    for kind in type(spider).__mro__:
        if "start" in vars(kind):
            return
        if "start_requests" in vars(kind):
            spider.start = lambda: as_async_generator(spider.start_requests() or ())  # type: ignore
            return

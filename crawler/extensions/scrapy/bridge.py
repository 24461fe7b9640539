"""One of our spiders, which hands each step of a request to a Scrapy spider and its components."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import scrapy
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import (
    CloseSpider,
    DontCloseSpider,
    DownloadFailedError,
    DropItem,
    IgnoreRequest,
)
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure as TwistedFailure

from crawler.engine.extension import Services
from crawler.extensions.scrapy import internals, playwright_pages
from crawler.extensions.scrapy.engine import Engine
from crawler.extensions.scrapy.items import Scraped, as_data
from crawler.extensions.scrapy.proxies import proxy_url
from crawler.extensions.scrapy.requests import Requests, duplicate_key, header_text, ticket_of
from crawler.extensions.scrapy.responses import after_redirects, exception_for, to_scrapy
from crawler.model import urls
from crawler.model.errors import CrawlError, Failure, Retry, Stop, one_line
from crawler.model.keys import request_key
from crawler.model.task import Task
from crawler.spider.base import Spider
from crawler.spider.items import InvalidItem
from crawler.spider.request import Request, from_spec, link
from crawler.spider.response import Response

Result = scrapy.http.Response | scrapy.Request | Exception

_CLOSE_REASONS = {"finished": "finished", "interrupted": "shutdown"}
_NO_ANSWER = ("redirect_loop", "offsite", "robots", "private", "render", "diverted")
# A request that must not be repeated ends for one of these only if no site has acted on it.
_NOT_ACTED_ON = ("exhausted", "host_down")
_NOT_RESENT = "a middleware asked to send it again; if that is safe, set safe_posts"

# What `engine.crawl` is given during a callback, so that it is committed with that page.
_SCHEDULED: ContextVar[list[scrapy.Request | None] | None] = ContextVar("scheduled", default=None)


@dataclass(slots=True)
class _Exchange:
    """Scrapy's request as its middlewares left it, and what they gave in place of sending it."""

    request: scrapy.Request
    result: Result | None
    began: float
    is_refused: bool = False  # the middlewares have had its answer, and may not send it again


class Bridge(Spider):
    services: Services  # the extension sets it

    def __init__(self, crawler: Crawler, settings: Mapping[str, Any]) -> None:
        """The crawler has its spider already. `settings` are that spider's, with our keys."""
        assert crawler.spider
        super().__init__(crawler.spider.name)
        self.crawler, self.spider, self.settings = crawler, crawler.spider, settings
        self.requests = Requests(self.spider)
        self.pipelines = [self._process_item]
        self.exchanges = WeakKeyDictionary[Task, _Exchange]()  # once the middlewares have had one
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
                async for output in self._convert(outputs, None, None):
                    yield output
        except CloseSpider as error:
            raise self._stop_for(error) from None

    async def on_request(self, request: Request) -> Request | Response:
        exchange = self._begin_exchange(request, self.services.task_of())
        theirs = exchange.request
        if theirs not in self._processed:
            exchange.result = await self._process_request(theirs)
        if exchange.result is None and theirs.meta.get("playwright") and not request.render:
            # A middleware asked for it, and only a queued request can be rendered.
            exchange.result = theirs.replace(dont_filter=True)
        if exchange.result is not None:
            return Response(request.url)  # `parse` finds the result in the exchange
        request.headers, request.body = header_text(theirs.headers), theirs.body
        request.proxy = proxy_url(theirs)
        request.cookies = self.requests.cookies(theirs)
        request.timeout = theirs.meta.get("download_timeout")
        self._signal(signals.request_reached_downloader, request=theirs)
        return request

    def parse(self, response: Response) -> AsyncIterator[Any]:
        return self._scrape(response)

    def failed(self, failure: Failure) -> AsyncIterator[Any]:
        return self._scrape(failure)

    async def run_page_methods(self, page: Any) -> None:
        task = self.services.task_of()
        # A document from the cache has gone past `on_request`.
        exchange = self.exchanges.get(task) or self._begin_exchange(
            from_spec(task.spec, self), task
        )
        await playwright_pages.run_page_methods(exchange.request, page)

    def schedule(self, request: scrapy.Request) -> None:
        """`engine.crawl`."""
        scheduled = _SCHEDULED.get()
        if scheduled is not None and None not in scheduled[-1:]:
            scheduled.append(request)
        elif ours := self._accept(request):
            self.services.enqueue(ours)

    async def download(self, request: scrapy.Request) -> scrapy.http.Response:
        """`engine.download_async`."""
        while True:
            end: Response | Failure | None = None
            if (result := await self._process_request(request)) is None:
                ours = self.requests.to_ours(request, in_memory=True)
                self._processed.add(first := request)
                try:
                    request, result = self._result_of(end := await self.fetch(ours))
                except Failure as failure:
                    request, result = self._result_of(end := failure)
                finally:
                    self._processed.discard(first)
                    self.requests.finish(ours)
            done = await self._process_result(request, result)
            if isinstance(done, scrapy.http.Response):
                return done
            if end and self._repeats_unsafely(done, request, end):
                raise DownloadFailedError(f"It may have been acted on, and {_NOT_RESENT}")
            request = done

    async def idle(self) -> bool:
        """True if a handler keeps the spider open."""
        expected = DontCloseSpider, CloseSpider
        results = self._signal(signals.spider_idle, dont_log=expected)
        errors = [one.value for _, one in results if isinstance(one, TwistedFailure)]
        for error in errors:
            if isinstance(error, CloseSpider):
                self.engine.close_reason = error.reason
        return any(isinstance(error, DontCloseSpider) for error in errors)

    async def close(self, ending: str) -> None:
        if (engine := self._engine) is None:
            return
        reason = engine.close_reason or _CLOSE_REASONS.get(ending, "cancelled")
        await engine.scraper.close_spider_async()
        await self._signal_async(signals.spider_closed, reason=reason)
        self.crawler.stats.close_spider(reason=reason)
        engine.running = self.crawler.crawling = False
        await self.crawler.signals.send_catch_log_async(signals.engine_stopped)

    def _begin_exchange(self, ours: Request, task: Task) -> _Exchange:
        self.exchanges.pop(task, None)  # if this fails, an earlier hop's must not stand for it
        exchange = self.exchanges[task] = _Exchange(
            self._restore(ours, task), None, time.monotonic()
        )
        return exchange

    def _repeats_unsafely(
        self, new: scrapy.Request, old: scrapy.Request, end: Response | Failure
    ) -> bool:
        """Whether a middleware's request is one that the site may have acted on already."""
        exchange = self.exchanges.get(task := self.services.task_of(end))
        if task.repeatable or end.status == 429 or (exchange and exchange.result is not None):
            return False
        if isinstance(end, Failure) and end.reason in _NOT_ACTED_ON:
            return False
        return (new.method, new.body) == (old.method, old.body)

    def _restore(self, ours: Request, task: Task) -> scrapy.Request:
        if not task.hops:
            return self.requests.from_ours(ours)
        request = after_redirects(self.requests.from_ours(from_spec(task.spec, self)), task.hops)
        request.headers.pop("Referer", None)
        if referers := self.crawler.get_spider_middleware(RefererMiddleware):
            source = scrapy.http.Response(request.meta["redirect_urls"][-1])
            referers.get_processed_request(request, source)
        return request

    def _result_of(self, end: Response | Failure) -> tuple[scrapy.Request, Result]:
        """Scrapy's request, and what its downloader would have given for it."""
        task, response = (
            self.services.task_of(end),
            end if isinstance(end, Response) else end.response,
        )
        exchange = self.exchanges.get(task)
        request = exchange.request if exchange else self._restore(end.request, task)
        if exchange and exchange.result is not None:
            return request, exchange.result
        # Their own retry middlewares read this, and so add no round of tries to ours.
        if (retries := len(task.attempts) - isinstance(end, Failure)) > 0:
            request.meta["retry_times"] = request.meta.get("retry_times", 0) + retries
        if exchange:
            request.meta["download_latency"] = time.monotonic() - exchange.began
            self._signal(signals.request_left_downloader, request=request)
        if response is None and task.attempts and (status := task.attempts[-1].status or 0) >= 400:
            # It was given up later, as after a probe, when the answer's body was gone.
            response = Response(task.url, status=status, request=end.request)
        if isinstance(end, Failure) and (
            response is None or end.reason in _NO_ANSWER or task.met_challenge
        ):
            return request, exception_for(end)
        theirs = to_scrapy(response, request)
        if request.meta.get("playwright"):
            playwright_pages.mark_rendered(theirs, request)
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

    async def _through_middlewares(
        self, end: Response | Failure
    ) -> tuple[scrapy.Request, Any, Any]:
        """Scrapy's request, what came of sending it, and what the middlewares made of that."""
        exchange = self.exchanges.get(self.services.task_of(end))
        if exchange and exchange.is_refused:
            assert isinstance(end, Failure)
            error = DownloadFailedError(end.explanation)
            return exchange.request, error, TwistedFailure(error)  # type: ignore[no-untyped-call]
        request, result = self._result_of(end)
        try:
            done = await self._process_result(request, result)
        except Exception as error:
            return request, result, TwistedFailure(error)  # type: ignore[no-untyped-call]
        if not (isinstance(done, scrapy.Request) and self._repeats_unsafely(done, request, end)):
            return request, result, done
        if exchange and isinstance(end, Response):
            exchange.is_refused = True
            raise Retry(_NOT_RESENT)  # which the engine turns into an `unsafe` dead letter
        # It has its letter. The spider hears of it as if the middleware had given up.
        if isinstance(result, Exception):
            return request, result, TwistedFailure(result)  # type: ignore[no-untyped-call]
        return request, result, result

    async def _scrape(self, end: Response | Failure) -> AsyncIterator[Any]:
        scraper, scheduled, held = self.engine.scraper, list[Any](), list[Request]()
        _SCHEDULED.set(scheduled)
        request, result, done = await self._through_middlewares(end)
        self.requests.finish(end.request)
        stop, known = None, list[Request]()
        try:
            outputs: Any
            if isinstance(done, scrapy.Request):
                outputs = [done]
            elif isinstance(done, TwistedFailure):
                outputs = await scraper.call_spider_async(done, request)
            else:
                outputs = await scraper.spidermw.scrape_response_async(
                    partial(self._call_spider, known), done, request
                )
            async for output in self._convert(outputs, done, held):
                yield output
        except CloseSpider as error:
            stop = self._stop_for(error)
        except Exception as error:
            is_unhandled = isinstance(done, TwistedFailure) and error is done.value
            if not is_unhandled:
                scraper.handle_spider_error(TwistedFailure(), request, done)  # type: ignore[no-untyped-call]
            # A failure of ours has its letter already, and an ignored request needs none.
            if not (is_unhandled and (isinstance(error, IgnoreRequest) or _is_ours(error, result))):
                for ours in held:
                    self.requests.discard(ours)
                raise
        finally:
            scheduled.append(None)  # from here on, tasks that it left running queue for themselves
        for ours in known:
            yield ours
        if len(scheduled) > 1:
            async for output in self._convert(scheduled, done, None):
                yield output
        if stop:
            raise stop

    async def _convert(
        self, outputs: Any, response: Any, held: list[Request] | None
    ) -> AsyncIterator[Any]:
        """Our form of each output. Requests that are held in memory are added to `held`."""
        is_async = isinstance(outputs, AsyncIterator)
        async for output in outputs if is_async else as_async_generator(outputs):
            if not isinstance(output, scrapy.Request):
                yield None if output is None else Scraped(output, response)
            elif ours := self._accept(output):
                if ours.errback and ticket_of(ours):
                    if (key := duplicate_key(ours)) and await self.services.has_seen(key):
                        self.requests.discard(ours)
                    elif held is not None:
                        held.append(ours)
                yield ours

    def _accept(self, request: scrapy.Request) -> Request | None:
        """Our request, unless a handler of `request_scheduled` ignores it, as for another site."""
        results = self._signal(signals.request_scheduled, request=request, dont_log=IgnoreRequest)
        for _, result in results:
            if isinstance(result, TwistedFailure) and isinstance(result.value, IgnoreRequest):
                return None
        return self._as_known(request) or self.requests.to_ours(request)

    def _as_known(self, request: scrapy.Request) -> Request | None:
        """Most links are duplicates. The job only counts those, so they need no whole copy."""
        is_plain = request.method == "GET" and not (request.dont_filter or request.body)
        url = is_plain and request.meta.get("cookiejar") is None and urls.clean(request.url)
        if not (url and self.services.is_recent(request_key(url, "GET", b"", None))):
            return None
        known = link(url, None)
        known.session = ""
        return known

    async def _call_spider(self, known: list[Request], result: Any, request: scrapy.Request) -> Any:
        """Duplicates go straight to `known`, unless the project's own code would see them."""
        outputs = await self.engine.scraper.call_spider_async(result, request)

        async def without_known() -> AsyncIterator[Any]:
            async for output in as_async_generator(outputs):
                if isinstance(output, scrapy.Request) and (ours := self._as_known(output)):
                    known.append(ours)
                else:
                    yield output

        return outputs if internals.project_sees_links(self.crawler) else without_known()

    async def _process_item(self, scraped: Scraped) -> dict[str, Any] | None:
        item, response = scraped.item, scraped.response
        try:
            item = await self.engine.scraper.itemproc.process_item_async(item)
        except DropItem as error:
            await self._signal_async(
                signals.item_dropped, item=item, response=response, exception=error
            )
            return None
        except CrawlError:
            raise
        except Exception as error:
            failure = TwistedFailure()  # type: ignore[no-untyped-call]
            await self._signal_async(
                signals.item_error, item=item, response=response, failure=failure
            )
            # As in Scrapy it costs this item alone, whose letter shows how far it had come.
            with contextlib.suppress(Exception):
                scraped.update(as_data(item))
            raise InvalidItem(f"a pipeline raised {one_line(error)}") from None
        await self._signal_async(signals.item_scraped, item=item, response=response)
        try:
            return None if item is None else as_data(item)
        except Exception as error:
            raise InvalidItem(f"it cannot be exported: {one_line(error)}") from None

    def _stop_for(self, error: CloseSpider) -> Stop:
        self.engine.close_reason = self.engine.close_reason or error.reason or "cancelled"
        return Stop(self.engine.close_reason)

    def _signal(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        if not internals.has_listener(self.crawler, signal):
            return []
        return self.crawler.signals.send_catch_log(signal, spider=self.spider, **arguments)

    async def _signal_async(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        if not internals.has_listener(self.crawler, signal):
            return []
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

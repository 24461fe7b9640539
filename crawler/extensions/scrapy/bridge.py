"""One of our spiders, which hands each step of a request to a Scrapy spider and its components."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import scrapy
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider, DropItem, IgnoreRequest
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure as TwistedFailure

from crawler.engine.extension import Services
from crawler.extensions.scrapy import internals, playwright_pages, start_errors, versions
from crawler.extensions.scrapy.duplicates import Duplicates
from crawler.extensions.scrapy.engine import Engine
from crawler.extensions.scrapy.exchanges import Exchange, Exchanges
from crawler.extensions.scrapy.handlers import Handlers
from crawler.extensions.scrapy.items import Scraped, as_data
from crawler.extensions.scrapy.media import FILE, Media
from crawler.extensions.scrapy.middlewares import Middlewares
from crawler.extensions.scrapy.originals import Originals
from crawler.extensions.scrapy.proxies import proxy_url
from crawler.extensions.scrapy.read_ahead import read_ahead
from crawler.extensions.scrapy.requests import Requests, duplicate_key, header_text, ticket_of
from crawler.model import urls
from crawler.model.errors import CrawlError, CutShort, Failure, Retry, Stop, one_line
from crawler.model.keys import request_key
from crawler.model.task import Task
from crawler.spider.base import Spider
from crawler.spider.items import InvalidItem
from crawler.spider.request import Request, link
from crawler.spider.response import Response
from crawler.store.facts import unfinished

_WATCH_INTERVAL = 0.05

# What `engine.crawl` is given during a callback, so that it is committed with that page.
_SCHEDULED: ContextVar[list[scrapy.Request | None] | None] = ContextVar("scheduled", default=None)


class Bridge(Spider):
    services: Services  # the extension sets it
    # These come with the engine.
    exchanges: Exchanges
    handlers: Handlers
    media: Media
    originals: Originals
    _duplicates: Duplicates

    def __init__(self, crawler: Crawler, settings: Mapping[str, Any]) -> None:
        """The crawler has its spider already. `settings` are that spider's, with our keys."""
        assert crawler.spider
        super().__init__(crawler.spider.name)
        self.crawler, self.spider, self.settings = crawler, crawler.spider, settings
        self.stats: Any = crawler.stats
        self.requests = Requests(self.spider)
        self.pipelines = [self._process_item]
        self.final_keys = WeakKeyDictionary[Task, str]()  # fingerprints that redirects ended at
        self.is_paused = False
        self._early_outputs = WeakKeyDictionary[Task, AsyncIterator[Any]]()
        self._engine: Engine | None = None
        self._usual_reason = "finished"  # to close for, once the queue is empty

    @property
    def engine(self) -> Engine:
        assert self._engine
        return self._engine

    async def on_start(self) -> None:
        crawler, spider = self.crawler, self.spider
        engine = self._engine = Engine(crawler, self)
        self.exchanges = Exchanges(self, Middlewares(engine.downloader.middleware, spider))
        self.handlers, self.originals = Handlers(crawler, engine.downloader), Originals(crawler)
        self.media, self._duplicates = Media(self), Duplicates(crawler)
        self._read_ahead = max(crawler.settings.getint("CONCURRENT_ITEMS"), 1)
        try:
            await versions.result_of(self._duplicates.filter.open())
            await versions.step(engine.scraper, "open_spider", spider)
        except CloseSpider as error:
            raise self._stop_for(error) from None
        self.stats.open_spider(*versions.with_spider(spider))
        for _, result in await self._signal_async(signals.spider_opened, dont_log=CloseSpider):
            if isinstance(raised := getattr(result, "value", result), CloseSpider):
                raise self._stop_for(raised)
        await versions.send_async(crawler.signals, signals.engine_started)

    async def start(self) -> AsyncIterator[Any]:
        _honour_start_requests(self.spider)
        self.originals.begin()
        middlewares = self.engine.scraper.spidermw
        watching, has_output = asyncio.create_task(self._say_when_empty()), False
        start_errors.forget(self.services)
        try:
            outputs = await middlewares.process_start(*versions.with_spider(self.spider))
            if outputs is not None:
                async for output in self._convert(outputs, None):
                    has_output = True
                    yield output
        except CloseSpider as error:
            raise self._stop_for(error) from None
        except Exception as error:
            if isinstance(error, CrawlError | Stop) or not has_output:
                raise
            start_errors.note(self.services, error)
            self._usual_reason = versions.report_start_error(self.crawler, error)
        finally:
            watching.cancel()

    async def on_request(self, request: Request) -> Request | Response:
        exchange = await self.exchanges.begin(self.services.task_of(), request)
        if not exchange.is_sent:
            return Response(request.url)  # `parse` finds the result in the exchange
        theirs = exchange.request
        request.headers, request.body = header_text(theirs.headers), theirs.body
        if (theirs.url, theirs.method) != exchange.target:  # the engine says what it cannot do
            request.url, request.method = theirs.url, theirs.method
        request.proxy = proxy_url(theirs)
        request.timeout = theirs.meta.get("download_timeout") or None
        return request

    def parse(self, response: Response) -> AsyncIterator[Any]:
        early = self._early_outputs.pop(self.services.task_of(response), None)
        return early or self._scrape(response)

    def failed(self, failure: Failure) -> AsyncIterator[Any]:
        return self._scrape(failure)

    async def run_page_methods(self, page: Any) -> None:
        exchange = await self.exchanges.restored(task := self.services.task_of())
        await playwright_pages.run_page_methods(exchange.request, page)
        if exchange.request.meta.get("playwright_include_page") and not task.is_transient:
            await self._call_while_open(task, exchange, page)

    def schedule(self, request: scrapy.Request) -> None:
        """`engine.crawl`."""
        scheduled = _SCHEDULED.get()
        if scheduled is not None and None not in scheduled[-1:]:
            scheduled.append(request)
        elif ours := self._accept(request):
            self.services.enqueue(ours)

    async def idle(self) -> bool:
        """True if a handler keeps the spider open."""
        expected = DontCloseSpider, CloseSpider
        results = self.signal(signals.spider_idle, dont_log=expected)
        errors = [one.value for _, one in results if isinstance(one, TwistedFailure)]
        for error in errors:
            if isinstance(error, CloseSpider):
                self.engine.close_reason = error.reason
        return any(isinstance(error, DontCloseSpider) for error in errors)

    async def close(self, ending: str) -> None:
        if (engine := self._engine) is None:
            return
        reasons = {"finished": self._usual_reason, "interrupted": "shutdown"}
        reason = engine.close_reason or reasons.get(ending, "cancelled")
        engine.downloader.close()
        await versions.close_scraper(engine.scraper)
        await versions.result_of(self._duplicates.filter.close(reason))
        await self._signal_async(signals.spider_closed, reason=reason)
        self.stats.close_spider(*versions.with_spider(self.spider), reason=reason)
        engine.running = self.crawler.crawling = False
        await versions.send_async(self.crawler.signals, signals.engine_stopped)

    def count_queued(self, amount: int) -> None:
        self.stats.inc_value("scheduler/enqueued", amount)
        self.stats.inc_value("scheduler/enqueued/memory", amount)

    def signal(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        if not internals.has_listener(self.crawler, signal):
            return []
        return self.crawler.signals.send_catch_log(signal, spider=self.spider, **arguments)

    async def _say_when_empty(self) -> None:
        """A lazy `start()` waits for this signal, and nothing else would end its wait."""
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            if internals.has_listener(self.crawler, signals.scheduler_empty):
                await self.services.committed()
                if not unfinished(await self.services.store.counts()):
                    self.crawler.signals.send_catch_log(signals.scheduler_empty)

    async def _call_while_open(self, task: Task, exchange: Exchange, page: Any) -> None:
        """The callback runs now. Its output waits until the engine has accepted the page."""
        assert exchange.document
        exchange.request.meta["playwright_page"] = playwright_pages.LentPage(page, task)
        outputs: list[Any] = []
        ending: Exception | None = None
        try:
            async for output in self._scrape(
                await playwright_pages.as_shown(exchange.document, page)
            ):
                outputs.append(output)
        except (CutShort, Stop) as error:
            ending = error

        async def again() -> AsyncIterator[Any]:
            self.originals.begin()
            for output in outputs:
                yield output
            if ending:
                raise ending

        self._early_outputs[task] = again()

    async def _scrape(self, end: Response | Failure) -> AsyncIterator[Any]:
        scheduled, known = list[Any](), list[Request]()
        _SCHEDULED.set(scheduled)
        self.originals.begin()
        exchange = await self.exchanges.end(end)
        self.requests.finish(end.request)
        result: Any = exchange.result
        done = TwistedFailure(result) if isinstance(result, Exception) else result  # type: ignore[no-untyped-call]
        ending: Exception | None = None
        has_output = False
        try:
            if isinstance(done, scrapy.Request):
                yield await self._replacement(exchange, done)
            elif FILE in exchange.request.meta:
                await self.media.save(exchange.request, result)
            elif not (isinstance(end, Response) and await self._ends_at_duplicate(end, exchange)):
                outputs = await self._outputs(done, exchange.request, known)
                async for output in self._convert(read_ahead(outputs, self._read_ahead), done):
                    has_output = True
                    yield output
        except (CrawlError, Retry, Stop):
            raise
        except Exception as error:
            # Scrapy takes it from a spider, and not from a downloader middleware.
            if isinstance(error, CloseSpider) and error is not result:
                ending = self._stop_for(error)
            elif error is not result:
                self.engine.scraper.handle_spider_error(TwistedFailure(), exchange.request, done)  # type: ignore[no-untyped-call]
            # A failure of ours has its letter already, and an ignored request needs none.
            is_settled = isinstance(error, IgnoreRequest) or isinstance(end, Failure)
            if not ending and (error is not result or not is_settled):
                if not (has_output or known or scheduled):
                    raise
                ending = CutShort()
                ending.__cause__ = error
        finally:
            scheduled.append(None)  # from here on, tasks that it left running queue for themselves
        for ours in known:
            yield ours
        if len(scheduled) > 1:
            async for output in self._convert(as_async_generator(scheduled), done):
                yield output
        if ending:
            raise ending

    async def _outputs(self, done: Any, request: scrapy.Request, known: list[Request]) -> Any:
        scraper = self.engine.scraper
        if isinstance(done, TwistedFailure):
            return await scraper.call_spider_async(done, request)
        call = versions.callback(partial(self._call_spider, known))
        return await versions.step(
            scraper.spidermw, "scrape_response", self.spider, call, done, request
        )

    async def _replacement(self, exchange: Exchange, request: scrapy.Request) -> Request | None:
        """One that is filtered recovers nothing."""
        if (ours := self._accept(request)) is None or await self._is_duplicate(ours):
            exchange.is_recovered = False
            return None
        ours.delay = exchange.wait
        return ours

    async def _ends_at_duplicate(self, response: Response, exchange: Exchange) -> bool:
        """The engine tells that only for the requests that have its own keys."""
        task, request = self.services.task_of(response), exchange.request
        if self._duplicates.is_usual or task.url == task.spec.url or task.keep_items:
            return False
        if task.spec.method not in ("GET", "HEAD") or not exchange.is_sent:
            return False
        if key := self._duplicates.key(request):
            self.final_keys[task] = key
            return await self.services.has_seen(key)
        return self._duplicates.is_filtered(request)

    async def _convert(self, outputs: AsyncIterator[Any], response: Any) -> AsyncIterator[Any]:
        async for output in outputs:
            if not isinstance(output, scrapy.Request):
                yield None if output is None else Scraped(output, response)
            elif ours := self._accept(output):
                if ours.errback and ticket_of(ours):
                    await self._is_duplicate(ours)
                yield ours

    async def _is_duplicate(self, ours: Request) -> bool:
        """If so, the memory that it holds is let go."""
        key = getattr(ours, "key", None) or duplicate_key(ours)
        if not (key and await self.services.has_seen(key)):
            return False
        if ours.errback:
            self.requests.discard(ours)
        return True

    def _accept(self, request: scrapy.Request) -> Request | None:
        """Our request, unless the project's filter drops it, or a handler such as Offsite."""
        results = self.signal(signals.request_scheduled, request=request, dont_log=IgnoreRequest)
        for _, result in results:
            if isinstance(result, TwistedFailure) and isinstance(result.value, IgnoreRequest):
                return None
        if self._duplicates.is_usual:
            return self._as_known(request) or self.requests.to_ours(request)
        if self._duplicates.is_filtered(request):
            self.signal(signals.request_dropped, request=request)
            return None
        return self.requests.to_ours(request, key=self._duplicates.key(request) or "")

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

        is_watched = not self._duplicates.is_usual or internals.project_sees_links(self.crawler)
        return outputs if is_watched else without_known()

    async def _process_item(self, scraped: Scraped) -> dict[str, Any] | None:
        item, response = scraped.item, scraped.response
        try:
            pipelines = self.engine.scraper.itemproc
            item = await versions.step(pipelines, "process_item", self.spider, item)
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
        if item is None:
            return None
        try:
            data = as_data(item)
            self.originals.note(item, data)
        except Exception as error:
            raise InvalidItem(f"it cannot be exported: {one_line(error)}") from None
        return data

    def _stop_for(self, error: CloseSpider) -> Stop:
        self.engine.close_reason = self.engine.close_reason or error.reason or "cancelled"
        return Stop(self.engine.close_reason)

    async def _signal_async(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        if not internals.has_listener(self.crawler, signal):
            return []
        results: list[tuple[Any, Any]] = await versions.send_async(
            self.crawler.signals, signal, spider=self.spider, **arguments
        )
        return results


def _honour_start_requests(spider: Any) -> None:
    """Scrapy stopped calling it in 2.16, and a spider that has only that would do nothing."""
    has_nothing_else = type(spider).start is scrapy.Spider.start and not spider.start_urls
    if versions.VERSION >= (2, 16) and has_nothing_else and hasattr(spider, "start_requests"):
        spider.start = lambda: as_async_generator(spider.start_requests() or ())

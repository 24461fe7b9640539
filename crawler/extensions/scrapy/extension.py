"""What a Scrapy spider needs of the engine, beyond the hooks that any spider has."""

from __future__ import annotations

import logging

import scrapy
from scrapy.signals import feed_exporter_closed

from crawler.engine.extension import Attempt, Ending, Extension, Output, RunOptions, Services
from crawler.extensions.scrapy import reactor, start_errors, versions
from crawler.extensions.scrapy.bridge import Bridge
from crawler.extensions.scrapy.feeds import Feed
from crawler.extensions.scrapy.proxies import proxy_url
from crawler.extensions.scrapy.settings import SAFE_POSTS
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError, one_line
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, REPLACED, Dead, Decision, Deliver, Outcome, Skip
from crawler.spider.request import from_spec
from crawler.store.batch import Entry
from crawler.store.protocol import Store

_UNSAFE_POSTS = "scrapy:unsafe_posts"

log = logging.getLogger("crawler")


class Scrapy(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        assert isinstance(options.spider, Bridge)
        self._bridge = options.spider
        self._has_reactor = False

    async def open(self, store: Store) -> None:
        await start_errors.allow_another_try(store, self.options)

    def start(self, services: Services) -> None:
        super().start(services)
        self._bridge.services = services
        reactor.start()
        self._has_reactor = True

    def is_behind(self) -> bool:
        return self._bridge.is_paused

    async def on_idle(self) -> bool:
        return bool(await self.services.call("spider_idle", self._bridge.idle))

    async def finish(self, ending: Ending) -> None:
        await self.services.call("spider_closed", lambda: self._bridge.close(ending))

    async def close(self) -> None:
        if self._has_reactor:
            self._has_reactor = False
            await reactor.stop()

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if any(isinstance(output, Feed) for output in self.options.outputs):
            async with reactor.running():
                await versions.send_async(self._bridge.crawler.signals, feed_exporter_closed)
        if (await store.counts(names=[_UNSAFE_POSTS])).get(_UNSAFE_POSTS):
            text = "POSTs that failed were not sent again. If they only read, add -s %s=True"
            log.warning(text, SAFE_POSTS)
        return await start_errors.verdict(store) or error

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        if exchange := self._bridge.exchanges.of(task):
            theirs, requests = exchange.request, self._bridge.requests
            outgoing.referer = None  # Scrapy's own middleware has decided on that
            outgoing.proxy = outgoing.proxy or proxy_url(theirs)
            outgoing.uses_jar = requests.uses_cookies(theirs)
            outgoing.set_cookies = requests.cookies(theirs)

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        exchange = self._bridge.exchanges.of(attempt.task)
        return await self._bridge.handlers.send(attempt, exchange, request, send)

    async def review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        return await self._bridge.exchanges.review(attempt, outcome)

    async def transform(self, attempt: Attempt) -> Decision | None:
        if attempt.task.spec.acts:
            (await self._bridge.exchanges.restored(attempt.task)).document = attempt.response
        return DELIVER

    def after_errback(self, task: Task, failure: Dead | Skip) -> Deliver | Dead | Skip:
        exchange = self._bridge.exchanges.of(task)
        if not (exchange and exchange.is_recovered):
            result = exchange and exchange.result
            if failure is not REPLACED or isinstance(result, scrapy.Request | None):
                return failure
            if isinstance(result, Exception):
                return Dead("callback_error", f"A middleware raised {one_line(result)}")
            return Dead("terminal", "A middleware took its answer, and gave no page for it")
        # A site may have acted on an unsafe one, whatever the spider was told.
        if failure.reason == "unsafe" or (isinstance(failure, Skip) and failure is not REPLACED):
            return failure
        return REPLACED if isinstance(exchange.result, scrapy.Request) else DELIVER

    def on_output(self, output: Output) -> None:
        bridge, entry = self._bridge, output.entry
        if entry.rows:
            bridge.count_queued(len(entry.rows))
        if output.duplicates:
            bridge.stats.inc_value("dupefilter/filtered", output.duplicates)
        if output.task and (key := bridge.final_keys.pop(output.task, None)):
            entry.then.append(Entry((key,)))
        if entry.items:
            bridge.originals.keep(entry)

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        if failure and failure.reason == "unsafe" and task.method == "POST":
            self.services.count(_UNSAFE_POSTS)
        # No callback hears of a request that was redirected to a known page.
        if failure and failure.reason == "duplicate" and self._bridge.requests.held:
            self._bridge.requests.finish(from_spec(task.spec, self._bridge))

"""Gives the engine the site spider's scope and logins, and the spider what the job has learned."""

from __future__ import annotations

import asyncio
from collections import OrderedDict

from crawler.engine.extension import Attempt, Ending, Extension, RunOptions, Services
from crawler.extensions.cookies_file import has_given_cookies
from crawler.extensions.site.copies import canonical_of, preferred_url
from crawler.extensions.site.shapes import namespace_of
from crawler.extensions.site.spider import SiteSpider, is_html
from crawler.extensions.site.views import Trail
from crawler.fetch.outgoing import Outgoing
from crawler.model import urls
from crawler.model.errors import CrawlError
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, Dead, Decision, Skip
from crawler.store.batch import Entry
from crawler.store.protocol import Store
from crawler.store.skips import url_key

_WAIT_FOR_ORIGINAL = 3.0
_NO_MATCH = "select:no_match"  # among the totals
_NO_PAGE = ("duplicate", "terminal", "forbidden", "diverted")
_LOOK_EVERY = 0.05
_REMEMBERED = 10_000


class Site(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        spider = options.spider
        assert isinstance(spider, SiteSpider)
        spider._set_up()
        self._spider, self._judge = spider, spider._judge
        self.scope, self._logins = spider._scope, spider._logins
        self._not_coming: OrderedDict[str, None] = OrderedDict()  # URLs not worth waiting for

    async def open(self, store: Store) -> None:
        self._spider._may_log_in |= await has_given_cookies(store)
        if self._judge:
            await self._judge.patterns.read_dropped(store)

    def start(self, services: Services) -> None:
        super().start(services)
        self._spider._items.on_no_match = lambda: services.count(_NO_MATCH)
        if judge := self._judge:
            judge.copies.save = judge.patterns.save = services.save
            judge.copies.strip = self._strip
            judge.patterns.count = lambda group, name: services.add(
                Entry(counts=[(group, name, 1)])
            )
            judge.is_known = lambda url: services.is_recent(self._key(url))

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if count := (await store.counts()).get(_NO_MATCH):
            words = "--select matched nothing on %d page(s), which have their usual content instead"
            self._spider.logger.warning(words, count)
        return error

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        if self._logins:
            outgoing.login = self._logins.get(urls.locate(task.url)[0])

    async def transform(self, attempt: Attempt) -> Decision | None:
        """The callback cannot wait for the job, so what it will ask is read here."""
        task, response, judge = attempt.task, attempt.response, self._judge
        if judge and response and not task.is_transient and is_html(response.headers):
            store, named = self.services.store, preferred_url(task.url, canonical_of(response))
            await self._let_go_first(named or self._spider._scope.at_home(task.url), task)
            pattern, bare = Trail.of(task.spec.meta).pattern, task.url.partition("?")[0]
            await judge.patterns.read(store, (pattern, namespace_of(task.url)))
            await judge.copies.read(store, (task.url, named, task.referer, bare))
        return DELIVER

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        self._stop_waiting_for(task.spec.url)
        if self._judge and failure and failure.reason in _NO_PAGE:
            self._judge.note_no_page(task.spec.meta, task.spec.url)

    async def _let_go_first(self, url: str, task: Task) -> None:
        """Of two copies the first is kept, so give the one that the site prefers time to come."""
        assert self._judge
        copies, services = self._judge.copies, self.services
        if self._key(url) in (self._key(task.url), self._key(task.spec.url)):
            return
        until = services.now() + _WAIT_FOR_ORIGINAL
        while url not in self._not_coming and await services.has_seen(self._key(url)):
            await copies.read(services.store, [url])
            if copies.at(url) or services.now() > until:
                self._stop_waiting_for(url)
            else:
                await asyncio.sleep(_LOOK_EVERY)

    def _stop_waiting_for(self, url: str) -> None:
        self._not_coming[url] = None
        if len(self._not_coming) > _REMEMBERED:
            self._not_coming.popitem(last=False)

    def _strip(self, url: str) -> str:
        return self.services.scheduler.settings.without_ignored(url)

    def _key(self, url: str) -> str:
        return url_key(self._strip(url))

"""What a Scrapy spider needs of the engine, beyond the hooks that any spider has."""

from __future__ import annotations

from crawler.engine.extension import Ending, Extension, RunOptions, Services
from crawler.extensions.scrapy.bridge import Bridge
from crawler.fetch.outgoing import Outgoing
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, Skip
from crawler.spider.request import from_spec


class Scrapy(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        assert isinstance(options.spider, Bridge)
        self._bridge = options.spider

    def start(self, services: Services) -> None:
        super().start(services)
        self._bridge.services = services

    async def on_idle(self) -> bool:
        return bool(await self.services.call("spider_idle", self._bridge.idle))

    async def finish(self, ending: Ending) -> None:
        await self.services.call("spider_closed", lambda: self._bridge.close(ending))

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        if exchange := self._bridge.exchanges.get(task):
            outgoing.referer = None  # Scrapy's own middleware has decided on that
            outgoing.uses_jar = self._bridge.requests.uses_cookies(exchange.request)

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        # No callback hears of a request that was redirected to a known page.
        if failure and failure.reason == "duplicate" and self._bridge.requests.held:
            self._bridge.requests.finish(from_spec(task.spec, self._bridge))

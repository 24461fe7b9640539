"""Finds a spider's mistakes of shape before anything is sent."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator

from crawler.model.errors import UsageError
from crawler.scheduler.scope import Scope
from crawler.spider.base import Spider, scrapy_spellings
from crawler.spider.crawl_spider import CrawlSpider, Rule


def check_spider(spider: Spider) -> None:
    kind = type(spider).__name__
    if mistakes := dict.fromkeys([*scrapy_spellings(spider), *_mistakes(spider)]):
        raise UsageError("\n".join(f"{kind}.{mistake}" for mistake in mistakes))


def _mistakes(spider: Spider) -> Iterator[str]:
    try:
        Scope(spider.allowed_domains)
    except ValueError as error:
        yield f"allowed_domains: {error}"
    for hook in "on_request", "on_response":
        if not inspect.iscoroutinefunction(getattr(spider, hook)):
            yield f"{hook} must be an `async def` that does not yield"
    for hook in "on_start", "on_finish":
        method = getattr(spider, hook)
        if inspect.isasyncgenfunction(method) or inspect.isgeneratorfunction(method):
            yield f"{hook} cannot yield; yield from start(), or use `await self.fetch(...)`"
    if inspect.iscoroutinefunction(spider.is_blocked):
        yield "is_blocked must be a plain `def`"
    statuses = spider.handle_httpstatus_list
    if not isinstance(statuses, Collection) or not all(isinstance(one, int) for one in statuses):
        yield "handle_httpstatus_list must be a list of numbers"
    if not isinstance(getattr(spider, "state", {}), dict):
        yield "state is the dict that is kept with the job; give your attribute another name"
    rules = None if isinstance(spider, CrawlSpider) else getattr(spider, "rules", None)
    if isinstance(rules, list | tuple) and any(isinstance(rule, Rule) for rule in rules):
        yield "rules needs a subclass of CrawlSpider"
    if spider.item_model and not hasattr(spider.item_model, "model_validate"):
        yield "item_model must be a pydantic model"
    if not isinstance(spider.pipelines, Collection) or not all(map(callable, spider.pipelines)):
        yield "pipelines must be a list of functions that take an item and return it, or None"
    sinks = spider.sinks if isinstance(spider.sinks, Collection) else [None]
    for sink in sinks:
        if inspect.isclass(sink) or not inspect.iscoroutinefunction(getattr(sink, "write", None)):
            yield "sinks must be a list of objects that have `async def write(self, items)`"

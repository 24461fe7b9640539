"""Which extensions a run needs. The engine calls them in this order."""

from __future__ import annotations

from collections.abc import Iterator

from crawler.engine.extension import Extension, RunOptions
from crawler.extensions.scrapy.signs import is_bridge
from crawler.extensions.site.spider import SiteSpider
from crawler.model.spec import Spec
from crawler.spider.markdown.callers import asks_for_markdown
from crawler.store.facts import Facts


def needed(options: RunOptions, facts: Facts, spec: Spec | None) -> Iterator[type[Extension]]:
    if options.max_depth is not None or facts.by_depth:
        from crawler.extensions.depth import Depth

        yield Depth
    if isinstance(options.spider, SiteSpider):
        from crawler.extensions.site.extension import Site

        yield Site
    if is_bridge(options.spider):
        from crawler.extensions.scrapy.extension import Scrapy

        yield Scrapy
    if options.cache:
        from crawler.extensions.cache.extension import Cache

        yield Cache
    if options.again or options.changes or facts.run:
        from crawler.extensions.changes.extension import Changes

        yield Changes
    if options.settings.renders or (spec and spec.render):
        from crawler.extensions.render.extension import Rendering

        yield Rendering
    is_converting_site = isinstance(options.spider, SiteSpider) and options.spider._adds_markdown
    if not spec and (is_converting_site or asks_for_markdown(type(options.spider))):
        from crawler.extensions.documents import Documents

        yield Documents

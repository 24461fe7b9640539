"""Which extensions a run needs. The engine calls them in this order."""

from __future__ import annotations

from collections.abc import Iterator

from crawler.engine.extension import Extension, RunOptions
from crawler.extensions.scrapy.signs import is_bridge
from crawler.extensions.site.signs import is_site_spider
from crawler.model.extras import need_extra
from crawler.model.spec import Spec
from crawler.spider.mentions import mentions
from crawler.store.facts import Facts


def needed(options: RunOptions, facts: Facts, spec: Spec | None) -> Iterator[type[Extension]]:
    if options.max_depth is not None or facts.by_depth:
        from crawler.extensions.depth import Depth

        yield Depth
    if options.settings.config.cookies_file:
        from crawler.extensions.cookies_file import CookiesFile

        yield CookiesFile
    if is_bridge(options.spider):
        from crawler.extensions.scrapy.extension import Scrapy

        yield Scrapy
    if options.replay:
        need_extra("--replay", "archive", "fastwarc")
        from crawler.extensions.archive.replay import Replay

        yield Replay
    elif options.cache:
        from crawler.extensions.cache.extension import Cache

        yield Cache
    if options.again or options.changes or facts.run:
        from crawler.extensions.changes.extension import Changes

        yield Changes
    if options.spider.referer_field:
        from crawler.extensions.referers import Referers

        yield Referers
    if options.settings.renders or (spec and spec.render):
        from crawler.extensions.render.extension import Rendering

        yield Rendering
    if options.archive or (facts.archive and not options.replay):
        from crawler.extensions.archive.recording import Recording

        yield Recording
    is_converting_site = is_site_spider(options.spider) and options.spider.markdown
    if not spec and (is_converting_site or mentions(type(options.spider), "markdown")):
        from crawler.extensions.documents import Documents

        yield Documents
    if is_site_spider(options.spider):  # it reads the page as it was rendered
        from crawler.extensions.site.extension import Site

        yield Site

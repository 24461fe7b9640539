"""An asyncio web crawler that never hammers a site and never loses a page."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crawler.embedding import Result, crawl, run
    from crawler.engine.calls.counters import count
    from crawler.extensions.site.actions import action_links
    from crawler.extensions.site.spider import SiteSpider
    from crawler.model.errors import CrawlError, Failure, Retry, Stop
    from crawler.spider.base import Sink, Spider
    from crawler.spider.crawl_spider import CrawlSpider, Rule
    from crawler.spider.request import Download, Render, Request
    from crawler.spider.response import Response
    from crawler.spider.selector.selection import Selector, SelectorList
    from crawler.spider.sitemap import SitemapSpider
    from crawler.spider.url_list import UrlListSpider, read_urls

__all__ = [
    "CrawlError",
    "CrawlSpider",
    "Download",
    "Failure",
    "Render",
    "Request",
    "Response",
    "Result",
    "Retry",
    "Rule",
    "Selector",
    "SelectorList",
    "Sink",
    "SiteSpider",
    "SitemapSpider",
    "Spider",
    "Stop",
    "UrlListSpider",
    "action_links",
    "count",
    "crawl",
    "read_urls",
    "run",
]

_HOMES = {
    "engine.calls.counters": ("count",),
    "embedding": ("Result", "crawl", "run"),
    "model.errors": ("CrawlError", "Failure", "Retry", "Stop"),
    "spider.request": ("Download", "Render", "Request"),
    "spider.response": ("Response",),
    "spider.selector.selection": ("Selector", "SelectorList"),
    "spider.base": ("Sink", "Spider"),
    "spider.crawl_spider": ("CrawlSpider", "Rule"),
    "extensions.site.actions": ("action_links",),
    "extensions.site.spider": ("SiteSpider",),
    "spider.sitemap": ("SitemapSpider",),
    "spider.url_list": ("UrlListSpider", "read_urls"),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        # Loaded on first use, so that `crawl --help` does not wait for aiohttp and pydantic.
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"crawler.{module}"), name)
        raise AttributeError(f"module 'crawler' has no attribute {name!r}")

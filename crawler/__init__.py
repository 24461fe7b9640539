"""An asyncio web crawler that never hammers a site and never loses a page."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crawler.calls.counters import count
    from crawler.embedding import Result, crawl, run
    from crawler.errors import CrawlError, Failure, Retry, Stop
    from crawler.request import Download, Render, Request
    from crawler.response import Response
    from crawler.selector.selection import Selector, SelectorList
    from crawler.spider import Sink, Spider
    from crawler.spiders.rules import CrawlSpider, Rule
    from crawler.spiders.site_actions import action_links
    from crawler.spiders.sitemap import SitemapSpider
    from crawler.spiders.url_list import UrlListSpider, read_urls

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
    "calls.counters": ("count",),
    "embedding": ("Result", "crawl", "run"),
    "errors": ("CrawlError", "Failure", "Retry", "Stop"),
    "request": ("Download", "Render", "Request"),
    "response": ("Response",),
    "selector.selection": ("Selector", "SelectorList"),
    "spider": ("Sink", "Spider"),
    "spiders.rules": ("CrawlSpider", "Rule"),
    "spiders.site_actions": ("action_links",),
    "spiders.sitemap": ("SitemapSpider",),
    "spiders.url_list": ("UrlListSpider", "read_urls"),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        # Loaded on first use, so that `crawl --help` does not wait for aiohttp and pydantic.
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"crawler.{module}"), name)
        raise AttributeError(f"module 'crawler' has no attribute {name!r}")

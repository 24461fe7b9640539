"""Makes a bridge for a Scrapy spider, with its project's settings."""

from __future__ import annotations

from typing import Any

import scrapy
from scrapy.crawler import Crawler
from scrapy.settings import Settings

from crawler.scrapy import internals
from crawler.scrapy.bridge import Bridge
from crawler.scrapy.settings import take_over, translate


def make_bridge(kind: type[scrapy.Spider], settings: Settings, arguments: dict[str, Any]) -> Bridge:
    crawler = Crawler(kind, settings)
    take_over(crawler.settings)
    internals.create_spider(crawler, arguments)
    return Bridge(crawler, translate(crawler.settings))

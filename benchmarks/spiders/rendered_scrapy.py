"""Scrapy with scrapy-playwright."""

import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response
from scrapy_playwright.page import PageMethod

PLAN = json.loads(Path("plan.json").read_text())
HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"


class Products(scrapy.Spider):
    name = "products"

    async def start(self) -> AsyncIterator[scrapy.Request]:
        for url in PLAN["urls"]:
            wait = PageMethod("wait_for_selector", "h1")
            yield scrapy.Request(url, meta={"playwright": True, "playwright_page_methods": [wait]})

    def parse(self, response: Response) -> Iterator[object]:
        yield {"name": response.css("h1::text").get()}


process = AsyncCrawlerProcess(
    {
        "LOG_LEVEL": "WARNING",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "DOWNLOAD_HANDLERS": {"http": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": PLAN["launch"],
        "CONCURRENT_REQUESTS_PER_DOMAIN": PLAN["per_host"],
        "DOWNLOAD_DELAY": 1 / PLAN["rate"],
        "DOWNLOAD_DELAY_JITTER": 0,
        "FEEDS": {"items.jsonl": {"format": "jsonlines"}},
    }
)
process.crawl(Products)
process.start()

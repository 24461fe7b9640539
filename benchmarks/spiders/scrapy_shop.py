"""A plain Scrapy spider. Each page gives an item, and 25 menu links that are duplicates."""

from collections.abc import AsyncIterator, Iterator

import scrapy
from scrapy.http import Response


class Shop(scrapy.Spider):
    name = "shop"
    allowed_domains = ["127.0.0.1"]
    custom_settings = {
        "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
        "LOG_LEVEL": "INFO",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }

    async def start(self) -> AsyncIterator[scrapy.Request]:
        yield scrapy.Request(f"http://127.0.0.1:{self.port}/{self.pages}/0")

    def parse(self, response: Response) -> Iterator[object]:
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")

"""Scrapy on uvloop. AutoThrottle stays off: it follows latency alone, and would only slow it."""

import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response

PLAN = json.loads(Path("plan.json").read_text())
HOSTS = {urlsplit(url).hostname for url in PLAN["urls"] + PLAN["posts"]}


class Links(scrapy.Spider):
    name = "links"
    allowed_domains = sorted(HOSTS)

    async def start(self) -> AsyncIterator[scrapy.Request]:
        for url in PLAN["urls"]:
            yield scrapy.Request(url)
        for url in PLAN["posts"]:
            yield scrapy.Request(url, method="POST", body=b"quantity=1")

    def parse(self, response: Response) -> Iterator[object]:
        item = {"url": response.url, "title": response.css("title::text").get()}
        for name, query in PLAN["fields"].items():
            item[name] = (response.xpath if query[0] == "/" else response.css)(query).get()
        yield item
        yield from response.follow_all(css="a[href]")


settings = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "LOG_LEVEL": "WARNING",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "ROBOTSTXT_OBEY": True,
    "CONCURRENT_REQUESTS": PLAN["concurrency"],
    "CONCURRENT_REQUESTS_PER_DOMAIN": PLAN["per_host"],
    "DOWNLOAD_DELAY": 1 / PLAN["rate"] if PLAN["rate"] else 0,
    "DOWNLOAD_DELAY_JITTER": 0,
    "DOWNLOAD_TIMEOUT": PLAN["timeout"],
    "DOWNLOAD_MAXSIZE": 32 * 2**20,
    "RETRY_TIMES": PLAN["attempts"] - 1,
    "RETRY_HTTP_CODES": [408, 429, *range(500, 600)],
    "FEEDS": {"items.jsonl": {"format": "jsonlines"}},
}
if PLAN["resumable"]:
    settings["JOBDIR"] = "job"

process = AsyncCrawlerProcess(settings)
process.crawl(Links)
process.start()

"""Crawls `hosts` sites of `pages` pages each, all served by tree_site.py."""

import time
from collections.abc import AsyncIterator

from crawler import Request, Response, Spider

from .loopback import use_in_crawler

use_in_crawler()


class Tree(Spider):
    port = hosts = pages = None
    work = 0  # seconds of CPU in each callback
    listed = 0  # pages that start() queues, in place of each site's first

    async def start(self) -> AsyncIterator[Request]:
        for host in range(int(self.hosts)):
            for number in range(int(self.listed) or 1):
                yield Request(f"http://site{host}.test:{self.port}/{self.pages}/{number}")

    async def parse(self, response: Response) -> AsyncIterator[object]:
        until = time.process_time() + float(self.work) if self.work else 0
        while until and time.process_time() < until:
            pass
        yield {"url": response.url, "title": response.css("title::text").get()}
        for request in response.follow_all(css="a"):
            yield request

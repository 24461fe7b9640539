"""Crawls `hosts` sites of `pages` pages each. A stub resolver leads them all to loopback."""

import socket
import time

from aiohttp.abc import AbstractResolver

from crawler import Request, Spider
from crawler.transport.http1 import resolver


class Loopback(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        found = {"hostname": host, "host": "127.0.0.1", "port": port}
        return [found | {"family": socket.AF_INET, "proto": 0, "flags": socket.AI_NUMERICHOST}]

    async def close(self):
        pass


resolver.system_resolver = Loopback


class Bench(Spider):
    port = hosts = pages = None
    work = 0  # seconds of CPU in each callback
    listed = 0  # pages that start() queues, in place of each site's first

    async def start(self):
        for host in range(int(self.hosts)):
            for number in range(int(self.listed) or 1):
                yield Request(f"http://site{host}.test:{self.port}/{self.pages}/{number}")

    async def parse(self, response):
        until = time.process_time() + float(self.work) if self.work else 0
        while until and time.process_time() < until:
            pass
        yield {"url": response.url, "title": response.css("title::text").get()}
        for request in response.follow_all(css="a"):
            yield request

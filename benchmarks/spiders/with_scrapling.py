"""Scrapling's Spider, with AutoThrottle on, which is how it honours Retry-After.

Each of its workers sleeps the delay, so a rate can be kept only with one worker for a host.
"""

import json
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlsplit

from scrapling.fetchers import FetcherSession
from scrapling.spiders import Request, Response, SessionManager, Spider

PLAN = json.loads(Path("plan.json").read_text())
RATE = PLAN["rate"]


class Links(Spider):
    name = "links"
    logging_level = logging.WARNING
    robots_txt_obey = True
    allowed_domains = {urlsplit(url).netloc for url in PLAN["urls"] + PLAN["posts"]}
    concurrent_requests = PLAN["concurrency"]
    concurrent_requests_per_domain = 1 if RATE else PLAN["per_host"]
    download_delay = 1 / RATE if RATE else 0
    max_blocked_retries = PLAN["attempts"] - 1
    autothrottle_enabled = bool(RATE)
    autothrottle_start_delay = download_delay
    autothrottle_max_delay = 4

    def configure_sessions(self, manager: SessionManager) -> None:
        session = FetcherSession(
            timeout=PLAN["timeout"],
            retries=PLAN["attempts"],
            follow_redirects=True,  # its default refuses loopback
            verify=False,
        )
        manager.add("default", session)

    async def start_requests(self) -> AsyncIterator[Request]:
        for url in PLAN["urls"]:
            yield Request(url, sid="default")
        for url in PLAN["posts"]:
            yield Request(url, sid="default", method="POST", data={"quantity": "1"})

    async def parse(self, response: Response) -> AsyncIterator[Request]:
        if response.status == 200:
            item = {
                "url": response.url.partition("#")[0],
                "title": response.css("title::text").get(),
            }
            for name, query in PLAN["fields"].items():
                item[name] = (response.xpath if query[0] == "/" else response.css)(query).get()
            items.write(json.dumps(item) + "\n")
            for href in response.css("a::attr(href)").getall():
                yield response.follow(href)


with Path("items.jsonl").open("a", buffering=1) as items:
    Links(crawldir="job" if PLAN["resumable"] else None, interval=1).start(use_uvloop=True)

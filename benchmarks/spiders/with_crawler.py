"""This project's entrant. Its limits come from config.yaml."""

import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from crawler import Request, Response, Spider

PLAN = json.loads(Path("plan.json").read_text())
HOSTS = {urlsplit(url).hostname for url in PLAN["urls"] + PLAN["posts"]}

if PLAN["made_up_hosts"]:
    from .loopback import use_in_crawler

    use_in_crawler()


class Links(Spider):
    name = "links"
    allowed_domains = sorted(HOSTS)

    async def start(self) -> AsyncIterator[Request]:
        for url in PLAN["urls"]:
            yield Request(url)
        for url in PLAN["posts"]:
            yield Request(url, method="POST", body=b"quantity=1")

    def parse(self, response: Response) -> Iterator[object]:
        item = {"url": response.url, "title": response.css("title::text").get()}
        for name, query in PLAN["fields"].items():
            item[name] = (response.xpath if query[0] == "/" else response.css)(query).get()
        yield item
        yield from response.follow_all(css="a[href]")

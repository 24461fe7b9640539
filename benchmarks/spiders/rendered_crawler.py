"""This project's entrant for rendered pages."""

import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from crawler import Render, Request, Response, Spider

PLAN = json.loads(Path("plan.json").read_text())


class Products(Spider):
    async def start(self) -> AsyncIterator[Request]:
        for url in PLAN["urls"]:
            yield Request(url, render=Render(wait_for="h1"))

    def parse(self, response: Response) -> Iterator[object]:
        yield {"name": response.css("h1::text").get()}

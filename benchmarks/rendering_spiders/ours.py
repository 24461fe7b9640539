import json
from pathlib import Path

from crawler import Render, Request, Spider

PLAN = json.loads(Path("plan.json").read_text())


class Products(Spider):
    settings = {"defaults": {"rate": PLAN["rate"] or "unlimited"}}

    async def start(self):
        for url in PLAN["urls"]:
            yield Request(url, render=Render(wait_for="h1"))

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}

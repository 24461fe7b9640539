"""Log in with a form before anything else is sent, and then scrape the account.

With `crawl demo --serve` running: crawl run examples/login.py -o -
"""

import os

from crawler import Request, Spider

SHOP = "http://127.0.0.1:8765"


class Login(Spider):
    async def on_start(self):
        # A session keeps to one identity and its own cookies, and passes on to what follows.
        page = await self.fetch(Request(f"{SHOP}/login", session="reader"))
        password = os.environ.get("SHOP_PASSWORD", "practice")
        await self.fetch(page.form({"user": "reader", "password": password}))

    async def start(self):
        yield Request(f"{SHOP}/account", session="reader")

    def parse(self, response):
        yield from response.follow_all(css="a.order", callback=self.order)

    def order(self, response):
        yield {"order": response.css("h1::text").get(), "total": response.css(".total::text").get()}

"""Log in again whenever a request is redirected to the login form.

With `crawl demo --serve` running: crawl run examples/expiring_login.py -o -
"""

import asyncio
import os

from crawler import CrawlError, Failure, Request, Retry, Spider

SHOP = "http://127.0.0.1:8765"


def is_login_form(response):
    return response.url.partition("?")[0] == f"{SHOP}/login"


class ExpiringLogin(Spider):
    async def on_start(self):
        self.logging_in = asyncio.Lock()

    async def start(self):
        yield Request(f"{SHOP}/account", session="reader")

    async def on_response(self, response):
        if response.history and is_login_form(response):
            async with self.logging_in:
                await self.log_in_if_needed()
            raise Retry("the login had expired")  # asks for the page again, not for the form

    async def log_in_if_needed(self):
        # Many requests meet the expiry at once. The first logs in, and the rest find that done.
        page = await self.fetch(f"{SHOP}/account")
        if not is_login_form(page):
            return
        password = os.environ.get("SHOP_PASSWORD", "practice")
        try:
            page = await self.fetch(page.form({"user": "reader", "password": password}))
        except Failure as failure:
            raise CrawlError(f"cannot log in: {failure.explanation}") from None
        if is_login_form(page):
            # Ending the run keeps every other page from trying a wrong password too.
            raise CrawlError("cannot log in: the site shows its form again")

    def parse(self, response):
        yield from response.follow_all(css="a.order", callback=self.order)

    def order(self, response):
        yield {"order": response.css("h1::text").get(), "total": response.css(".total::text").get()}

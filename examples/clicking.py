"""Render a page, and click its "Load more" button until the button is gone.

With `crawl demo --serve` running: crawl run examples/clicking.py -o -
"""

from crawler import Render, Request, Spider


class Clicking(Spider):
    async def start(self):
        render = Render(act=self.load_all)
        # These clicks only read, so the page may be tried again after a failure.
        yield Request("http://127.0.0.1:8765/app/more", render=render, idempotent=True)

    async def load_all(self, page):
        button = page.locator("button.more")
        while await button.count():
            await button.click()
            await page.locator("button.more:disabled").wait_for(state="detached")

    def parse(self, response):
        for card in response.css("article.book"):
            yield {"title": card.css("a::text").get(), "price": card.css(".price::text").get()}

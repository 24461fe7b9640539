"""Render an endless list, and scroll to its end.

With `crawl demo --serve` running: crawl run examples/scrolling.py -o -
"""

from crawler import Render, Request, Spider


class Scrolling(Spider):
    async def start(self):
        # It stops sooner, once a scroll loads nothing more.
        yield Request("http://127.0.0.1:8765/app/endless", render=Render(scroll=20))

    def parse(self, response):
        for card in response.css("article.book"):
            yield {"title": card.css("a::text").get(), "price": card.css(".price::text").get()}

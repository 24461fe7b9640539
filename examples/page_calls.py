"""Render a page, and read the JSON that its scripts fetch.

With `crawl demo --serve` running: crawl run examples/page_calls.py -o -
"""

from crawler import Request, Spider


class PageCalls(Spider):
    async def start(self):
        yield Request("http://127.0.0.1:8765/app/", render=True)

    def parse(self, response):
        # The JSON has fields that the page does not show, such as the stock.
        for call in response.calls:
            if "/books.json" in call.url:
                yield from call.json()["books"]

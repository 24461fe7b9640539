"""Run a spider from a program of your own, and read its items as they come.

With `crawl demo --serve` running: python examples/embedding.py
"""

import asyncio

from crawler import Spider, crawl


class Titles(Spider):
    start_urls = ["http://127.0.0.1:8765/"]

    def parse(self, response):
        for title in response.css("article.book a::text").getall():
            yield {"title": title}
        yield from response.follow_all(css="a.next")


async def main():
    async for item in crawl(Titles, config={"defaults": {"rate": 20}}):
        print(item["title"])


if __name__ == "__main__":
    asyncio.run(main())

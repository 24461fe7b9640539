"""Follow a catalogue's "next" links, and scrape each book's page.

With `crawl demo --serve` running: crawl run examples/pagination.py -o -
"""

from crawler import Spider


class Pagination(Spider):
    start_urls = ["http://127.0.0.1:8765/"]

    def parse(self, response):
        yield from response.follow_all(css="article.book a", callback=self.book)
        yield from response.follow_all(css="a.next")

    def book(self, response):
        yield {"title": response.css("h1::text").get(), "price": response.css(".price::text").get()}

"""Download each book's sample into the folder ./downloads.

With `crawl demo --serve` running: crawl run examples/files.py -o -
"""

from crawler import Download, Spider


class Files(Spider):
    start_urls = ["http://127.0.0.1:8765/"]

    def parse(self, response):
        yield from response.follow_all(css="article.book a", callback=self.book)

    def book(self, response):
        url = response.urljoin(response.css("a.sample::attr(href)").get())
        yield Download(url, path=f"samples/{response.css('h1::text').get()}.txt")

"""Read a sitemap, and fetch only the pages that have changed since a date.

With `crawl demo --serve` running: crawl run examples/sitemap.py -o -
"""

from crawler import SitemapSpider


class Changed(SitemapSpider):
    sitemap_urls = ["http://127.0.0.1:8765/"]
    sitemap_rules = [(r"/books/\d+", "book")]
    since = "2025-11-01"

    def book(self, response):
        (book,) = response.json_ld()
        yield {"title": book["name"], "published": response.css("time::attr(datetime)").get()}

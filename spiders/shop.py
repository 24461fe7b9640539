from crawler import Spider


class Shop(Spider):
    """The books of the practice shop, which `crawl demo --serve` serves."""

    name = "shop"
    start_urls = ["http://127.0.0.1:8765/"]
    allowed_domains = ["127.0.0.1"]
    settings = {"domains": {"127.0.0.1": {"rate": 15}}}

    def parse(self, response):
        yield from response.follow_all(css="article.book a", callback=self.book)
        yield from response.follow_all(css="a.next", priority=1)

    def book(self, response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "price": float(response.css(".price::text").re_first(r"[\d.]+")),
            "stock": int(response.css(".stock::text").re_first(r"\d+")),
        }

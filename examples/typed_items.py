"""Follow links by rules, validate each item with a model, and filter items in a pipeline.

With `crawl demo --serve` running: crawl run examples/typed_items.py -o books.csv
"""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel, Field

from crawler import CrawlSpider, Rule


class Book(BaseModel):
    title: str = Field(min_length=1)
    price: Decimal = Field(gt=0)
    stock: int
    published: date


async def in_stock(book):
    return book if book.stock else None


class TypedItems(CrawlSpider):
    start_urls = ["http://127.0.0.1:8765/"]
    rules = [Rule(allow=r"/books/\d+", callback="book"), Rule(css="a.next")]
    item_model = Book
    pipelines = [in_stock]
    settings = {"expect": {"min_items": 50}}

    def book(self, response):
        yield {
            "title": response.css("h1::text").get(),
            "price": response.css(".price::text").re_first(r"[\d.]+"),
            "stock": response.css(".stock::text").re_first(r"\d+"),
            "published": response.css("time::attr(datetime)").get(),
        }

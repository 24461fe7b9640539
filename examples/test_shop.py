"""Tests the shop spider against recorded pages, with no network. It needs pytest and fastwarc.

To record the pages again, remove shop.warc.gz, leave `crawl demo --serve` running, and type:

    crawl run shop --max-pages 10 --archive tests/shop.warc.gz
"""

from pathlib import Path

from crawler import run
from spiders.shop import Shop

PAGES = Path(__file__).with_name("shop.warc.gz")


def test_a_book_has_its_title_price_and_stock():
    books = {book["url"]: book for book in run(Shop, replay=PAGES, keep_job=False).items}
    book = books["http://127.0.0.1:8765/books/1"]
    assert (book["title"], book["price"], book["stock"]) == ("The Silent Harbour", 12.37, 5)

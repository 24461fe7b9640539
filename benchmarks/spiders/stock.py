"""A catalogue of `count` items, a hundred to a page. One price in a hundred follows the `night`."""

from collections.abc import AsyncIterator, Iterator

from crawler import Request, Response, Spider


class Stock(Spider):
    async def start(self) -> AsyncIterator[Request]:
        for page in range(int(self.count) // 100):
            yield Request(f"http://127.0.0.1:{self.port}/0/{page}", cb_kwargs={"page": page})

    def parse(self, response: Response, page: int) -> Iterator[object]:
        for number in range(100):
            sku = (page * 100 + number) * 7919 % 1_000_003  # in no order
            price = 10 if number else 11 + int(self.night)
            yield {"url": f"https://shop.example/item/{sku}", "name": f"Item {sku}", "price": price}

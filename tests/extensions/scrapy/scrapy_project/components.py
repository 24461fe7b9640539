"""A project's own middlewares, pipelines and extension."""

from collections import Counter

from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import HtmlResponse


class Downloading:
    def process_request(self, request):
        request.headers["X-Stamp"] = "stamped"
        if request.url.endswith("/answered"):
            return HtmlResponse(request.url, body=b"<title>made up</title>")
        if request.url.endswith("/replaced"):
            return request.replace(url=request.url + "-by-this")
        if request.url.endswith("/ignored"):
            raise IgnoreRequest("not wanted")
        if request.url.endswith("/given-a-cookie"):
            request.cookies["added"] = "late"
        return None

    def process_response(self, request, response):
        if request.url.endswith("/rewritten"):
            return response.replace(body=b"<title>rewritten</title>")
        return response

    def process_exception(self, request, exception):
        if request.meta.get("rescue"):
            return HtmlResponse(request.url, body=f"<title>{type(exception).__name__}".encode())
        return None


class Retrying(RetryMiddleware):
    """Also tries again when a page says that it is busy."""

    def process_response(self, request, response):
        if b"busy" in response.body:
            return get_retry_request(request, spider=self.crawler.spider) or response
        return super().process_response(request, response)


class Scraping:
    async def process_start(self, start):
        async for output in start:
            yield output
        yield {"case": "process_start"}

    def process_spider_input(self, response):
        if response.url.endswith("/refused-input"):
            raise LookupError

    async def process_spider_output(self, response, result):
        async for output in result:
            yield output | {"passed": True} if isinstance(output, dict) else output

    def process_spider_exception(self, response, exception):
        return [{"case": "recovered"}] if isinstance(exception, ZeroDivisionError) else None


class Cleaning:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.stats = crawler.stats
        return pipeline

    def open_spider(self):
        self.stats.set_value("own/opened", True)

    def close_spider(self):
        self.stats.set_value("own/closed", True)

    async def process_item(self, item):
        case = ItemAdapter(item).get("case")
        if case == "dropped":
            raise DropItem("not wanted")
        if case == "breaks the pipeline":
            raise KeyError("price")
        return item


class Attributes:
    """In the older style, which is given the spider."""

    def process_item(self, item, spider):
        ItemAdapter(item).update(spider.item_attributes)
        return item


class Listening:
    NAMES = (
        *("engine_started", "spider_opened", "spider_error", "request_scheduled"),
        *("response_received", "item_scraped", "item_dropped", "item_error"),
    )

    @classmethod
    def from_crawler(cls, crawler):
        extension = cls()
        extension.heard = crawler.spider.heard = Counter()
        for name in cls.NAMES:
            crawler.signals.connect(extension.hear, getattr(signals, name))
        return extension

    def hear(self, signal, response=None):
        if getattr(response, "url", "").endswith("/robots.txt"):
            return  # our engine fetches it, unseen by the project
        self.heard[next(name for name in self.NAMES if getattr(signals, name) is signal)] += 1

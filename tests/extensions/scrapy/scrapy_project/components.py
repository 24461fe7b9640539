"""A project's own middlewares, pipelines and extension."""

import asyncio
from collections import Counter
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import scrapy
from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.exporters import BaseItemExporter
from scrapy.http import HtmlResponse
from scrapy.utils.defer import deferred_from_coro
from twisted.enterprise import adbapi
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall
from twisted.internet.threads import deferToThread


class Downloading:
    def process_request(self, request, spider=None):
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

    def process_response(self, request, response, spider=None):
        if request.url.endswith("/rewritten"):
            return response.replace(body=b"<title>rewritten</title>")
        return response

    def process_exception(self, request, exception, spider=None):
        if request.meta.get("rescue"):
            return HtmlResponse(request.url, body=f"<title>{type(exception).__name__}".encode())
        return None


class Retrying(RetryMiddleware):
    """Also tries again when a page says that it is busy."""

    def process_response(self, request, response, spider=None):
        if b"busy" in response.body:
            return get_retry_request(request, spider=spider or self.crawler.spider) or response
        return super().process_response(request, response, *filter(None, [spider]))


class Seeing:
    """Counts the statuses that reach its place in the order."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.stats = crawler.stats
        return middleware

    def process_response(self, request, response, spider=None):
        if not request.url.endswith("/robots.txt"):
            self.stats.inc_value(f"own/{type(self).__name__}/{response.status}")
        if self.renews(response):
            return request.replace(headers={"X-Token": "new"}, dont_filter=True)
        return response

    def renews(self, response):
        return False


class SeesFirst(Seeing):
    def renews(self, response):
        return response.headers.get("Location") == b"/sign-in"


class SeesRetries(Seeing):
    pass


class SeesLast(Seeing):
    def renews(self, response):
        return response.status == 401


class InThreads:
    def open_spider(self, spider=None):
        self.pool = adbapi.ConnectionPool("sqlite3", ":memory:", check_same_thread=False)
        self.ticked, self.clock = Deferred(), LoopingCall(lambda: self.tick())
        self.clock.start(0.01, now=False)
        return self.ticked

    def tick(self):
        self.clock.stop()
        self.ticked.callback(None)

    def process_item(self, item, spider=None):
        def brand(rows):
            item["brand"] = rows[0][0]
            return item

        return self.pool.runQuery("select 'Acme'").addCallback(partial(deferToThread, brand))


class Typed(BaseItemExporter):
    def __init__(self, file, **options):
        super().__init__(dont_fail=True, **options)
        self.file = file

    def export_item(self, item):
        self.file.write(f"{type(item).__name__} {sorted(item.items())!r}\n".encode())


class ByStore:
    def fingerprint(self, request):
        return request.url.encode() + request.headers.get("X-Store", b"")


class Handler:
    lazy = True

    async def fetch(self, request):
        return await asyncio.to_thread(self.send, request)

    def download_request_for(self, request, spider):
        return deferred_from_coro(self.fetch(request))

    download_request = fetch if scrapy.version_info >= (2, 14) else download_request_for

    def send(self, request):
        url = urlsplit(request.url)
        with closing(HTTPConnection(url.netloc)) as connection:
            headers = {**request.headers.to_unicode_dict(), "X-Stamp": "handler"}
            connection.request(request.method, request.url.split(url.netloc)[1], headers=headers)
            answer = connection.getresponse()
            parts = {"headers": answer.getheaders(), "body": answer.read(), "flags": ["own"]}
            return HtmlResponse(request.url, status=answer.status, **parts)

    async def close(self):
        pass


class Scraping:
    async def process_start(self, start):
        async for output in start:
            yield output
        yield {"case": "process_start"}

    def process_spider_input(self, response, spider=None):
        if response.url.endswith("/refused-input"):
            raise LookupError

    async def process_spider_output(self, response, result, spider=None):
        async for output in result:
            yield output | {"passed": True} if isinstance(output, dict) else output

    def process_spider_exception(self, response, exception, spider=None):
        return [{"case": "recovered"}] if isinstance(exception, ZeroDivisionError) else None


class Cleaning:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.stats = crawler.stats
        return pipeline

    def open_spider(self, spider=None):
        self.stats.set_value("own/opened", True)

    def close_spider(self, spider=None):
        self.stats.set_value("own/closed", True)

    async def process_item(self, item, spider=None):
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

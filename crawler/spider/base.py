"""The class that users subclass."""

from __future__ import annotations

import logging
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, Protocol

from crawler.model.errors import UsageError
from crawler.spider.request import Request
from crawler.spider.response import Response

if TYPE_CHECKING:
    from crawler.config.settings import Settings

SCRAPY_SPELLINGS = {
    "custom_settings": "`settings`, with the keys of config.yaml",
    "start_requests": "`async def start(self)`",
    "from_crawler": "`on_start()`",
    "update_settings": "`settings`",
    "closed": "`on_finish()`",
    "download_delay": '`settings = {"defaults": {"rate": ...}}`',
    "download_timeout": '`settings = {"defaults": {"timeout": ...}}`',
    "download_maxsize": '`settings = {"defaults": {"max_body": ...}}`',
    "max_concurrent_requests": '`settings = {"defaults": {"concurrency": ...}}`',
    "user_agent": '`settings = {"user_agent": ...}`',
    "handle_httpstatus_all": "`handle_httpstatus_list = range(300, 600)`",
    "http_user": "an Authorization header in `on_request()`",
}


class PortingError(UsageError):
    """A spider of ours has attributes that only Scrapy would honour."""


class Sink(Protocol):
    """A destination for items, such as a database of your own.

    A slow sink slows the crawl. One that raises stops it, and gets those items again on a resume.
    """

    async def write(self, items: list[tuple[str, dict[str, Any]]]) -> None:
        """Keep up to 500 (id, item) pairs. After a crash some may come again, with the same ids."""


class Spider:
    """Says where a crawl starts, and what to do with each page.

    `-a genre=poetry` passes `genre="poetry"` to `__init__`, which sets it as an attribute.
    Put a mixin before any spider of ours, as in `class Shop(Parsing, CrawlSpider)`.

    The hooks `on_request`, `on_response` and `is_blocked` never see robots.txt, and the first two
    do not see what a hook fetches.
    """

    name: str = ""
    """The name for `crawl run NAME`. By default it is the class's name in lower case."""
    start_urls: Iterable[str] = ()
    """The first URLs to fetch."""
    allowed_domains: Iterable[str] | None = None
    """The hosts that may be fetched, with their subdomains. Others are skipped and counted."""
    handle_httpstatus_list: Sequence[int] = ()
    """Statuses other than 2xx that reach the callback. They are not retried."""
    settings: Mapping[str, Any] = {}
    """Any keys of config.yaml."""
    item_model: type[Any] | None = None
    """A pydantic model, to which each dict that a callback yields is converted."""
    pipelines: Sequence[Callable[[Any], Any]] = ()
    """Plain or `async` functions that take an item, and return an item or None to drop it."""
    sinks: Sequence[Sink] = ()
    """Destinations of your own for the items. See `Sink`."""
    referer_field: str | None = None
    """The field in which an item about a link's `url` names the page that has the link. When the
    run ends, the item is repeated for each other page that has it."""

    state: dict[str, Any]
    """JSON values that are saved in the job, with the output of the call that changed them."""
    _start_callback = "parse"
    # The engine sets these.
    _fetch: Callable[[Request], Awaitable[Response]]
    _run_settings: Callable[[], Settings] | None = None  # a call, because they can be reloaded

    def __init_subclass__(cls) -> None:
        if spellings := scrapy_spellings(cls):
            raise PortingError("\n".join(f"{cls.__name__}.{one}" for one in spellings))

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        """Arguments (`-a name=value`) become attributes."""
        self.name = name or self.name
        self.state = {}
        vars(self).update(arguments)

    @property
    def logger(self) -> logging.Logger:
        """A logger with the spider's name."""
        return logging.getLogger(f"crawler.spider.{self.name or spider_name(type(self))}")

    async def start(self) -> AsyncIterator[Any]:
        """Yield the first requests, in place of `start_urls`. It runs to its end once in a job."""
        for url in [self.start_urls] if isinstance(self.start_urls, str) else self.start_urls:
            yield Request(url)

    def parse(self, response: Response) -> Any:
        """The callback of requests that name none."""
        raise NotImplementedError(f"{type(self).__name__} has no parse() method")

    async def fetch(self, request: Request | str) -> Response:
        """Get one answer now, even a duplicate, under the same limits. Raises `Failure`."""
        return await self._fetch(Request(request) if isinstance(request, str) else request)

    async def on_start(self) -> None:
        """Runs in every process and on every resume, before anything queued is sent."""

    async def on_finish(self) -> None:
        """Runs in every process once the job has no work left."""

    async def on_request(self, request: Request) -> Request | Response | None:
        """Change a request's headers, cookies, body, path, query, `timeout` or `proxy` for one
        send. A `Response` that it returns goes to the callback instead, and nothing is sent."""
        return None

    async def on_response(self, response: Response) -> Response | None:
        """See an answer before it is judged. It may change `status`, or raise `Retry`."""
        return None

    def is_blocked(self, response: Response) -> bool:
        """Whether an answer is a block, though its status is not 403."""
        return False

    def _wants_body(self, headers: Mapping[str, str]) -> bool:
        return True


def scrapy_spellings(spider: object) -> list[str]:
    return [
        f"{theirs} is Scrapy's spelling; use {ours}"
        for theirs, ours in SCRAPY_SPELLINGS.items()
        if hasattr(spider, theirs)
    ]


def spider_name(kind: type[Spider]) -> str:
    return kind.name or kind.__name__.lower()


def overrides(spider: Spider, method: str) -> bool:
    return getattr(type(spider), method) is not getattr(Spider, method)

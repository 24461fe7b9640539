"""The steps of a crawl that Scrapy spells differently from one version to the next."""

from __future__ import annotations

import operator
from collections.abc import Awaitable, Callable
from typing import Any

import scrapy
from scrapy import exceptions
from scrapy.extensions import feedexport
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet import defer, error

VERSION = scrapy.version_info[:2]
# Since then, steps are coroutines that need no spider. Before, they took it and gave Deferreds.
_HAS_COROUTINES = VERSION >= (2, 14)


async def result_of(work: Any) -> Any:
    """Of a value, an awaitable or a Deferred."""
    if isinstance(work, defer.Deferred):
        return await maybe_deferred_to_future(work)
    return await work if isinstance(work, Awaitable) else work


def step(owner: Any, name: str, spider: scrapy.Spider, *arguments: Any) -> Awaitable[Any]:
    """One that is `name(*arguments, spider)` at first, and `name_async(*arguments)` later."""
    if _HAS_COROUTINES:
        return getattr(owner, f"{name}_async")(*arguments)  # type: ignore[no-any-return]
    return result_of(getattr(owner, name)(*arguments, spider))


def with_spider(spider: scrapy.Spider) -> tuple[scrapy.Spider, ...]:
    """The arguments of a call that has only lost its spider."""
    return () if _HAS_COROUTINES else (spider,)


def callback(function: Callable[..., Any]) -> Callable[..., Any]:
    """A coroutine function, in the form in which a step takes it."""
    if _HAS_COROUTINES:
        return function
    return lambda *arguments: deferred_from_coro(function(*arguments))


def close_scraper(scraper: Any) -> Awaitable[Any]:
    return result_of(scraper.close_spider_async() if _HAS_COROUTINES else scraper.close_spider())


def send_async(signals: Any, signal: object, **arguments: Any) -> Awaitable[Any]:
    send = signals.send_catch_log_async if _HAS_COROUTINES else signals.send_catch_log_deferred
    return result_of(send(signal, **arguments))


def report_start_error(crawler: Any, raised: Exception) -> str:
    """Gives the reason that the spider is to close for. At first, the error was only logged."""
    if VERSION < (2, 18):
        return "finished"
    from twisted.python.failure import Failure

    failure = Failure(raised)  # type: ignore[no-untyped-call]
    crawler.signals.send_catch_log(
        scrapy.signals.spider_error, failure=failure, response=None, spider=crawler.spider
    )
    for name in "count", type(raised).__name__:
        crawler.stats.inc_value(f"spider_exceptions/{name}")
    return "start_error"


def feed_uri(template: str, parameters: dict[str, Any]) -> str:
    fill = getattr(feedexport, "apply_uri_params", operator.mod)
    return str(fill(template, parameters))


def download_error(cause: str, words: str) -> Exception:
    """What the downloader raises. Until 2.15 it lets Twisted's own errors through."""
    if VERSION >= (2, 15):
        kinds: dict[str, type[Exception]] = {
            "dns": exceptions.CannotResolveHostError,
            "refused": exceptions.DownloadConnectionRefusedError,
            "timeout": exceptions.DownloadTimeoutError,
            "body": exceptions.ResponseDataLossError,
            "too_large": exceptions.DownloadCancelledError,
            "invalid": exceptions.UnsupportedURLSchemeError,
        }
        return kinds.get(cause, exceptions.DownloadFailedError)(words)
    from twisted.python.failure import Failure
    from twisted.web.client import ResponseFailed, ResponseNeverReceived

    kinds = {
        "dns": error.DNSLookupError,
        "refused": error.ConnectionRefusedError,
        "timeout": error.TimeoutError,
        "too_large": defer.CancelledError,
        "invalid": exceptions.NotSupported,
    }
    if cause in kinds:
        return kinds[cause](words)
    kind: Any = ResponseFailed if cause == "body" else ResponseNeverReceived
    return kind([Failure(error.ConnectionLost(words))])  # type: ignore[no-any-return, no-untyped-call]

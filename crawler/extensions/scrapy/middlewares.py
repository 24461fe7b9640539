"""A project's downloader middlewares, in the stretches between which our engine does its work.

Scrapy's own manager runs each stretch. Our engine redirects and retries at the places that
Scrapy's two middlewares for that have in the order.
"""

from __future__ import annotations

import copy
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import scrapy
from scrapy.downloadermiddlewares.redirect import RedirectMiddleware
from scrapy.http import Response

from crawler.extensions.scrapy import versions
from crawler.extensions.scrapy.places import RetryPlace
from crawler.model.errors import CrawlError

Result = Response | scrapy.Request | Exception

_TO_BE_SENT = Response("data:,")


class Stretch:
    def __init__(self, manager: Any, spider: scrapy.Spider, **members: Sequence[Any]) -> None:
        """`members` are the middlewares that take part, by the name of their method."""
        self._manager, self._spider = copy.copy(manager), spider
        self._manager.methods = defaultdict(deque)
        for name, middlewares in members.items():
            wanted = [getattr(one, name, None) for one in middlewares]
            self._manager.methods[name] += (one for one in manager.methods[name] if one in wanted)

    async def run(self, request: scrapy.Request, result: Result) -> Result:
        """What the middlewares make of a request whose download has that result."""

        async def download(*_: Any) -> Any:
            if isinstance(result, Exception):
                raise result
            return result

        try:
            made: Result = await versions.step(
                self._manager, "download", self._spider, versions.callback(download), request
            )
        except CrawlError:
            raise
        except Exception as error:
            return error
        return made


class Split(NamedTuple):
    """The way back from the site, on both sides of one place."""

    near: Stretch
    far: Stretch
    far_for_errors: Stretch  # an answer that is made of an error passes all middlewares


class Middlewares:
    def __init__(self, manager: Any, spider: scrapy.Spider) -> None:
        self._manager, self._spider = manager, spider
        self._own = own = self._without_ours(manager.middlewares)
        self._out = Stretch(manager, spider, process_request=own)
        self.back = Stretch(manager, spider, process_response=own, process_exception=own)
        self.none = Stretch(manager, spider)
        self.at_redirects = self._split(RedirectMiddleware)
        self.at_retries = self._split(RetryPlace)
        redirects = [one for one in manager.middlewares if type(one) is RedirectMiddleware]
        for one in redirects:
            one.max_redirect_times = 100  # the engine has a lower limit, and a letter for it
        self.redirect = Stretch(manager, spider, process_response=redirects)

    async def process_request(self, request: scrapy.Request) -> Result | None:
        """None if the request is to be sent, and otherwise what came in its place."""
        result = await self._out.run(request, _TO_BE_SENT)
        return None if result is _TO_BE_SENT else result

    def retries(self, request: scrapy.Request) -> bool:
        """Whether Scrapy's own middleware would."""
        is_on = any(type(one) is RetryPlace for one in self._manager.middlewares)
        return is_on and not request.meta.get("dont_retry")

    def _split(self, kind: type) -> Split:
        manager, spider, listed = self._manager, self._spider, self._manager.middlewares
        place = next((n for n, one in enumerate(listed) if type(one) is kind), 0)
        far, near = self._without_ours(listed[:place]), self._without_ours(listed[place:])
        return Split(
            Stretch(manager, spider, process_response=near, process_exception=near),
            Stretch(manager, spider, process_response=far),
            Stretch(manager, spider, process_response=self._own, process_exception=far),
        )

    @staticmethod
    def _without_ours(listed: Sequence[Any]) -> list[Any]:
        return [one for one in listed if type(one) not in (RedirectMiddleware, RetryPlace)]

"""A spider that follows links by rules."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from crawler.model.errors import UsageError
from crawler.spider.base import Spider
from crawler.spider.items import outputs
from crawler.spider.mixins import refuse_hidden_mixins
from crawler.spider.request import DeadLink, Render, Request
from crawler.spider.response import HTML_TYPES, Response, media_type
from crawler.spider.selector.selection import Pattern

_LINKS = "a[href], area[href]"
_NOT_A_PAGE = re.compile(
    r"[^?]*//[^?]*/[^?]*\.(7z|avi|bz2|css|dmg|docx?|exe|gif|gz|ico|iso|jpe?g|js|mov|mp[34]|pdf|png"
    r"|pptx?|rar|svg|tar|tiff?|wav|web[mp]|xlsx?|xz|zip)(\?|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Which links to take, and what to do with their pages.

    Arguments:
        allow: Regular expressions, one of which a link's absolute URL must match. Without them,
            links to images, archives and office files are left out.
        deny: Regular expressions that it must not match.
        css: The part of the page to look in.
        callback: The name of the spider's method that gets the pages.
        errback: The name of the method that gets their failures.
        follow: Whether the rules apply to those pages too. By default, only without a callback.
        priority: As for a `Request`.
        render: As for a `Request`, with `act` as the name of a method.
    """

    allow: Pattern | Sequence[Pattern] = ()
    deny: Pattern | Sequence[Pattern] = ()
    css: str | Sequence[str] | None = None
    callback: str | None = None
    errback: str | None = None
    follow: bool | None = None
    priority: int = 0
    render: Render | bool | None = None

    @cached_property
    def _patterns(self) -> list[list[re.Pattern[str]]]:
        lists = (
            [given] if isinstance(given, str | re.Pattern) else given
            for given in (self.allow, self.deny)
        )
        return [[re.compile(pattern) for pattern in patterns] for patterns in lists]

    def _takes(self, url: str) -> bool:
        allow, deny = self._patterns
        allowed = any(p.search(url) for p in allow) if allow else not _NOT_A_PAGE.match(url)
        return allowed and not any(pattern.search(url) for pattern in deny)


class CrawlSpider(Spider):
    """Follows the links that its `rules` pick. A link goes to the first rule that takes it."""

    rules: Sequence[Rule] = ()
    """The rules, in the order in which they are tried."""

    _start_callback = "_start_page"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        refuse_hidden_mixins(cls, CrawlSpider, "parse", "parse_start_url")
        for rule in cls.rules:
            if not isinstance(rule.render, Render | bool | None):
                raise UsageError(f"{cls.__name__}.rules: render must be True, False or Render(...)")
            act = rule.render.act if isinstance(rule.render, Render) else None
            for name in filter(None, (rule.callback, rule.errback, act)):
                if not (isinstance(name, str) and hasattr(cls, name)):
                    raise UsageError(f"{cls.__name__}.rules: {name!r} is not the name of a method")
            try:
                rule._takes("")
            except re.error as error:
                raise UsageError(f"{cls.__name__}.rules: {error.pattern!r}: {error}") from None

    def parse(self, response: Response) -> Any:
        return self._start_page(response)

    def parse_start_url(self, response: Response) -> Any:
        """Sees each start page, before the rules do."""

    def _start_page(self, response: Response) -> AsyncIterator[Any]:
        return self._call_and_follow(response, "parse_start_url")

    async def _call_and_follow(self, response: Response, callback: str) -> AsyncIterator[Any]:
        async for output in outputs(getattr(self, callback)(response)):
            yield output
        for request in self._follow_rules(response):
            yield request

    def _follow_rules(self, response: Response) -> Iterator[Request]:
        if media_type(response.headers) not in ("", *HTML_TYPES):
            return
        taken: set[str] = set()
        for rule in self.rules:
            place = rule.css if isinstance(rule.css, str) else ", ".join(rule.css or ())
            anchors = (response.css(place) if place else response).css(_LINKS)
            options: dict[str, Any] = {"render": True} if rule.render else {}  # to keep routes
            for request in response.follow_all(anchors, **options):
                url = request.url
                if type(request) is not DeadLink and url not in taken and rule._takes(url):
                    taken.add(url)
                    request.errback, request.priority = rule.errback, rule.priority
                    request.render = rule.render
                    if rule.callback and rule.follow:
                        request.callback = self._call_and_follow
                        request.cb_kwargs = {"callback": rule.callback}
                    elif rule.callback or rule.follow is not False:
                        request.callback = rule.callback or self._follow_rules
                    else:
                        request.callback = self._leave
                    yield request

    def _leave(self, response: Response) -> None:
        pass

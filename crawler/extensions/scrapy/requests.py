"""Turns Scrapy's requests into ours, which the job can store, and back."""

from __future__ import annotations

import logging
from typing import Any

import attrs
import scrapy
from scrapy.http.request import NO_CALLBACK

from crawler.extensions.scrapy import proxies
from crawler.extensions.scrapy.held import Held
from crawler.extensions.scrapy.playwright_pages import ask_for_rendering
from crawler.model import urls, values
from crawler.model.keys import request_key
from crawler.model.masking import mask_text
from crawler.scheduler.outcomes import REDIRECTS
from crawler.spider.request import Request, link

_KEY = "scrapy"  # of our request's meta; part of the job format
_SIMPLE = (str, int, float, bool, type(None))
_NOT_SUPPORTED = ("dont_obey_robotstxt", "download_slot", "download_maxsize", "bindaddress")
_RETRIED = (408, 429, *range(500, 600))
_STATUS_KEYS = ("handle_httpstatus_list", "handle_httpstatus_all", "dont_redirect", "dont_retry")

log = logging.getLogger("crawler")

values.add_kind(
    values.Kind(
        "Scrapy item",
        lambda cls: issubclass(cls, scrapy.Item),
        lambda item: (dict(item), None),
        lambda cls, fields, _: cls(fields),
    )
)
values.add_kind(
    values.Kind(
        "attrs class",
        attrs.has,
        lambda value: (values.attributes(value), None),
        lambda cls, content, _: values.with_attributes(cls, content),
    )
)


class Requests:
    def __init__(self, spider: scrapy.Spider) -> None:
        self._spider, self._settings = spider, spider.settings
        self.held = Held()
        self._has_cookies = self._settings.getbool("COOKIES_ENABLED")
        self._warned: set[str] = set()
        self._usual_statuses = self._statuses({})

    def to_ours(self, theirs: scrapy.Request, in_memory: bool = False) -> Request:
        url, meta = urls.clean(theirs.url), theirs.meta
        ours = link(url, "parse") if url else Request(theirs.url, "parse")
        ours.errback, ours.method, ours.body = "failed", theirs.method, theirs.body
        ours.priority, ours.dont_filter = theirs.priority, theirs.dont_filter
        ours.headers = header_text(theirs.headers)
        if (jar := meta.get("cookiejar")) is not None:
            ours.session = f"cookiejar {jar}"
        else:
            ours.session = ""  # Scrapy's requests do not inherit their jar
        if meta.get("playwright"):
            ask_for_rendering(theirs, ours, self.warn_once)
        ours.dont_filter = ours.dont_filter or in_memory
        stored = None if in_memory else self._as_data(theirs)
        ours.meta = {
            _KEY: {"memory": self.held.add(duplicate_key(ours), theirs)}
            if stored is None
            else stored
        }
        is_usual = meta.keys().isdisjoint(_STATUS_KEYS)
        if statuses := self._usual_statuses if is_usual else self._statuses(meta):
            ours.meta["handle_httpstatus_list"] = statuses
        if theirs.cookies:
            ours.cookies = self.cookies(theirs)
        if meta.get("dont_retry"):
            ours.retry = {"max_attempts": 1}
        elif meta.get("max_retry_times") is not None:
            ours.retry = {"max_attempts": int(meta["max_retry_times"]) + 1}
        for key in _NOT_SUPPORTED:
            if meta.get(key):
                self.warn_once(f'meta["{key}"] has no effect here')
        return ours

    def from_ours(self, ours: Request) -> scrapy.Request:
        stored = ours.meta[_KEY]
        if ticket := ticket_of(ours):
            return self.held.get(duplicate_key(ours), ticket)
        return _request_class(stored.get("class"))(
            stored.get("url", ours.url),
            method=stored.get("method", "GET"),
            headers={
                name: text.encode(errors="surrogateescape") for name, text in ours.headers.items()
            },
            body=ours.body,
            priority=ours.priority,
            dont_filter=ours.dont_filter,
            **{
                name: getattr(self._spider, stored[name])
                for name in ("callback", "errback")
                if name in stored
            },
            **stored.get("arguments", {}),
        )

    def finish(self, ours: Request) -> None:
        if self.held:
            self.held.finish(duplicate_key(ours), ticket_of(ours))

    def discard(self, ours: Request) -> None:
        self.held.discard(duplicate_key(ours), ticket_of(ours))

    def uses_cookies(self, theirs: scrapy.Request) -> bool:
        return self._has_cookies and not theirs.meta.get("dont_merge_cookies")

    def cookies(self, theirs: scrapy.Request) -> dict[str, str]:
        return _cookie_pairs(theirs.cookies) if theirs.cookies and self.uses_cookies(theirs) else {}

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _as_data(self, theirs: scrapy.Request) -> dict[str, Any] | None:
        """None if some part of the request would not come back the same."""
        stored: dict[str, Any] = {}
        for name in "callback", "errback":
            if (method := getattr(theirs, name)) is not None:
                stored[name] = getattr(method, "__name__", "")
                if method is NO_CALLBACK or getattr(self._spider, stored[name], None) != method:
                    return self._keep_in_memory(f"its {name} is no method of the spider")
        kind, arguments = type(theirs), {}
        if kind is not scrapy.Request and not _can_rebuild(theirs):
            return self._keep_in_memory(f"a {kind.__name__} cannot be made from its `attributes`")
        for name in kind.attributes:
            if name not in _OURS and (value := getattr(theirs, name)) and (name, value) != _UTF8:
                arguments[name] = value
        if proxies.has_password(theirs, arguments):
            return self._keep_in_memory("it holds a proxy's password")
        try:
            if arguments:
                is_simple = arguments.keys() == {"meta"} and all(
                    type(one) in _SIMPLE for one in theirs.meta.values()
                )
                stored["arguments"] = (
                    {"meta": dict(theirs.meta)}
                    if is_simple
                    else values.copied(arguments, "Request")
                )
        except TypeError as error:
            return self._keep_in_memory(str(error))
        if kind is not scrapy.Request:
            stored["class"] = f"{kind.__module__}:{kind.__qualname__}"
        if theirs.method != "GET":
            stored["method"] = theirs.method
        if urls.clean(theirs.url) != theirs.url:
            stored["url"] = theirs.url
        return stored

    def _keep_in_memory(self, why: str) -> dict[str, Any] | None:
        if len(self._warned) < 10:
            self.warn_once(
                "some requests are kept in memory, and a crash makes them dead letters: "
                + mask_text(why)
            )
        return None

    def _statuses(self, meta: dict[str, Any]) -> list[int]:
        """The statuses that are handed over at once. Retried ones are, when they finally fail."""
        settings = self._settings
        named = getattr(self._spider, "handle_httpstatus_list", ())
        follows = settings.getbool("REDIRECT_ENABLED") and not meta.get("dont_redirect")
        stays = [*named, *(s for s in REDIRECTS if s in meta.get("handle_httpstatus_list", ()))]
        if meta.get("handle_httpstatus_all") or not follows:
            stays = list(REDIRECTS)
        allows_all = meta.get("handle_httpstatus_all") or settings.getbool("HTTPERROR_ALLOW_ALL")
        codes = [int(code) for code in settings.getlist("HTTPERROR_ALLOWED_CODES")]
        allowed = meta.get("handle_httpstatus_list", named or codes)
        retried = {*_RETRIED, *map(int, settings.getlist("RETRY_HTTP_CODES"))}
        if meta.get("dont_retry") or not settings.getbool("RETRY_ENABLED"):
            retried = set()
        return [
            status
            for status in range(300, 600)
            if (
                status in stays
                if status in REDIRECTS
                else (allows_all or status in allowed) and status not in retried
            )
        ]


_OURS = {"url", "method", "headers", "body", "priority", "dont_filter", "callback", "errback"}
_UTF8 = "encoding", "utf-8"
_PROXY_LOGIN = proxies.HEADER.encode()


def duplicate_key(ours: Request) -> str | None:
    if ours.dont_filter:
        return None
    return request_key(ours.url, ours.method, ours.body, ours.session)


def ticket_of(ours: Request) -> str:
    """Empty unless the request is held in memory."""
    ticket: str = ours.meta[_KEY].get("memory", "")
    return ticket


def header_text(headers: scrapy.http.Headers) -> dict[str, str]:
    return {
        name.decode(): b", ".join(listed).decode(errors="surrogateescape")
        for name, listed in headers.items()
        if listed and name != _PROXY_LOGIN
    }


def _cookie_pairs(cookies: Any) -> dict[str, str]:
    def text(value: Any) -> str:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    pairs = (
        cookies.items() if isinstance(cookies, dict) else ((c["name"], c["value"]) for c in cookies)
    )
    return {text(name): text(value) for name, value in pairs if value is not None}


def _can_rebuild(request: scrapy.Request) -> bool:
    """Whether its class can be found by name, and has said what its constructor needs."""
    kind = type(request)
    if kind.__module__.startswith("scrapy."):
        return True
    maker = next(one for one in kind.__mro__ if "__init__" in vars(one))
    return (
        (maker.__module__.startswith("scrapy.") or "attributes" in vars(maker))
        and all(name.lstrip("_") in kind.attributes for name in getattr(request, "__dict__", ()))
        and values.loaded_class(f"{kind.__module__}:{kind.__qualname__}") is kind
    )


def _request_class(name: str | None) -> type[scrapy.Request]:
    """Only a class that the program has loaded already, and only a kind of request."""
    kind = values.loaded_class(name) if name else None
    return kind if kind and issubclass(kind, scrapy.Request) else scrapy.Request

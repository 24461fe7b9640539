"""Turns Scrapy's requests into ours, which the job can store, and back."""

from __future__ import annotations

import logging
from typing import Any

import attrs
import scrapy
from lxml import etree
from scrapy.http.request import NO_CALLBACK

from crawler.extensions.scrapy import proxies
from crawler.extensions.scrapy.components import taken_over
from crawler.extensions.scrapy.held import Held
from crawler.extensions.scrapy.playwright_pages import ask_for_rendering
from crawler.model import urls, values
from crawler.model.keys import request_key
from crawler.model.masking import mask_text
from crawler.scheduler.outcomes import REDIRECTS
from crawler.spider.request import Request, Tailored, link

_KEY = "scrapy"  # of our request's meta; part of the job format
# What lxml's XPath gives, as for the `link_text` of a CrawlSpider. It is stored as plain text.
_FoundText = etree._ElementUnicodeResult
_SIMPLE = (str, _FoundText, int, float, bool, type(None))
_RETRIED = (408, 429, *range(500, 600))
_STATUS_KEYS = ("handle_httpstatus_list", "handle_httpstatus_all", "dont_redirect", "dont_retry")

log = logging.getLogger("crawler")

values.add_kind(
    values.Kind("lxml text", _FoundText, lambda text: (str(text), None), lambda _, text, __: text)
)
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
        addon = taken_over(spider.crawler)
        self._has_cookies = self._settings.getbool("COOKIES_ENABLED") and not addon.has_own_cookies
        self._retries, self._follows = not addon.has_own_retries, not addon.has_own_redirects
        self._warned: set[str] = set()
        self._allows_all = self._settings.getbool("HTTPERROR_ALLOW_ALL")
        self._allowed = [int(code) for code in self._settings.getlist("HTTPERROR_ALLOWED_CODES")]
        self._usual_statuses = self._statuses({})

    def to_ours(
        self, theirs: scrapy.Request, in_memory: bool = False, key: str | None = None
    ) -> Request:
        """A `key` takes the place of our own duplicate key. An empty one filters nothing."""
        url, meta = urls.clean(theirs.url), theirs.meta
        ours = link(url, "parse") if url else Request(theirs.url, "parse")
        if url and (key or meta.get("dont_obey_robotstxt")):
            ours = Tailored(url, "parse")
            ours.key, ours.ignores_robots = key, bool(meta.get("dont_obey_robotstxt"))
        ours.errback, ours.method, ours.body = "failed", theirs.method, theirs.body
        ours.priority, ours.dont_filter = theirs.priority, theirs.dont_filter
        ours.headers = header_text(theirs.headers)
        if (jar := meta.get("cookiejar")) is not None:
            ours.session = f"cookiejar {jar}"
        else:
            ours.session = ""  # Scrapy's requests do not inherit their jar
        if meta.get("playwright"):
            ask_for_rendering(theirs, ours, self.warn_once)
        ours.dont_filter = ours.dont_filter or in_memory or key is not None
        stored = None if in_memory else self._as_data(theirs)
        if stored is None:
            stored = {"memory": self.held.add(duplicate_key(ours), theirs)}
        elif not (_is_simple(meta) and _is_simple(theirs.cb_kwargs)):
            stored["live"] = self.held.add(duplicate_key(ours), theirs)
        if key is not None and not theirs.dont_filter:
            stored["filtered"] = True  # by the project's filter, though not by ours
        ours.meta = {_KEY: stored}
        is_usual = meta.keys().isdisjoint(_STATUS_KEYS)
        if statuses := self._usual_statuses if is_usual else self._statuses(meta):
            ours.meta["handle_httpstatus_list"] = statuses
        if meta.get("dont_retry"):
            ours.retry = {"max_attempts": 1}
        elif meta.get("max_retry_times") is not None and self._retries:
            ours.retry = {"max_attempts": int(meta["max_retry_times"]) + 1}
        if meta.get("bindaddress"):
            self.warn_once('meta["bindaddress"] has no effect here')
        return ours

    def from_ours(self, ours: Request) -> scrapy.Request:
        stored = ours.meta[_KEY]
        if "memory" in stored:
            return self.held.get(duplicate_key(ours), stored["memory"])
        arguments = stored.get("arguments", {})
        if "live" in stored and (live := self.held.find(duplicate_key(ours), stored["live"])):
            arguments = arguments | {"meta": live.meta, "cb_kwargs": live.cb_kwargs}
        return _request_class(stored.get("class"))(
            stored.get("url", ours.url),
            method=stored.get("method", "GET"),
            headers={
                name: text.encode(errors="surrogateescape") for name, text in ours.headers.items()
            }
            | dict.fromkeys(stored.get("unset", ())),
            body=ours.body,
            priority=ours.priority,
            dont_filter=ours.dont_filter and "filtered" not in stored,
            **{
                name: getattr(self._spider, stored[name])
                for name in ("callback", "errback")
                if name in stored
            },
            **arguments,
        )

    def finish(self, ours: Request) -> None:
        if self.held:
            self.held.finish(duplicate_key(ours), ticket_of(ours))

    def discard(self, ours: Request) -> None:
        self.held.discard(duplicate_key(ours), ticket_of(ours))

    def uses_cookies(self, theirs: scrapy.Request) -> bool:
        return self._has_cookies and not theirs.meta.get("dont_merge_cookies")

    def cookies(self, theirs: scrapy.Request) -> list[str]:
        """Its own cookies, as the Set-Cookie headers that give them their scope."""
        given = theirs.cookies
        if not (given and self.uses_cookies(theirs)):
            return []
        listed: list[Any] = (
            [{"name": name, "value": value} for name, value in given.items()]
            if isinstance(given, dict)
            else given
        )
        usual = {"secure": theirs.url.startswith("https:")}
        return [_set_cookie(usual | one) for one in listed if one.get("value") is not None]

    def is_error(self, theirs: scrapy.Request, status: int) -> bool:
        """Whether an answer with that status goes to the errback, and not to the callback."""
        return status >= 400 and not self._allows(theirs.meta, status)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _as_data(self, theirs: scrapy.Request) -> dict[str, Any] | None:
        """None if some part of the request would not come back the same."""
        stored: dict[str, Any] = {}
        for name in "callback", "errback":
            if (method := getattr(theirs, name)) is not None:
                stored[name] = method is not NO_CALLBACK and _name_of(method, self._spider)
                if not stored[name]:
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
                is_simple = arguments.keys() == {"meta"} and _is_simple(meta := theirs.meta)
                stored["arguments"] = (
                    {"meta": {k: str(v) if type(v) is _FoundText else v for k, v in meta.items()}}
                    if is_simple
                    else values.copied(arguments, "Request")
                )
        except TypeError as error:
            return self._keep_in_memory(str(error))
        if kind is not scrapy.Request:
            stored["class"] = f"{kind.__module__}:{kind.__qualname__}"
        if unset := [name.decode() for name, listed in theirs.headers.items() if not listed]:
            stored["unset"] = unset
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
        follows = (
            self._follows and settings.getbool("REDIRECT_ENABLED") and not meta.get("dont_redirect")
        )
        stays = [*named, *(s for s in REDIRECTS if s in meta.get("handle_httpstatus_list", ()))]
        if meta.get("handle_httpstatus_all") or not follows:
            stays = list(REDIRECTS)
        retried = {*_RETRIED, *map(int, settings.getlist("RETRY_HTTP_CODES"))}
        if meta.get("dont_retry") or not settings.getbool("RETRY_ENABLED"):
            retried = set()
        return [
            status
            for status in range(300, 600)
            if (
                status in stays
                if status in REDIRECTS
                else self._allows(meta, status) and status not in retried
            )
        ]

    def _allows(self, meta: dict[str, Any], status: int) -> bool:
        if meta.get("handle_httpstatus_all") or self._allows_all:
            return True
        named = getattr(self._spider, "handle_httpstatus_list", ()) or self._allowed
        return status in meta.get("handle_httpstatus_list", named)


_OURS = {"url", "method", "headers", "body", "priority", "dont_filter", "callback", "errback"}
_UTF8 = "encoding", "utf-8"
_PROXY_LOGIN = proxies.HEADER.encode()


def duplicate_key(ours: Request) -> str | None:
    if ours.dont_filter:
        return None
    return request_key(ours.url, ours.method, ours.body, ours.session)


def ticket_of(ours: Request) -> str:
    """Empty unless the request, or the objects that it carries, are held in memory."""
    stored = ours.meta[_KEY]
    ticket: str = stored.get("memory") or stored.get("live", "")
    return ticket


def header_text(headers: scrapy.http.Headers) -> dict[str, str]:
    return {
        name.decode(): b", ".join(listed).decode(errors="surrogateescape")
        for name, listed in headers.items()
        if listed and name != _PROXY_LOGIN
    }


def _name_of(method: Any, spider: scrapy.Spider) -> str | None:
    """It is not its own `__name__` if it is private, or has been decorated without `wraps`."""
    if getattr(spider, name := getattr(method, "__name__", ""), None) == method:
        return name
    function = getattr(method, "__func__", method)
    names = (n for cls in type(spider).__mro__ for n, one in vars(cls).items() if one is function)
    return next((name for name in names if getattr(spider, name) == method), None)


def _is_simple(fields: dict[str, Any]) -> bool:
    return all(type(one) in _SIMPLE for one in fields.values())


def _set_cookie(cookie: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    scope = [f"; {key}={text(cookie[key])}" for key in ("domain", "path") if cookie.get(key)]
    secure = "; secure" if cookie["secure"] else ""
    return f"{text(cookie['name'])}={text(cookie['value'])}{''.join(scope)}{secure}"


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

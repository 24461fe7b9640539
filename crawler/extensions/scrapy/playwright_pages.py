"""Maps the `meta` keys of scrapy-playwright to our rendering, without importing that package."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import scrapy

from crawler.model import values
from crawler.spider.request import Render, Request

_ACT = "run_page_methods"  # the bridge's method; part of the job format
_READING = ("wait_for_", "screenshot", "pdf", "title", "content", "inner_", "text_content")
_WITHOUT_EFFECT = (
    "playwright_context_kwargs",
    "playwright_page_event_handlers",
    "playwright_page_goto_kwargs",
    "playwright_page_init_callback",
)
INCLUDED_PAGE = (
    'meta["playwright_page"] is closed before the callback runs, and has only url, content(), '
    "title() and close(). Move other steps into a PageMethod, which may be a function of the page"
)

values.add_kind(
    values.Kind(
        "page method",
        lambda cls: any(parent.__name__ == "PageMethod" for parent in cls.__mro__),
        lambda method: (values.attributes(method) | {"result": None}, None),
        lambda cls, content, _: values.with_attributes(cls, content),
    )
)


def ask_for_rendering(theirs: scrapy.Request, ours: Request, warn: Callable[[str], None]) -> None:
    meta = theirs.meta
    methods = _page_methods(meta)
    ours.render = Render(act=_ACT) if methods else True
    if (context := meta.get("playwright_context", "default")) != "default":
        ours.session = f"playwright context {context}"
    # A click or a script may place an order, so only a page that is just read is loaded again.
    if methods and theirs.method == "GET" and all(_only_reads(one.method) for one in methods):
        ours.idempotent = True
    for key in _WITHOUT_EFFECT:
        if meta.get(key):
            warn(f'meta["{key}"] has no effect here')
    if meta.get("playwright_include_page"):
        warn(INCLUDED_PAGE)


async def run_page_methods(request: scrapy.Request, page: Any) -> None:
    for one in _page_methods(request.meta):
        keywords = dict(one.kwargs)
        if callable(one.method):
            call = functools.partial(one.method, page)
        else:
            call = getattr(page, one.method)
            if one.method != "wait_for_timeout":
                keywords.pop("timeout", None)  # it would count the time in our queues
        result = call(*one.args, **keywords)
        one.result = await result if inspect.isawaitable(result) else result


def mark_rendered(response: scrapy.http.Response, request: scrapy.Request) -> None:
    response.flags.append("playwright")
    if request.meta.get("playwright_include_page"):
        request.meta["playwright_page"] = ClosedPage(response)


class ClosedPage:
    """Enough for the many callbacks that take the page only to read it and close it."""

    def __init__(self, response: scrapy.http.Response) -> None:
        self.url, self.context, self._response = response.url, self, response

    async def content(self) -> str:
        return self._response.text

    async def title(self) -> str:
        return self._response.css("title::text").get("").strip()

    async def close(self, **_: Any) -> None:
        pass

    def is_closed(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"page.{name}: {INCLUDED_PAGE}")


def _page_methods(meta: Mapping[str, Any]) -> list[Any]:
    methods = meta.get("playwright_page_methods") or ()
    return list(methods.values() if isinstance(methods, Mapping) else methods)


def _only_reads(method: Any) -> bool:
    return isinstance(method, str) and method.startswith(_READING)

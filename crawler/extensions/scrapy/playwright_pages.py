"""Maps the `meta` keys of scrapy-playwright to our rendering, without importing that package."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import scrapy
from multidict import CIMultiDict

from crawler.extensions.scrapy.finding import Finding
from crawler.model import urls, values
from crawler.model.task import Task
from crawler.spider.request import Render, Request
from crawler.spider.response import Response

_ACT = "run_page_methods"  # the bridge's method; part of the job format
_READING = ("wait_for_", "screenshot", "pdf", "title", "content", "inner_", "text_content")
_WITHOUT_EFFECT = (
    "playwright_context_kwargs",
    "playwright_page_event_handlers",
    "playwright_page_goto_kwargs",
    "playwright_page_init_callback",
)
_CLOSED = (
    'meta["playwright_page"] is open only in the callback of a queued request for an HTML page. '
    "Here it has only url, content(), title() and close()"
)
RENDERING = Finding(
    "differs",
    "a page's own requests count towards the rate, the domain's `timeout` bounds its "
    "PageMethods, and a page that fails after a click or a script is not loaded again",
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
    acts = methods or meta.get("playwright_include_page")
    ours.render = Render(act=_ACT) if acts else True
    if (context := meta.get("playwright_context", "default")) != "default":
        ours.session = f"playwright context {context}"
    # A click or a script may place an order, so only a page that is just read is loaded again.
    if acts and theirs.method == "GET" and all(_only_reads(one.method) for one in methods):
        ours.idempotent = True
    for key in _WITHOUT_EFFECT:
        if meta.get(key):
            warn(f'meta["{key}"] has no effect here')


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
    is_lent = isinstance(request.meta.get("playwright_page"), LentPage)
    if request.meta.get("playwright_include_page") and not is_lent:
        request.meta["playwright_page"] = ClosedPage(response)


async def as_shown(document: Response, page: Any) -> Response:
    """The answer, with what its page holds now."""
    headers = CIMultiDict(document.headers)
    headers["Content-Type"] = "text/html; charset=utf-8"
    shown = Response(
        urls.clean(page.url) or document.url,
        status=document.status,
        headers=headers,
        body=(await page.content()).encode(errors="replace"),
        request=document.request,
    )
    shown._task = document._task
    return shown


class LentPage:
    """The live page. Its tab is the renderer's, which closes it after the callback."""

    def __init__(self, page: Any, task: Task) -> None:
        self._page, self._task = page, task

    @property
    def context(self) -> LentPage:
        return self

    async def close(self, **_: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name != "url" and not _only_reads(name):
            self._task.acted_in = "callback"  # from here on, a failure does not load it again
        return getattr(self._page, name)


class ClosedPage:
    """Stands in where there is no tab, as for an answer that is no HTML."""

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
        raise AttributeError(f"page.{name}: {_CLOSED}")


def _page_methods(meta: Mapping[str, Any]) -> list[Any]:
    methods = meta.get("playwright_page_methods") or ()
    return list(methods.values() if isinstance(methods, Mapping) else methods)


def _only_reads(method: Any) -> bool:
    return isinstance(method, str) and method.startswith(_READING)

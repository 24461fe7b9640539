"""Runs the spider's `on_request`, which may itself fetch, without a deadlock."""

from __future__ import annotations

import asyncio

from crawler import urls
from crawler.engine.parts import CALLER, Caller, Parts
from crawler.request import Request, clean_url, from_spec, to_spec
from crawler.task import Task

_PATIENCE = 0.02


def begin(parts: Parts, task: Task) -> asyncio.Task[Request]:
    return asyncio.create_task(_run(parts, task))


async def in_time(parts: Parts, hook: asyncio.Task[Request]) -> bool:
    """Wait for the hook. False as soon as an inline fetch may need the slot that it holds."""
    try:
        while not (await asyncio.wait([hook], timeout=_PATIENCE))[0]:
            if parts.inline_fetches:
                return False
    except asyncio.CancelledError:
        hook.cancel()
        raise
    return True


async def _run(parts: Parts, task: Task) -> Request:
    CALLER.set(Caller(task.trusted, task.spec.session, in_hook=True, may_use_cache=False))
    request = from_spec(task.spec, parts.spider)
    request.url = task.url
    if task.method != request.method:
        request.method, request.body = task.method, b""
    request = await parts.spider.on_request(request) or request
    url = clean_url(request)
    if url is None or urls.locate(url)[0] != urls.locate(task.url)[0]:
        raise ValueError("on_request() may change a URL's path and query, but not its origin")
    if request.method != task.method:
        raise ValueError("on_request() may not change a request's method")
    request.url, request.body = url, to_spec(request, url, None, parts.spider).body
    return request

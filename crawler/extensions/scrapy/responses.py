"""Turns our answers and failures into those that Scrapy's code expects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import scrapy
from scrapy import exceptions
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes

from crawler.engine.extension import Services
from crawler.model.errors import Failure
from crawler.model.stored_request import Hop
from crawler.spider.response import Response

_BY_REASON = {
    "robots": exceptions.IgnoreRequest,
    "offsite": exceptions.IgnoreRequest,
    "private": exceptions.IgnoreRequest,
    "max_pages": exceptions.IgnoreRequest,
    "redirect_loop": exceptions.IgnoreRequest,
    "too_large": exceptions.DownloadCancelledError,
    "invalid": exceptions.UnsupportedURLSchemeError,
}
_BY_ERROR = {
    "dns": exceptions.CannotResolveHostError,
    "refused": exceptions.DownloadConnectionRefusedError,
    "timeout": exceptions.DownloadTimeoutError,
    "body": exceptions.ResponseDataLossError,
}


def after_redirects(request: scrapy.Request, hops: Sequence[Hop]) -> scrapy.Request:
    """The request for the last hop, as Scrapy's redirect middleware would have made it."""
    last, meta = hops[-1], dict(request.meta)
    meta["redirect_times"] = meta.get("redirect_times", 0) + len(hops)
    visited = [request.url, *(hop.url for hop in hops[:-1])]
    meta["redirect_urls"] = [*meta.get("redirect_urls", ()), *visited]
    meta["redirect_reasons"] = [*meta.get("redirect_reasons", ()), *(hop.status for hop in hops)]
    body = request.body if last.method == request.method else b""
    kept = {name: getattr(request, name) for name in scrapy.Request.attributes}
    changes: dict[str, Any] = {
        "url": last.url,
        "method": last.method,
        "body": body,
        "meta": meta,
        "cookies": None,
    }
    return scrapy.Request(**kept | changes)


def to_scrapy(response: Response, request: scrapy.Request) -> scrapy.http.Response:
    headers = Headers()
    for name, value in response.headers.items():
        if name.lower() != "content-encoding":  # the body is decoded
            headers.appendlist(name, value.encode(errors="surrogateescape"))
    is_same = response.url == response.request.url
    url, body = request.url.partition("#")[0] if is_same else response.url, response.body
    kind = responsetypes.from_args(headers=headers, url=url, body=body)
    return kind(url, status=response.status, headers=headers, body=body, request=request)


def exception_for(failure: Failure) -> Exception:
    """What Scrapy's downloader would have raised."""
    if failure.reason == "robots":
        return exceptions.IgnoreRequest("Forbidden by robots.txt")
    error = next((attempt.error for attempt in Services.task_of(failure).attempts[-1:]), None) or ""
    kind = _BY_REASON.get(failure.reason) or _BY_ERROR.get(error.partition(":")[0])
    return (kind or exceptions.DownloadFailedError)(failure.explanation)

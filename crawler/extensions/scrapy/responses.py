"""Turns our answers and failures into those that Scrapy's code expects."""

from __future__ import annotations

from typing import Any

import scrapy
from multidict import CIMultiDict, CIMultiDictProxy
from scrapy import exceptions
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes

from crawler.extensions.scrapy import versions
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.errors import Failure
from crawler.spider.response import Response

_IGNORED = ("robots", "offsite", "private", "max_pages", "redirect_loop")


def to_scrapy(response: Response, request: scrapy.Request) -> scrapy.http.Response:
    headers = Headers()
    for name, value in response.headers.items():
        if name.lower() != "content-encoding":  # the body is decoded
            headers.appendlist(name, value.encode(errors="surrogateescape"))
    is_same = response.url == response.request.url
    url, body = request.url.partition("#")[0] if is_same else response.url, response.body
    kind = responsetypes.from_args(headers=headers, url=url, body=body)
    return kind(url, status=response.status, headers=headers, body=body, request=request)


def as_decoded(own: scrapy.http.Response, body: bytes) -> scrapy.http.Response:
    """A handler's own answer, whose body our client may have had to decode."""
    if own.headers.pop("Content-Encoding", None) is None:
        return own
    if not type(own).__module__.startswith("scrapy."):
        return own.replace(body=body)
    kept: Any = {name: getattr(own, name) for name in scrapy.http.Response.attributes}
    return responsetypes.from_args(own.headers, own.url, body=body)(**kept | {"body": body})


def to_raw(response: scrapy.http.Response) -> RawResponse:
    """Without its framing, which was that of the body before someone had read it."""
    fields = CIMultiDict(
        (name.decode(errors="replace"), value.decode(errors="surrogateescape"))
        for name, values in response.headers.items()
        if name not in (b"Content-Length", b"Transfer-Encoding")
        for value in values
    )
    return RawResponse(response.status, CIMultiDictProxy(fields), response.body)


def exception_for(failure: Failure) -> Exception:
    """What Scrapy's downloader would have raised."""
    if failure.reason == "robots":
        return exceptions.IgnoreRequest("Forbidden by robots.txt")
    if failure.reason in _IGNORED:
        return exceptions.IgnoreRequest(failure.explanation)
    attempts = failure._task.attempts if failure._task else ()
    cause = "invalid" if failure._task and failure._task.is_invalid else failure.reason
    if attempts and cause not in ("too_large", "invalid"):
        cause = (attempts[-1].error or "").partition(":")[0]
    return versions.download_error(cause, failure.explanation)

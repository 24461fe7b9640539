"""What HTTP lets a browser cache, kept in memory for one run."""

from __future__ import annotations

import math
import re
from collections import OrderedDict
from typing import NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.extensions.render.visit import SubRequest
from crawler.scheduler.retry.backoff import parse_retry_after
from crawler.spider.response import Response

CALLS = ("xhr", "fetch")

_MAX_BYTES = 64 * 2**20
_OVERHEAD = 2048  # of an entry, beside its body
_MAX_AGE = re.compile(r'(?:^|[\s,])max-age="?([0-9]{1,12})')


class _Entry(NamedTuple):
    response: Response
    varied: dict[str, str | None]  # the request's headers that its Vary names
    expires: float


class HttpCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str | None], _Entry] = OrderedDict()
        self._bytes = 0

    def get(self, url: str, request: SubRequest, owner: str, now: float) -> Response | None:
        sent = CIMultiDict(request.headers)
        if request.method != "GET":
            self._drop((url, owner))  # what it changes is no longer as it was
        elif "no-cache" not in sent.get("Cache-Control", "") and "Range" not in sent:
            for key in (url, owner), (url, None):
                entry = self._entries.get(key)
                if entry and entry.expires > now and _varied(entry.response, sent) == entry.varied:
                    self._entries.move_to_end(key)
                    return entry.response
        return None

    def put(
        self, url: str, request: SubRequest, owner: str, response: Response, now: float
    ) -> None:
        sent, headers = CIMultiDict(request.headers), response.headers.copy()
        control, varied = (
            ",".join(headers.getall("Cache-Control", ())).lower(),
            _varied(response, sent),
        )
        if request.method != "GET" or response.status not in (200, 203, 301, 308) or "*" in varied:
            return
        is_file = request.kind not in (*CALLS, "document")
        if not (lifetime := _lifetime(response, control, is_file, now)):
            return
        # Identities share only a file that cannot have been made for one of them.
        is_personal = "Cookie" in sent or "Authorization" in sent or "Set-Cookie" in headers
        is_shared = (
            is_file and "private" not in control and (not is_personal or "public" in control)
        )
        headers.popall("Set-Cookie", None)
        kept = Response(
            url,
            status=response.status,
            headers=CIMultiDictProxy(headers),
            body=response.body,
            request=response.request,
        )
        kept._private = response._private
        self._drop(key := (url, None if is_shared else owner))
        self._entries[key] = _Entry(kept, varied, math.inf if is_file else now + lifetime)
        self._bytes += len(kept.body) + _OVERHEAD
        while self._bytes > _MAX_BYTES:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: tuple[str, str | None]) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= len(entry.response.body) + _OVERHEAD


def _lifetime(response: Response, control: str, is_file: bool, now: float) -> float:
    headers = response.headers
    if "no-store" in control or "no-cache" in control:
        return 0
    if max_age := _MAX_AGE.search(control):
        return int(max_age[1])
    if "Expires" in headers:
        is_date = not headers["Expires"].strip().isdigit()
        return (is_date and parse_retry_after(headers["Expires"], headers.get("Date"), now)) or 0
    return math.inf if is_file and ("Last-Modified" in headers or "ETag" in headers) else 0


def _varied(response: Response, sent: CIMultiDict[str]) -> dict[str, str | None]:
    names = re.findall(r"[^,\s]+", ",".join(response.headers.getall("Vary", ())).lower())
    return {name: sent.get(name) for name in names}

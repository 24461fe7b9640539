"""Refuses a part of an answer, where the whole was asked for."""

from __future__ import annotations

import re

from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.scheduler.outcomes import Kind

_FROM_THE_START = re.compile(r"bytes[ =]+0-([0-9]{1,18})/([0-9]{1,18})")


def refuse_unasked_part(request: RawRequest, response: RawResponse) -> None:
    if response.status != 206 or "Range" in request.headers or request.method == "HEAD":
        return
    extent = response.headers.get("Content-Range", "").lower()
    if extent and not extent.startswith("bytes"):
        return  # an API's page of a list, such as `items 0-24/100`, is a whole document
    found = _FROM_THE_START.fullmatch(extent)
    size = str(int(found[1]) + 1) if found else ""
    if found and size == found[2] == response.headers.get("Content-Length", size):
        return
    raise Fault(Kind.TRANSIENT, "body: the site sent only a part (206), which we did not ask for")

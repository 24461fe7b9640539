"""Turns the browser's paused requests into ours, and our answers into the browser's."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable

from crawler.extensions.render.devtools import Message
from crawler.extensions.render.visit import SubRequest
from crawler.fetch.transport.protocol import RawResponse
from crawler.spider.charset import page_encoding
from crawler.spider.content_type import content_type

# These describe the bytes on the wire, or invite the browser to make connections of its own.
_OF_THE_WIRE = frozenset(
    {
        "alt-svc",
        "connection",
        "connection-allowlist",
        "content-encoding",
        "content-length",
        "keep-alive",
        "nel",
        "report-to",
        "reporting-endpoints",
        "transfer-encoding",
    }
)
# The document's cookies are in the jar already, and may have been replaced there since.
_NOT_FOR_THE_DOCUMENT = _OF_THE_WIRE | {"content-disposition", "content-type", "set-cookie"}
# A hidden tab does not obey the browser's WebRTC flag, so each document forbids WebRTC itself.
_NO_WEBRTC = ("Connection-Allowlist", '("*://*:*"); redirects=allow; webrtc=block')
# No script can look into a closed shadow root that the markup declares.
_CLOSED_ROOT = re.compile(rb"""(<template\s[^<>]{0,200}?shadowrootmode=["']?)closed""")


def sub_request(paused: Message, user_agent: str, main_frame: str) -> SubRequest:
    request = paused["request"]
    headers = {
        name: value
        for name, value in request["headers"].items()
        if not name.lower().startswith(("user-agent", "sec-ch-ua"))
    }
    headers["User-Agent"] = user_agent
    kind = paused["resourceType"].lower()
    if kind == "xhr" and headers.get("Accept") == "text/event-stream":
        kind = "eventsource"
    body = b"".join(b64decode(part.get("bytes", "")) for part in request.get("postDataEntries", ()))
    is_navigation = kind == "document" and paused["frameId"] == main_frame
    return SubRequest(request["url"], request["method"], headers, body, kind, is_navigation)


def answer(response: RawResponse) -> Message:
    return _fulfilment(response.status, _headers(response, _OF_THE_WIRE), response.body)


def document_answer(document: RawResponse) -> Message:
    """Always a 200, or the browser might show an error page of its own."""
    kind, label = content_type(document.headers)
    if kind != "application/xhtml+xml":
        kind = "text/html"
    if page_encoding(label, document.body) == "utf-8":  # which browsers do not guess
        label = "utf-8"
    declared = ("Content-Type", f"{kind};charset={label}" if label else kind)
    headers = [*_headers(document, _NOT_FOR_THE_DOCUMENT), declared]
    return _fulfilment(200, headers, _CLOSED_ROOT.sub(rb"\1open", document.body))


def _headers(response: RawResponse, dropped: frozenset[str]) -> list[tuple[str, str]]:
    return [pair for pair in response.headers.items() if pair[0].lower() not in dropped]


def _fulfilment(status: int, headers: Iterable[tuple[str, str]], body: bytes) -> Message:
    # In binary, since a header need not be UTF-8.
    lines = "\0".join(f"{name}: {value}" for name, value in (*headers, _NO_WEBRTC))
    return {
        "responseCode": status,
        "responsePhrase": "-",  # without one, a status that the browser does not know is refused
        "binaryResponseHeaders": b64encode(lines.encode("utf-8", "surrogateescape")).decode(),
        "body": b64encode(body).decode(),
    }

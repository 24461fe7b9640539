"""Headers as HTTP/2 has them: a request's list of fields, and an answer's compressed block."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import cast

from jh2._hazmat import Decoder, HPACKError, OversizedHeaderListError
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.fetch.transport.http1.connection import request_head
from crawler.fetch.transport.http1.head import IS_NAME, MAX_HEADERS, SPELLINGS, not_http
from crawler.fetch.transport.http1.parser import MAX_HEAD_SIZE
from crawler.fetch.transport.http2.frames import Violation
from crawler.fetch.transport.protocol import RawRequest, RawResponse
from crawler.scheduler.outcomes import Kind

# A name, a value, and whether it stays out of the table of compression.
Field = tuple[bytes, bytes, bool]

_OF_A_CONNECTION = (b"connection", b"host", b"keep-alive", b"proxy-connection", b"upgrade")
_SECRETS = (b"authorization", b"cookie", b"proxy-authorization")  # RFC 7541, 7.1.3
_HAS_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search
_MAX_CACHED = 512  # bytes of one field


def request_fields(request: RawRequest) -> list[Field]:
    """The same headers as over HTTP/1.1. A ValueError says that they cannot be sent."""
    line, headers = request_head(request, upgrades=False)
    target = line[len(request.method) + 1 : -len(" HTTP/1.1")]
    pseudo = (":method", request.method), (":scheme", "https"), (":authority", headers["Host"])
    fields = [_request_field(*one) for one in (*pseudo, (":path", target))]
    for name, value in headers.items():
        if name.startswith(":"):
            raise ValueError("a header's name starts with a colon")
        fields.append(_request_field(name, value))
    return list(filter(None, fields))


def _request_field(name: str, value: str) -> Field | None:
    return (_cached_encode if len(value) < _MAX_CACHED else _encode)(name, value)


def _encode(name: str, value: str) -> Field | None:
    key = name.lower().encode("utf-8", "surrogateescape")
    text = value.strip(" \t").encode("utf-8", "surrogateescape")
    if _HAS_CONTROL(key + text):
        raise ValueError("a header holds a line break or another control character")
    if key in _OF_A_CONNECTION or (key == b"te" and text.lower() != b"trailers"):
        return None  # a server must refuse these (RFC 9113, 8.2.2)
    return key, text, key in _SECRETS


_cached_encode = lru_cache(maxsize=256)(_encode)


def too_many_bytes() -> Violation:
    return Violation(f"more than {MAX_HEAD_SIZE // 1024} KB of headers", Kind.TOO_LARGE)


def decompress(decoder: Decoder, block: bytes) -> list[Field]:
    try:
        _check_layout(block)
        return cast(list[Field], decoder.decode(block, raw=True))
    except OversizedHeaderListError:
        raise too_many_bytes() from None
    except (HPACKError, IndexError):
        raise Violation("its headers cannot be decompressed") from None


def _check_layout(block: bytes) -> None:
    """Steps over a block's entries (RFC 7541, 6). An IndexError says that the last is cut off.

    jh2 panics on such a block, and its time grows with the square of the number of entries.
    """
    at, end = 0, len(block)
    for _ in range(MAX_HEADERS + 2):  # with the status, and a step to see the end
        if at == end:
            return
        first = block[at]
        if first & 0x80:
            mask, texts = 0x7F, 0  # a field from the table
        elif first & 0xE0 == 0x20:
            mask, texts = 0x1F, 0  # a new size for the table
        else:
            mask = 0x3F if first & 0x40 else 0x0F
            texts = 1 if first & mask else 2  # a value, after a name unless the table has it
        at = _long_integer(block, at, mask)[1] if first & mask == mask else at + 1
        for _ in range(texts):
            length = block[at] & 0x7F
            at = sum(_long_integer(block, at, 0x7F)) if length == 0x7F else at + 1 + length
    raise Violation(f"more than {MAX_HEADERS:,} headers", Kind.TOO_LARGE)


def _long_integer(block: bytes, at: int, number: int) -> tuple[int, int]:
    """One that did not fit into its first byte, and where it ends."""
    for shift in 0, 7, 14, 21:
        at += 1
        number += (block[at] & 0x7F) << shift
        if block[at] < 0x80:
            return number, at + 1
    raise IndexError


def response_head(fields: list[Field]) -> RawResponse:
    """Raises a Fault if the answer is ambiguous. A header with an invalid name is left out."""
    name, status, _ = fields[0] if fields else (b"", b"", False)
    if name != b":status" or len(status) != 3 or not status.isdigit():
        raise not_http("it has no status")
    pairs = [
        (_cached_decode if len(name) + len(value) < _MAX_CACHED else _decode)(name, value)
        for name, value, _ in fields[1:]
    ]
    return RawResponse(int(status), CIMultiDictProxy(CIMultiDict(filter(None, pairs))))


def _decode(name: bytes, value: bytes) -> tuple[str, str] | None:
    key, text = name.decode("latin-1").lower(), value.decode("utf-8", "surrogateescape")
    if "\n" in text or "\r" in text or "\0" in text:
        raise not_http("a header holds a line break or a NUL byte")
    if key == ":status":
        raise not_http("it has two statuses")
    if key == "transfer-encoding":  # its body may or may not be in chunks
        raise not_http("HTTP/2 has no Transfer-Encoding")
    return (SPELLINGS.get(key, key), text.strip(" \t")) if IS_NAME(key) else None


# A site repeats most of its headers in every response.
_cached_decode = lru_cache(maxsize=1024)(_decode)

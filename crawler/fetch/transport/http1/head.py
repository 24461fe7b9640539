"""Reads a response's status line and headers, by Chromium's rules."""

from __future__ import annotations

import re
from functools import lru_cache

from aiohttp import hdrs
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy, istr

from crawler.fetch.transport.protocol import Fault
from crawler.scheduler.outcomes import Kind

MAX_HEADERS = 1000

_MAX_CACHED_HEAD = 2**13
_MAX_LENGTH_DIGITS = 18
_CLEAN_STATUS = re.compile(rb"HTTP/1\.([01]) ([0-9]{3})(?: [^\r\n\0]*)?")
_VERSION = re.compile(r"http/([0-9])[^.]*\.([0-9])", re.IGNORECASE)
_CODE = re.compile(r" +0*([0-9]+)")
IS_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+").fullmatch
_LINE_ENDS = re.compile(r"[\r\n]+")
# Well-known names have one spelling whatever the site's, so `dict(response.headers)` is usable.
SPELLINGS = {name.lower(): name for name in vars(hdrs).values() if isinstance(name, istr)}


class Head(Struct, gc=False):
    status: int
    headers: CIMultiDictProxy[str]
    is_http_11: bool
    is_clean: bool  # nothing had to be passed over or guessed


def not_http(why: str) -> Fault:
    return Fault(Kind.TRANSIENT, f"protocol: the answer is not valid HTTP ({why})")


def past_limit(what: str) -> Fault:
    return Fault(Kind.TOO_LARGE, f"too_large: The answer has {what}")


def parse_head(data: bytes) -> Head:
    """`data` runs from "HTTP" to the end of the last header, without its line end."""
    first, *lines = data.split(b"\r\n")
    read = _cached_field if len(data) <= _MAX_CACHED_HEAD else _clean_field
    start, fields = _CLEAN_STATUS.fullmatch(first), list(filter(None, map(read, lines)))
    if start and len(fields) == len(lines):
        status, is_http_11, is_clean = int(start[2]), start[1] == b"1", True
    elif b"\0" in data:
        raise not_http("a header holds a NUL byte")
    else:
        status_line, *others = _LINE_ENDS.split(data.decode("utf-8", "surrogateescape"))
        status, is_http_11 = _sloppy_status(status_line)
        fields, is_clean = _sloppy_fields(others), False
    if len(fields) > MAX_HEADERS:
        raise past_limit(f"more than {MAX_HEADERS:,} headers")
    return Head(status, CIMultiDictProxy(CIMultiDict(fields)), is_http_11, is_clean)


def announced_length(values: list[str]) -> int | None:
    """None if Content-Length cannot be read. Two that differ could each be the true one."""
    text = values[0]
    if len(values) > 1 or "," in text:
        text, *others = set(list_items(values))
        if others:
            raise not_http("it has Content-Length headers that differ")
    digits = text.lstrip("0")
    if text.isascii() and text.isdigit() and len(digits) <= _MAX_LENGTH_DIGITS:
        return int(digits or 0)
    return None


def list_items(values: list[str]) -> list[str]:
    return [item.strip(" \t") for item in ",".join(values).lower().split(",")]


def _clean_field(line: bytes) -> tuple[str, str] | None:
    name, colon, value = line.decode("utf-8", "surrogateescape").partition(":")
    if not (colon and IS_NAME(name)) or "\n" in value or "\r" in value or "\0" in value:
        return None
    return SPELLINGS.get(name.lower(), name), value.strip(" \t")


# A site repeats most of its header lines in every response.
_cached_field = lru_cache(maxsize=1024)(_clean_field)


def _sloppy_status(line: str) -> tuple[int, bool]:
    """Without a code it is 200, and without a version HTTP/1.0."""
    version, code = _VERSION.match(line), _CODE.match(line, max(line.find(" "), 0))
    if code and len(code[1]) > 9:
        raise not_http("its status code is too long")
    return int(code[1]) if code else 200, bool(version and version.groups() >= ("1", "1"))


def _sloppy_fields(lines: list[str]) -> list[tuple[str, str]]:
    """A line that starts with a blank continues the one before. One that is no header is left."""
    fields: list[tuple[str, list[str]]] = []
    parts: list[str] = []
    for line in lines:
        if line.startswith((" ", "\t")):
            parts.append(line.lstrip(" \t"))
            continue
        name, colon, value = line.partition(":")
        name, parts = name.rstrip(" \t"), [value]
        if colon and IS_NAME(name):
            fields.append((SPELLINGS.get(name.lower(), name), parts))
    return [(name, " ".join(parts).strip(" \t")) for name, parts in fields]

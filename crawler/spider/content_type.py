"""What kind of content an answer has, by the Fetch and MIME Sniffing standards."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from multidict import CIMultiDict, CIMultiDictProxy

HTML_TYPES = frozenset({"text/html", "application/xhtml+xml"})

_UNKNOWN = ("unknown/unknown", "application/unknown")
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_QUOTED = r'"((?:[^"\\]|\\.)*+)"?'
_VALUES = re.compile(rf'(?:[^",]|{_QUOTED})+')
# The standard allows only a semicolon after the type. Chromium also stops at a blank or a comment.
_TYPE = re.compile(rf"[ \t]*({_TOKEN}/{_TOKEN})(?![^ \t;(])")
_PARAMETER = re.compile(rf";[ \t]*([^;=]*)(?:=(?:{_QUOTED}[^;]*|([^;]*)))?")
_ESCAPE = re.compile(r"\\(.)")

_SNIFFED_BYTES = 1445
_HTML_START = re.compile(
    rb"<(?:!doctype html|html|head|script|iframe|h1|div|font|table|a|style|title|b|body|br|p)[\s>]"
    rb"|<!--",
    re.IGNORECASE,
)
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")


def content_type(headers: Mapping[str, str]) -> tuple[str, str | None]:
    """The media type, which is empty if the headers do not tell, and the charset's label."""
    if isinstance(headers, (CIMultiDictProxy, CIMultiDict)):
        return _extract(",".join(headers.getall("Content-Type", ())))
    return _extract(headers.get("Content-Type", ""))


def media_type(headers: Mapping[str, str]) -> str:
    return content_type(headers)[0]


def sniffed_type(body: bytes) -> str:
    """The media type of a body whose headers do not tell."""
    start = body[:_SNIFFED_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if _HTML_START.match(start):
        return "text/html"
    if start.startswith(b"<?xml"):
        return "text/xml"
    if start.startswith(b"%PDF-"):
        return "application/pdf"
    is_text = start.startswith((b"\xfe\xff", b"\xff\xfe")) or not _BINARY.search(start)
    return "text/plain" if is_text else "application/octet-stream"


@lru_cache(maxsize=64)
def _extract(header: str) -> tuple[str, str | None]:
    """The last type counts. It keeps the charset of the same type before it."""
    kind, charset = "", None
    for value in _VALUES.finditer(header):
        if (found := _TYPE.match(value[0])) and found[1] != "*/*":
            before, kind = kind, found[1].lower()
            charset = _charset(value[0]) or (charset if kind == before else None)
    return "" if kind in _UNKNOWN else kind, charset


def _charset(value: str) -> str | None:
    for name, quoted, plain in _PARAMETER.findall(value):
        if name.lower() == "charset" and (label := _ESCAPE.sub(r"\1", quoted) or plain.strip()):
            return str(label)
    return None

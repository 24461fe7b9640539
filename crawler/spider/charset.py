"""Which encoding a page has, by the HTML standard. frostwork knows the labels, and guesses."""

from __future__ import annotations

import re

from frostwork import encoding as frostwork

from crawler.model.charsets import html_encoding, read_bom

# It starts at the sign, because a search for one fixed byte is several times quicker.
_QUOTED_CHARSET = re.compile(
    rb"""=(?:(?<=(?i:charset)=)|(?<=(?i:charset)\s=))\s*(["'])([\w:.-]+)\1"""
)


def page_encoding(label: str | None, body: bytes) -> str:
    """By the byte order mark, the header's `label`, the page's own word, and then its bytes."""
    if label == "utf-8" and body[:1] == b"<":  # as most pages are
        return label
    known = read_bom(body)[0] or (label and label.isascii() and frostwork.codec_name(label))
    if known:
        return known
    if body[-5:].lower() == b"<meta":
        body += b" "  # frostwork panics when this tag's name is the last thing in a page
    if declared := frostwork.declared_encoding(body):
        return frostwork.codec_name(declared) or declared
    # It misses a charset that has quotes of its own inside `content`.
    return html_encoding(_QUOTED_CHARSET.sub(rb"=\2 ", body))


def decode(body: bytes, encoding: str) -> str:
    body = body.removeprefix(read_bom(body)[1])
    if frostwork.resolve_label(encoding):
        return frostwork.decode(body, encoding)
    return body.decode(encoding, "replace")  # one of Python's, which a spider has asked for

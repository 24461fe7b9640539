"""Which encoding a page has, by the HTML standard. w3lib knows the labels, and guesses."""

from __future__ import annotations

import re

from w3lib import encoding as w3lib

# It starts at the sign, because a search for one fixed byte is several times quicker.
_QUOTED_CHARSET = re.compile(
    rb"""=(?:(?<=(?i:charset)=)|(?<=(?i:charset)\s=))\s*(["'])([\w:.-]+)\1"""
)


def page_encoding(label: str | None, body: bytes) -> str:
    """By the byte order mark, the header's `label`, the page's own word, and then its bytes."""
    if label == "utf-8" and body[:1] == b"<":  # as most pages are
        return label
    known = w3lib.read_bom(body)[0] or (label and label.isascii() and w3lib.resolve_encoding(label))
    if known:
        return known
    if body[-5:].lower() == b"<meta":
        body += b" "  # w3lib panics when this tag's name is the last thing in a page
    if declared := w3lib.html_body_declared_encoding(body):
        return declared
    # w3lib misses a charset that has quotes of its own inside `content`.
    return w3lib.html_encoding(None, _QUOTED_CHARSET.sub(rb"=\2 ", body))


def decode(body: bytes, encoding: str) -> str:
    return w3lib.to_unicode(body.removeprefix(w3lib.read_bom(body)[1] or b""), encoding)

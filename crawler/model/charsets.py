"""Encodings by the names of Python's codecs.

They come from frostwork and not from a new w3lib, which would change how a Scrapy project that
pins an older one reads its pages.
"""

from __future__ import annotations

from frostwork.encoding import bom_encoding, codec_name, detect_encoding


def read_bom(data: bytes) -> tuple[str | None, bytes]:
    """The encoding that a byte order mark names, and that mark."""
    if found := bom_encoding(data):
        return codec_name(found[0]), data[: found[1]]
    return None, b""


def html_encoding(body: bytes) -> str:
    """By its byte order mark, its own word, and then a guess."""
    return codec_name(detect_encoding(body)) or "utf-8"

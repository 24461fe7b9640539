"""A rendered page's event stream or WebSocket, which is one record from its head to its end.

What the site sent is the record's body. Of what the page sent, only a digest of each message is
kept, with its place in that body.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from crawler.extensions.archive import matching

_ENDS = {None: "closed", "disconnect": "broken"}  # by WARC-Truncated; any other was left open
_IS_CONTROL = 0x08


class Said(NamedTuple):
    after: int  # bytes from the site
    message: str


def message_of(frame: bytes) -> str | None:
    """The digest of what a client's WebSocket frame says. None for a pong or a close."""
    if frame[0] & _IS_CONTROL:
        return None
    start = {126: 4, 127: 10}.get(frame[1] & 0x7F, 2)
    mask, data = frame[start : start + 4], frame[start + 4 :]
    masks = (mask * (len(data) // 4 + 1))[: len(data)]
    plain = (int.from_bytes(data) ^ int.from_bytes(masks)).to_bytes(len(data))
    return matching.key_of("", "", plain)[:8]


def described(cut_by: str | None, said: Iterable[Said]) -> str:
    return " ".join([_ENDS.get(cut_by, "open"), *(f"{at}:{message}" for at, message in said)])

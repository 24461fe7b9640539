"""Finds where a response's head and body begin and end, by Chromium's rules. It does no I/O.

aiohttp's parser refuses much that browsers read, and what it has refused cannot be taken back.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.fetch.transport.http1.head import (
    Head,
    announced_length,
    list_items,
    not_http,
    parse_head,
    past_limit,
)
from crawler.fetch.transport.protocol import Fault
from crawler.scheduler.outcomes import NEEDS_HTTP2, Kind

MAX_HEAD_SIZE = 256 * 1024
MAX_CHUNK_LINE = 16 * 1024
HEAD_END = re.compile(rb"\n\r?\n")
NO_BODY = (101, 204, 205, 304)

_MAX_JUNK = 4  # bytes before the status line, apart from empty lines
_CHUNK_SIZE = re.compile(rb"0*([0-9A-Fa-f]{1,15})( *)(?:;[^\n]*?)?(\r?)\n")
_HTTP2_GREETING = re.compile(rb"\0\0.[\x04\x07]\0{5}", re.DOTALL)  # SETTINGS or GOAWAY
_HEX = re.compile(rb"[0-9A-Fa-f]{0,16} {0,16}")

# A state takes the bytes and where to start in them, and returns how far it got.
State = Callable[["ResponseParser", bytes, int], int]


def cut_off() -> Fault:
    return Fault(Kind.TRANSIENT, "body: the body was cut off")


class ResponseParser:
    """One response. The result does not depend on how its bytes are split over `feed` calls."""

    __slots__ = (
        "_head_only",
        "_head_room",
        "_left",
        "_may_lack_head",
        "_state",
        "_unread",
        "_upgrades",
        "done",
        "ends_at_close",
        "head",
        "length",
        "pieces",
        "reusable",
    )

    def __init__(
        self, head_only: bool = False, may_lack_head: bool = False, upgrades: bool = False
    ) -> None:
        self.head: Head | None = None
        self.pieces: list[bytes] = []  # of the body; the reader takes them away
        self.length = 0  # the announced length, if that is what ends the body
        self.ends_at_close = self.done = False
        self.reusable = True  # whether the connection may carry another request after it
        self._head_only, self._may_lack_head = head_only, may_lack_head
        self._upgrades = upgrades  # what follows a 101 is then read as its body
        self._head_room = MAX_HEAD_SIZE
        self._state: State = ResponseParser._head
        self._unread = b""
        self._left = 0

    def feed(self, data: bytes) -> None:
        """Raises a Fault if the response cannot be read. What came before the fault stands."""
        data, at = self._unread + data, 0
        while at < len(data):
            state, start = self._state, at
            at = state(self, data, at)
            if at == start and state is self._state:
                break
        self._unread = data[at:]

    def feed_eof(self, is_reset: bool) -> None:
        """The connection has ended, after the head."""
        if not self.done and (is_reset or not self.ends_at_close):
            raise cut_off()
        self.done = True

    def _head(self, data: bytes, at: int) -> int:
        start = at if data.startswith(b"HTTP", at) else self._skip_junk(data, at)
        if self.head:
            return at
        end = HEAD_END.search(data, start, at + self._head_room)
        if end is None:
            if len(data) - at >= self._head_room:
                raise past_limit(f"more than {MAX_HEAD_SIZE // 1024} KB of headers")
            return at
        last, after = end.span()
        head = parse_head(data[start:last].removesuffix(b"\r"))
        if not (head.is_clean and data[last - 1 : after] == b"\r\n\r\n"):
            self.reusable = False
        if 100 <= head.status < 200 and head.status != 101:  # such as Early Hints
            self._head_room -= after - at
            self._may_lack_head = False
        else:
            self._start_body(head)
        return after

    def _skip_junk(self, data: bytes, at: int) -> int:
        """Where the status line starts, or the end of the data if that cannot be told yet."""
        text = data[at : at + self._head_room].lstrip(b"\r\n")
        opening = text[: _MAX_JUNK + 5].lower()
        # Chromium needs no slash after junk, and so takes "Bad HTTP request" for an empty 200.
        if (junk := 0 if opening.startswith(b"http") else opening.find(b"http/")) >= 0:
            self.reusable = False
            return data.index(text[: junk + 4], at) + junk
        if len(opening) == _MAX_JUNK + 5:
            if _HTTP2_GREETING.match(opening):
                raise Fault(Kind.TERMINAL, f"protocol: the site answers in HTTP/2; {NEEDS_HTTP2}")
            if not self._may_lack_head:
                raise not_http("it has no status line")
            self.head = Head(200, CIMultiDictProxy(CIMultiDict()), False, False)  # HTTP/0.9
            self._expect_close()
        return len(data)

    def _start_body(self, head: Head) -> None:
        headers = head.headers
        options = ",".join(headers.getall("Connection", ())).lower()
        if "close" in options or not (head.is_http_11 or "keep-alive" in options):
            self.reusable = False
        is_chunked = False
        if codings := headers.getall("Transfer-Encoding", None):
            is_chunked = "chunked" in list_items(codings)
            if not (is_chunked and head.is_http_11) or "Content-Length" in headers:
                self.reusable = False
        length = None if is_chunked else self._announced_length(headers)
        self.head = head
        if self._upgrades and head.status == 101:
            self._expect_close()
        elif self._head_only or head.status in NO_BODY:
            # A body that is announced in spite of the status may still come.
            if head.status == 101 or (head.status in (204, 205) and (length or is_chunked)):
                self.reusable = False
            self._finish()
        elif not is_chunked:
            self._expect(length)
        elif head.is_http_11:
            self._state = ResponseParser._chunk_size
        else:
            self._state = ResponseParser._doubtful_chunks

    def _announced_length(self, headers: CIMultiDictProxy[str]) -> int | None:
        if not (values := headers.getall("Content-Length", None)):
            return None
        if len(values) > 1 or "," in values[0]:
            self.reusable = False
        return announced_length(values)

    def _expect(self, length: int | None) -> None:
        if length is None:
            self._expect_close()
        elif length:
            self.length = self._left = length
            self._state = ResponseParser._counted_body
        else:
            self._finish()

    def _expect_close(self) -> None:
        self.ends_at_close, self.reusable = True, False
        self._state = ResponseParser._open_body

    def _finish(self) -> None:
        self.done, self._state = True, ResponseParser._surplus

    def _open_body(self, data: bytes, at: int) -> int:
        self.pieces.append(data[at:])
        return len(data)

    def _counted_body(self, data: bytes, at: int) -> int:
        self.pieces.append(piece := data[at : at + self._left])
        self._left -= len(piece)
        if not self._left:
            self._finish()
        return at + len(piece)

    def _doubtful_chunks(self, data: bytes, at: int) -> int:
        """HTTP/1.0 has no chunks, so if it announces them, the body shows whether it is true."""
        size = _HEX.match(data, at)
        assert size and self.head
        if size.end() < len(data):
            if size[0].strip() and data[size.end()] in b";\r\n":
                self._state = ResponseParser._chunk_size
            else:
                self._expect(self._announced_length(self.head.headers))
        return at

    def _chunk_size(self, data: bytes, at: int) -> int:
        line = _CHUNK_SIZE.match(data, at, at + MAX_CHUNK_LINE)
        if line is None:
            if _line_end(data, at):
                raise not_http("a chunk's size cannot be read")
            return at
        size, padding, carriage_return = line.groups()
        if padding or not carriage_return:
            self.reusable = False
        start, self._left = line.end(), int(size, 16)
        end = start + self._left
        if end > start and data[end : end + 2] == b"\r\n":  # the usual case, in one step
            self.pieces.append(data[start:end])
            return end + 2
        self._state = ResponseParser._chunk if self._left else ResponseParser._trailer
        return start

    def _chunk(self, data: bytes, at: int) -> int:
        self.pieces.append(piece := data[at : at + self._left])
        self._left -= len(piece)
        if not self._left:
            self._state = ResponseParser._chunk_end
        return at + len(piece)

    def _chunk_end(self, data: bytes, at: int) -> int:
        ending = data[at : at + 2]
        if ending == b"\r\n":
            self._state = ResponseParser._chunk_size
            return at + 2
        if ending.startswith(b"\n"):
            self.reusable, self._state = False, ResponseParser._chunk_size
            return at + 1
        if ending != b"\r":
            raise not_http("a chunk is longer than its size")
        return at

    def _trailer(self, data: bytes, at: int) -> int:
        if not (end := _line_end(data, at)):
            return at
        line = data[at:end]
        if not line.endswith(b"\r\n"):
            self.reusable = False
        if line in (b"\r\n", b"\n"):
            self._finish()
        return end

    def _surplus(self, data: bytes, at: int) -> int:
        self.reusable = False
        return len(data)


def _line_end(data: bytes, at: int) -> int:
    """Where the next line starts, or 0 if this one is not complete."""
    end = data.find(b"\n", at, at + MAX_CHUNK_LINE) + 1
    if not end and len(data) - at >= MAX_CHUNK_LINE:
        raise past_limit(f"a line of more than {MAX_CHUNK_LINE // 1024} KB between its chunks")
    return end

"""A connection whose other end is a record, so that the client reads it as it would a site."""

from __future__ import annotations

import asyncio
import re

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.extensions.archive import secrets
from crawler.extensions.archive.index import Answer, Index
from crawler.extensions.archive.reading import Read
from crawler.extensions.archive.records import WAS_CHUNKED
from crawler.fetch.transport.http1.head import Head, parse_head
from crawler.fetch.transport.http1.parser import HEAD_END, MAX_HEAD_SIZE, ResponseParser
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.scheduler.outcomes import Kind

_PIECE = 2**18
_CUT = "The archive has its headers, but not all of its body"
_CHUNKED = re.compile(rb"\n(?=transfer-encoding:)", re.IGNORECASE)
_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{1,16} *(;[^\n]*)?\r?\n")
_OF_THE_BODY = ("Content-Encoding", "Content-Length", "Transfer-Encoding")


def missing(why: str) -> Fault:
    return Fault(Kind.TERMINAL, f"not_archived: {why}")


class Playback:
    def __init__(self, index: Index, answer: Answer, request: RawRequest) -> None:
        self.peer, self.sent = answer.peer, False
        self._index, self._answer, self._request = index, answer, request
        self._parser = ResponseParser(request.method == "HEAD", may_lack_head=True)
        self._is_cut = answer.is_cut or answer.stream.startswith(("open", "broken"))

    async def send(self) -> RawResponse:
        answer = original = self._answer
        if answer.kind == "revisit":
            if not (found := self._index.original(answer)):
                raise missing("The archive only refers to an earlier copy, which it does not hold")
            original = found
        elif answer.status == 304 and not any(
            name in self._request.headers for name in ("If-None-Match", "If-Modified-Since")
        ):
            raise missing("The archive only says that the page had not changed")
        self._read, parser = self._block(original), self._parser
        opening = self._next(MAX_HEAD_SIZE)
        if original.kind == "resource":
            opening = f"HTTP/1.1 200\r\nContent-Type: {original.type}\r\n\r\n".encode() + opening
        parser.feed(_with_true_framing(opening))
        if parser.head is None:
            raise missing("The archive's record of it holds no whole answer")
        status, headers = parser.head.status, parser.head.headers.copy()
        if answer is not original and answer.status not in (0, 304):
            status, headers = answer.status, self._revisit_headers(headers)
        for value in headers.popall(WAS_CHUNKED, ()):
            headers.add("Transfer-Encoding", value)
        # A redirect may have repeated the request's secrets.
        asked = secrets.secret_parameters(self._request.url, self._index.url_passwords)
        for real, masked in asked.items():
            pattern = re.compile(rf"(?<=[?&;#]){re.escape(masked)}")
            headers = CIMultiDict((n, real.join(pattern.split(v))) for n, v in headers.items())
        return RawResponse(status, CIMultiDictProxy(headers))

    def awaited_size(self) -> int:
        return 0 if self._parser.done else self._parser.length

    async def read(self) -> bytes:
        parser = self._parser
        while not (parser.pieces or parser.done):
            if data := self._next():
                await asyncio.sleep(0)  # a long download must not hold up the commits
                parser.feed(data)
            elif parser.ends_at_close:
                break
            else:
                raise missing(_CUT)
        piece = b"".join(parser.pieces)
        parser.pieces.clear()
        if self._is_cut and not piece:  # Common Crawl gives such a body a length that fits
            raise missing(_CUT)
        return piece

    def write(self, data: bytes) -> None:
        """Nobody listens."""

    def release(self, reusable: bool) -> None:
        pass

    def _block(self, answer: Answer) -> Read:
        try:
            return self._index.files[answer.file].block_at(answer.offset)
        except OSError:
            raise _changed() from None

    def _next(self, size: int = _PIECE) -> bytes:
        try:
            return self._read(size)
        except OSError:
            raise _changed() from None

    def _head_and_rest(self) -> tuple[Head, bytes]:
        """Of the answer's own record, whose further bytes `_next` then gives."""
        self._read = self._block(self._answer)
        head, *rest = HEAD_END.split(self._next(MAX_HEAD_SIZE).lstrip(), 1)
        return parse_head(head.removesuffix(b"\r")), b"".join(rest)

    def _revisit_headers(self, of_original: CIMultiDict[str]) -> CIMultiDict[str]:
        of_body = self._read
        headers, self._read = CIMultiDict(self._head_and_rest()[0].headers), of_body
        for name in _OF_THE_BODY:
            headers.popall(name, None)
            headers.extend((name, value) for value in of_original.getall(name, ()))
        return headers


def _with_true_framing(opening: bytes) -> bytes:
    """Some writers undo the chunks, and leave the header that announces them."""
    if not (end := HEAD_END.search(opening)):
        return opening
    head = opening[: end.start()]
    if _CHUNKED.search(head) and not _CHUNK_SIZE.match(opening, end.end()):
        return _CHUNKED.sub(b"\nX-Crawler-", head) + opening[end.start() :]
    return opening


def _changed() -> Fault:
    return missing("The archive has changed since the replay began")

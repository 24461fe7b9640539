"""Listens to one exchange on its connection, and makes its records."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from http.client import responses
from itertools import repeat
from pathlib import Path

from multidict import CIMultiDictProxy

from crawler.extensions.archive import matching, secrets, streams
from crawler.extensions.archive.passwords import Passwords
from crawler.extensions.archive.records import WAS_CHUNKED, Payload, Record, new_id
from crawler.fetch.download import writing
from crawler.fetch.transport.protocol import (
    Connect,
    Connection,
    Fault,
    RawRequest,
    RawResponse,
)
from crawler.model.spec import SAFE_METHODS

_NO_BODY = (204, 205, 304)
# Beside chunks a length means nothing, and without them it would be believed.
_RENAMED = {"transfer-encoding": WAS_CHUNKED, "content-length": "X-Crawler-Content-Length"}
_TEXT = re.compile(r"^text/|json|xml\b|script", re.IGNORECASE)


class Exchange:
    """It is the request's connection, and keeps what passes through the real one."""

    def __init__(self, archive: Path, request: RawRequest) -> None:
        self.sent = False
        self.peer: str | None = None
        self._archive, self._via, request.via = archive, request.via, self._connect
        self._answer: RawResponse | None = None  # as it came; a download's is changed later
        self._body = Payload(archive)
        self._file: Payload | None = None
        self._cut_by: str | None = "length"  # as WARC-Truncated has it
        self._said: list[streams.Said] = []
        self._is_released = False
        self._on_release: Callable[[], None] | None = None

    async def _connect(self, request: RawRequest, connect: Connect) -> Connection:
        via = self._via
        self._connection = await (via(request, connect) if via else connect(request))
        self.peer = self._connection.peer
        return self

    async def send(self) -> RawResponse:
        self._began = time.time_ns()
        try:
            response = await self._connection.send()
        finally:
            self.sent = self._connection.sent
        self._answer = RawResponse(response.status, response.headers)
        return response

    def awaited_size(self) -> int:
        return self._connection.awaited_size()

    async def read(self) -> bytes:
        self._cut_by = "time"
        try:
            piece = await self._connection.read()
        except Fault:
            self._cut_by = "disconnect"
            raise
        self._cut_by = "length" if piece else None
        if piece and not self._is_released:
            try:
                self._body.add(piece)
            except OSError:
                with writing(self._archive):
                    raise
        return piece

    def write(self, data: bytes) -> None:
        self._connection.write(data)
        if message := streams.message_of(data):
            self._said.append(streams.Said(self._body.size, message))

    def release(self, reusable: bool) -> None:
        self._connection.release(reusable)
        self._is_released = True
        if self._on_release:
            self._on_release()

    @property
    def is_stream(self) -> bool:
        """Once the client has given its answer: whether a page has taken the connection over."""
        return bool(self._on_release or (self._answer and not self._is_released))

    def when_released(self, function: Callable[[], None]) -> None:
        self._on_release = function

    @property
    def size(self) -> int:
        return self._body.size + (self._file.size if self._file else 0)

    def end(
        self, request: RawRequest, taken: RawResponse | None, marks: str, passwords: Passwords
    ) -> Callable[[], list[Record]]:
        """`taken` is the answer as the client gave it, and `marks` are lines for its record."""
        # Its decoded body is not kept meanwhile, as that may be a thousand times larger.
        is_accepted = bool(taken and taken.status < 300 and (taken.body or taken.path))
        download = taken if taken and taken.path else None
        return partial(self._records, request, is_accepted, download, marks, passwords)

    def _records(
        self,
        request: RawRequest,
        is_accepted: bool,
        taken: RawResponse | None,
        marks: str,
        passwords: Passwords,
    ) -> list[Record]:
        answer, cut_by = self._answer, self._cut_by
        if self.is_stream:
            marks += f"{matching.STREAM}: {streams.described(cut_by, self._said)}\r\n"
        is_bodiless = answer and (
            request.method == "HEAD"
            or answer.status in _NO_BODY
            or answer.headers.get("Content-Length") == "0"
        )
        # A length that was given before compression looks like a cut, to all but the client.
        if is_bodiless or (cut_by == "disconnect" and is_accepted):
            cut_by = None
        marks += f"WARC-Truncated: {cut_by}\r\n" if cut_by else ""
        records = self._pair(request, answer, self._body, marks, passwords)
        if answer and taken and taken.path and (answer.status, taken.status) == (206, 200):
            # The rest of a download is of no use alone, so the whole file follows it.
            for name in "Range", "If-Range":
                request.headers.popall(name, None)
            self._file = Payload(self._archive)
            self._file.take_from(taken.path)
            headers = taken.headers.copy()
            headers["Content-Length"] = str(self._file.size)
            whole = RawResponse(200, CIMultiDictProxy(headers))
            records += self._pair(request, whole, self._file, marks, passwords)
        return records

    def close(self) -> None:
        self._on_release = None
        self._body.close()
        if self._file:
            self._file.close()

    def _pair(
        self,
        request: RawRequest,
        answer: RawResponse | None,
        payload: Payload,
        marks: str,
        passwords: Passwords,
    ) -> list[Record]:
        asked = passwords.hide(request.url)
        url = secrets.mask_url(asked, secrets.may_be_secret)
        body = request.body and matching.without_secrets(request.body, passwords.in_body)
        second, microsecond = divmod(self._began // 1000, 10**6)
        request_id, date = new_id(), f"{_date(second)}.{microsecond:06}"
        common = f"WARC-Date: {date}Z\r\nWARC-Target-URI: {url.replace(' ', '%20')}\r\n"
        asking = Record(
            f"WARC-Type: request\r\nWARC-Record-ID: {request_id}\r\n{common}"
            "Content-Type: application/http;msgtype=request\r\n",
            _request_head(request, url, len(body), passwords),
            [body] if body else None,
            is_packed=not body,
        )
        if answer is None:
            return [asking]
        if url != request.url or body != request.body:
            part = request.headers.get("Range", "")
            key = matching.key_of(request.method, asked, request.body, part, passwords.in_body)
            marks += f"{matching.KEY}: {key}\r\n"
        if self.peer and not request.identity.proxy:
            marks += f"WARC-IP-Address: {self.peer}\r\n"
        answering = Record(
            f"WARC-Type: response\r\nWARC-Record-ID: {new_id()}\r\n{common}"
            f"WARC-Concurrent-To: {request_id}\r\n{marks}"
            "Content-Type: application/http;msgtype=response\r\n",
            _response_head(answer, secrets.secret_parameters(request.url), passwords),
            payload,
            is_packed="Content-Encoding" in answer.headers
            or not _TEXT.search(answer.headers.get("Content-Type", "")),
        )
        return [asking, answering]


@lru_cache(maxsize=4)
def _date(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _request_head(request: RawRequest, url: str, length: int, passwords: Passwords) -> bytes:
    _, _, host, path = url.split("/", 3)
    headers = request.headers.copy()
    if length or request.method not in SAFE_METHODS:
        headers["Content-Length"] = str(length)
    fields = [("Host", headers.pop("Host", host)), *headers.items()]
    if passwords.in_urls:
        fields = [(name, passwords.hide(value)) for name, value in fields]
    return _head(f"{request.method} /{path} HTTP/1.1", map(_usual_line, fields))


def _response_head(answer: RawResponse, asked: Collection[str], passwords: Passwords) -> bytes:
    first = f"HTTP/1.1 {answer.status} {responses.get(answer.status, '')}"
    is_chunked = "Transfer-Encoding" in answer.headers
    if not (asked or passwords.in_urls):
        return _head(first, map(_usual_line, answer.headers.items(), repeat(is_chunked)))
    fields = ((name, passwords.hide(value)) for name, value in answer.headers.items())
    return _head(first, (_line(field, is_chunked, asked) for field in fields))


def _head(first: str, lines: Iterable[str]) -> bytes:
    return f"{first}\r\n{''.join(lines)}\r\n".encode(errors="surrogateescape")


def _line(field: tuple[str, str], is_chunked: bool = False, asked: Collection[str] = ()) -> str:
    name, value = field
    name = _RENAMED.get(name.lower(), name) if is_chunked else name
    return f"{name}: {secrets.mask_header(name, value, asked)}\r\n"


_usual_line = lru_cache(maxsize=256)(_line)  # a site repeats most of its headers

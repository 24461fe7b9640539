"""The WebSockets and event streams of one page, between their connections and streams.js."""

from __future__ import annotations

import asyncio
import re
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from crawler.extensions.render.visit import RenderFailed, SubRequest, Visit
from crawler.extensions.render.websocket import ABNORMAL, NORMAL, Closed, WebSocket
from crawler.fetch.transport.protocol import Fault, RawResponse
from crawler.model.masking import mask_text

MAX_STREAMS = 32  # open at once
MAX_RECEIVED = 20_000  # messages, on all of a page's streams
MAX_SENT = 1000
MAX_BYTES = 64 * 2**20  # in both directions

_T = TypeVar("_T")
_COMMENTS = re.compile(rb"(?::[^\r\n]*+|[\r\n])*+")


class Note(Struct, omit_defaults=True):
    """What happens on a stream, in either direction."""

    id: str
    type: Literal["open", "read", "text", "binary", "close"]
    text: str = ""  # a URL, a protocol, a message or a reason; for `binary`, in Base64
    protocols: list[str] = []
    code: int = 0


@dataclass(slots=True)
class _Line:
    request: SubRequest
    socket: WebSocket | None = None
    task: asyncio.Task[Any] | None = None
    is_written: bool = False
    is_read: asyncio.Event = field(default_factory=asyncio.Event)


class Streams:
    def __init__(
        self,
        visit: Visit,
        send: Callable[[SubRequest], Awaitable[RawResponse | None]],
        fail: Callable[[BaseException], None],
    ) -> None:
        self.stirred_at = 0.0  # when one last opened, sent or received
        self.has_opened = False  # one to the page's own site
        self._visit, self._send, self._fail = visit, send, fail
        self._lines: dict[str, _Line] = {}
        self._told_at = 0.0
        self._inbox: list[Note] = []
        self._received = self._sent = self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._lines or self._inbox)

    @property
    def has_news(self) -> bool:
        """Something has happened since the page was last told."""
        return self.stirred_at > self._told_at

    @property
    def open(self) -> list[SubRequest]:
        return [line.request for line in self._lines.values() if line.request.stream]

    def for_page(self) -> Any:
        notes, self._inbox, self._told_at = self._inbox, [], time.monotonic()
        return msgspec.to_builtins(notes)

    async def from_page(self, notes: Any, origin: str) -> None:
        try:
            for note in msgspec.convert(notes, list[Note]):
                await self._carry_out(note, origin)
        except ValueError:  # msgspec's and Base64's errors are such
            raise RenderFailed("the page has tampered with its WebSocket") from None

    def adopt(self, request: SubRequest) -> bytes:
        """Take an open event stream. The page is given this body, with which it can ask for it."""
        id = secrets.token_hex(8)
        self._start(id, line := _Line(request), self._pass_events(id, line))
        return f":crawler {id}\n".encode()

    async def collect(self, request: SubRequest) -> bytes | None:
        """A worker can be given an event stream only once that has ended. None if it broke."""
        return await self._start(secrets.token_hex(8), _Line(request), self._read_to_end(request))

    async def close(self) -> None:
        tasks = [line.task for line in self._lines.values() if line.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _carry_out(self, note: Note, origin: str) -> None:
        if note.type == "open" and note.id not in self._lines:
            socket = WebSocket(note.text, note.protocols, origin, self._visit.user_agent)
            line = _Line(socket.handshake, socket)
            self._start(note.id, line, self._pass_messages(note.id, socket))
            return
        if not ((found := self._lines.get(note.id)) and found.task):
            return
        if note.type == "close":
            found.task.cancel()
        elif note.type == "read":
            found.is_read.set()
        elif found.socket:
            if not found.is_written:
                await self._visit.network.before_message(found.request)
                found.is_written = True
            self._sent += 1
            message = b64decode(note.text) if note.type == "binary" else note.text
            if self._count(found.request, len(message)):
                found.socket.send(message)

    def _start(self, id: str, line: _Line, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        def end(task: asyncio.Task[_T]) -> None:
            del self._lines[id]
            if line.request.stream:
                line.request.stream.close()
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)
            elif why := _why_not_replayed(line.request):
                self._fail(RenderFailed(f"its stream from {mask_text(line.request.url)}: {why}"))

        task = asyncio.create_task(work)
        self._lines[id], line.task = line, task
        task.add_done_callback(end)
        self.stirred_at = time.monotonic()
        if len(self._lines) > MAX_STREAMS:
            raise RenderFailed(f"the page has more than {MAX_STREAMS} streams open")
        return task

    async def _pass_messages(self, id: str, socket: WebSocket) -> None:
        request, end = socket.handshake, Closed(ABNORMAL, "")
        answer = await self._send(request)
        if answer and (protocol := socket.accept(answer)) is not None:
            self.has_opened |= not request.is_to_other_domain
            self._tell(Note(id, "open", protocol))
            with closing(socket):
                async for size, message in socket.messages():
                    if isinstance(message, Closed):
                        end = message
                    elif not self._take(id, request, size, message):
                        break
        self._tell(Note(id, "close", end.reason, code=end.code))

    async def _pass_events(self, id: str, line: _Line) -> None:
        request, code = line.request, NORMAL
        assert request.stream
        self.has_opened |= not request.is_to_other_domain
        await line.is_read.wait()
        try:
            async for piece in request.stream.pieces():
                stirred_at = self.stirred_at
                if not self._take(id, request, len(piece), piece):
                    break
                if _COMMENTS.fullmatch(piece):  # they only keep the connection alive
                    self.stirred_at = stirred_at
        except Fault:
            code = ABNORMAL
        self._tell(Note(id, "close", code=code))

    async def _read_to_end(self, request: SubRequest) -> bytes | None:
        assert request.stream
        with suppress(Fault):
            async for piece in request.stream.pieces():
                stirred_at = self.stirred_at
                if not self._count(request, len(piece)):
                    return None
                if _COMMENTS.fullmatch(piece):
                    self.stirred_at = stirred_at
            return bytes(request.stream.received)
        return None

    def _take(self, id: str, request: SubRequest, size: int, message: str | bytes | None) -> bool:
        self._received += 1
        if isinstance(message, bytes):
            self._tell(Note(id, "binary", b64encode(message).decode()))
        elif message is not None:
            self._tell(Note(id, "text", message))
        return self._count(request, size)

    def _count(self, request: SubRequest, size: int) -> bool:
        """False beyond a limit. The page can do without another site's stream, but not its own."""
        self._bytes += size
        if size:
            self.stirred_at = time.monotonic()
        if self._bytes > MAX_BYTES:
            excess = f"carried more than {MAX_BYTES >> 20} MB"
        elif self._received > MAX_RECEIVED:
            excess = f"received more than {MAX_RECEIVED:,} messages"
        elif self._sent > MAX_SENT:
            excess = f"sent more than {MAX_SENT:,} messages"
        else:
            return True
        if request.is_to_other_domain:
            return False
        raise RenderFailed(f"the page's streams {excess}")

    def _tell(self, note: Note) -> None:
        self._inbox.append(note)
        self.stirred_at = time.monotonic()


def _why_not_replayed(request: SubRequest) -> str | None:
    """A page may outlive a stream that breaks, but nothing says that it broke in the real crawl."""
    fault = request.stream.fault if request.stream and not request.is_to_other_domain else None
    cause, _, why = fault.words.partition(": ") if fault else ("", "", "")
    return why if cause == "not_archived" else None

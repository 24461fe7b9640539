"""Writes a request and reads its response, on one stream of a shared connection."""

from __future__ import annotations

from collections.abc import Callable

from crawler.fetch.transport.http1.errors import exchange_fault, invalid
from crawler.fetch.transport.http1.parser import cut_off
from crawler.fetch.transport.http2.fields import request_fields
from crawler.fetch.transport.http2.session import Session
from crawler.fetch.transport.protocol import RawRequest, RawResponse


class Http2Connection:
    __slots__ = ("_give_back", "_is_opened", "_request", "_session", "_stream", "peer")

    def __init__(
        self, request: RawRequest, session: Session, peer: str | None, give_back: Callable[[], None]
    ) -> None:
        self._request, self._session, self._give_back = request, session, give_back
        self.peer = peer
        self._is_opened = False

    @property
    def sent(self) -> bool:
        return self._is_opened and not self._stream.is_unprocessed

    async def send(self) -> RawResponse:
        request, session, machine = self._request, self._session, self._session.machine
        if not session.is_open or len(machine.streams) >= machine.max_streams:
            # That changed while the request waited for its token.
            raise machine.why_no_stream()
        try:
            fields = request_fields(request)
        except ValueError as error:
            raise invalid(error, request) from None
        self._stream = stream = machine.open(fields, request.body, request.method == "HEAD")
        self._is_opened = True
        session.flush()
        while stream.response is None:
            if stream.fault:
                raise stream.fault
            if session.error:
                raise exchange_fault(session.error, request, sent=True)
            await session.more(stream)
        return stream.response

    def awaited_size(self) -> int:
        return 0 if self._stream.done else self._stream.length or 0

    async def read(self) -> bytes:
        session, stream = self._session, self._stream
        while True:
            piece = session.machine.take(stream)
            session.flush()
            if piece or stream.done:
                return piece
            if stream.fault or session.error:
                raise stream.fault or cut_off()
            await session.more(stream)

    def write(self, data: bytes) -> None:
        raise RuntimeError("HTTP/2 has no 101, so an upgrade is asked for over HTTP/1.1")

    def release(self, reusable: bool) -> None:
        session = self._session
        if self._is_opened and self._stream.id in session.machine.streams:
            # After a timeout the connection may be dead, and no later request must be lost on it.
            session.is_retired |= not reusable
            session.machine.cancel(self._stream)
            session.flush()
        self._give_back()

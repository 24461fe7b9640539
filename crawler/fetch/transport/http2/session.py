"""Joins a `Machine` to its socket, and wakes those who wait for its streams."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable

from crawler.fetch.transport.http2.machine import Machine
from crawler.fetch.transport.http2.stream import Stream


class Session(asyncio.Protocol):
    """It lives as long as its connection. aiohttp's own protocol stays for the pool's sake.

    Reading is never paused, because each stream's window bounds what waits for its reader.
    """

    def __init__(
        self, transport: asyncio.Transport, early: bytes, on_http1_required: Callable[[], None]
    ) -> None:
        self.machine = Machine()
        self.error: Exception | None = None  # why no more will come
        self.is_retired = False  # it is to get no more requests
        self._transport, self._pooled = transport, transport.get_protocol()
        self._socket, self._is_reset = transport.get_extra_info("socket"), False
        self._on_http1_required = on_http1_required
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[Stream | None, asyncio.Future[None]] = {}
        transport.set_protocol(self)
        self.data_received(early)

    @property
    def is_open(self) -> bool:
        """Whether a new stream may begin on it."""
        has_ended = self.error or self.machine.is_ending or self._transport.is_closing()
        return not (has_ended or self._is_reset or self.machine.needs_http1)

    def more(self, stream: Stream | None) -> asyncio.Future[None]:
        """Done when the stream has moved on or, with None, when the server has said anything."""
        waiter = self._waiters[stream] = self._loop.create_future()
        return waiter

    def flush(self) -> None:
        """Carries out what the last call of the machine has asked for."""
        machine = self.machine
        if machine.outgoing:
            if self._can_write():
                self._transport.write(b"".join(machine.outgoing))
            machine.outgoing.clear()
        for stream in machine.moved:
            self._wake(stream)
        machine.moved.clear()

    def data_received(self, data: bytes) -> None:
        machine = self.machine
        machine.feed(bytes(data))  # Windows' loop hands over a bytearray
        if machine.needs_http1:
            self._on_http1_required()
        self.flush()
        self._wake(None)
        if machine.violation:
            self._transport.abort()  # closing would go on reading a flood
        elif machine.is_ending and not machine.streams:
            self._transport.close()

    def eof_received(self) -> None:
        self._end(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._end(error)
        self._pooled.connection_lost(error)

    def _can_write(self) -> bool:
        """After a write that fails, the loop drops the answers that it has not yet read.

        That is common through a proxy, which hangs up as soon as the site has sent its last answer.
        """
        if self._is_reset or self._transport.is_closing():
            return False
        try:
            self._is_reset = bool(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        except OSError:  # it was closed under the TLS layer, which has yet to hear of that
            self._is_reset = True
        return not self._is_reset

    def _end(self, error: Exception | None) -> None:
        self.error = self.error or error or EOFError()
        for stream in list(self._waiters):
            self._wake(stream)

    def _wake(self, stream: Stream | None) -> None:
        if (waiter := self._waiters.pop(stream, None)) and not waiter.done():
            waiter.set_result(None)

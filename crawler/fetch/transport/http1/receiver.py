"""Takes a connection's incoming bytes over from aiohttp, and tells a reset from a close."""

from __future__ import annotations

import asyncio
import errno
import socket

from aiohttp.client_proto import ResponseHandler

from crawler.fetch.transport.http1.parser import ResponseParser
from crawler.fetch.transport.protocol import Fault

_MAX_UNREAD = 2**19


class Receiver(asyncio.Protocol):
    """It lives as long as its connection. aiohttp's own protocol stays for the pool's sake."""

    def __init__(self, transport: asyncio.Transport, handler: ResponseHandler) -> None:
        self.error: Exception | None = None  # why no more of the response will come
        self._transport, self._handler = transport, handler
        self._loop = asyncio.get_running_loop()
        self._is_tls = transport.get_extra_info("ssl_object") is not None
        self._parser: ResponseParser | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._duplicate: socket.socket | None = None
        self._unread, self._paused = 0, False
        transport.set_protocol(self)

    def start(self, parser: ResponseParser) -> None:
        self._parser, self._unread = parser, 0
        if early := self._handler._tail:  # a busy server may answer before it is asked
            self._handler._tail = b""
            self.data_received(early)
            parser.reusable = False

    def stop(self) -> None:
        self._parser = self.error = None
        self._resume()
        if self._duplicate:
            self._duplicate.close()
            self._duplicate = None

    def more(self) -> asyncio.Future[None]:
        """Done when the response has moved on. Ask only when all that came has been taken."""
        self._unread = 0
        self._resume()
        self._waiter = self._loop.create_future()
        return self._waiter

    def data_received(self, data: bytes) -> None:
        parser = self._parser
        if parser is None or parser.done:
            self._transport.close()  # or these bytes would pass for the start of the next response
            return
        if self.error:
            return
        try:
            parser.feed(bytes(data))  # Windows' loop hands over a bytearray
            if parser.ends_at_close and self._duplicate is None:
                self._duplicate = self._transport.get_extra_info("socket").dup()
        except (Fault, OSError) as error:
            self.error = error
        self._unread += len(data)
        # uvloop drops what it has not yet decrypted if the connection ends during a pause. Only
        # a relayed answer, which is never TLS, waits for its reader longer than the loop's turn.
        if self._unread > _MAX_UNREAD and not (self._is_tls or self._paused):
            self._paused = True
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        # Over TLS this is the site's own word that it has sent all, and a reset may follow.
        self._end(None if self._is_tls else self._unreported_reset())

    def connection_lost(self, error: Exception | None) -> None:
        self._paused = False
        self._end(error or self._unreported_reset())
        self._handler.connection_lost(error)

    def _unreported_reset(self) -> OSError | None:
        """uvloop 0.21, unlike 0.24, reports a reset close behind data as a plain end.

        The socket knows better. Over TLS it is closed before we hear, so a duplicate is asked.
        """
        code = self._duplicate and self._duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        return ConnectionResetError() if code == errno.ECONNRESET else None

    def _end(self, error: Exception | None) -> None:
        parser = self._parser
        if parser is None or self.error:
            return
        if parser.head is None:
            self.error = error or EOFError()
        else:
            try:
                parser.feed_eof(is_reset=error is not None)
            except Fault as fault:
                self.error = fault
        self._wake()

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            self._transport.resume_reading()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

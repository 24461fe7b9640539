"""An answer that stays open after its exchange has ended and its slot is free."""

from __future__ import annotations

from collections.abc import AsyncIterator

from crawler.fetch.decoding import Decoder, codings
from crawler.fetch.transport.protocol import Connection, Fault, RawResponse


class Stream:
    """Whoever holds it limits its time and its size, and closes it."""

    def __init__(self, response: RawResponse, connection: Connection) -> None:
        self.received = bytearray()  # all of a body so far; it stays empty after a 101
        self.fault: Fault | None = None  # that has ended it
        self._connection: Connection | None = connection
        self._is_body = response.status != 101
        self._decoder = Decoder(codings(response.headers))

    async def pieces(self) -> AsyncIterator[bytes]:
        """Raises a Fault if the connection breaks."""
        while self._connection and (chunk := await self._read(self._connection)):
            for piece in self._decoder.feed(chunk) if self._is_body else (chunk,):
                self.received += piece if self._is_body else b""
                yield piece

    def write(self, data: bytes) -> None:
        if self._connection:
            self._connection.write(data)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.release(reusable=True)  # which it is only if its answer has ended

    async def _read(self, connection: Connection) -> bytes:
        try:
            return await connection.read()
        except Fault as fault:
            self.fault = fault
            raise

"""A WebSocket's handshake and frames, over a connection that our client has made."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage
from wsproto.utilities import generate_accept_token, generate_nonce

from crawler.extensions.render.visit import SubRequest
from crawler.fetch.transport.protocol import Fault, RawResponse

NORMAL, GOING_AWAY, ABNORMAL = 1000, 1001, 1006


class Closed(NamedTuple):
    code: int
    reason: str


class WebSocket:
    def __init__(self, url: str, protocols: list[str], origin: str, user_agent: str) -> None:
        self._key, self._protocols = generate_nonce(), protocols
        self._frames = Connection(ConnectionType.CLIENT)
        headers = {
            "User-Agent": user_agent,
            "Origin": origin,
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": self._key.decode(),
        }
        if protocols:
            headers["Sec-WebSocket-Protocol"] = ", ".join(protocols)
        self.handshake = SubRequest(re.sub("^ws", "http", url), "GET", headers, b"", "websocket")

    def accept(self, answer: RawResponse) -> str | None:
        """The protocol that the server has chosen, which may be "". None if it has refused."""
        protocol = answer.headers.get("Sec-WebSocket-Protocol", "")
        proof = generate_accept_token(self._key).decode()
        is_open = self.handshake.stream and answer.headers.get("Sec-WebSocket-Accept") == proof
        return protocol if is_open and protocol in ("", *self._protocols) else None

    def send(self, message: str | bytes) -> None:
        self._write(TextMessage(message) if isinstance(message, str) else BytesMessage(message))

    def close(self) -> None:
        self._write(CloseConnection(GOING_AWAY))

    async def messages(self) -> AsyncIterator[tuple[int, str | bytes | Closed | None]]:
        """For each piece that arrives, its size and the message that it completes."""
        assert self.handshake.stream
        parts: list[str | bytes] = []
        with suppress(Fault):
            async for piece in self.handshake.stream.pieces():
                self._frames.receive_data(piece)
                for event in self._frames.events():
                    if isinstance(event, CloseConnection):
                        self._write(event.response())
                        yield 0, Closed(int(event.code), event.reason or "")
                        return
                    if isinstance(event, Ping):
                        self._write(event.response())
                    if not isinstance(event, Message):
                        yield 0, None
                        continue
                    parts.append(event.data)
                    yield len(event.data), _joined(parts) if event.message_finished else None

    def _write(self, event: Event) -> None:
        state, stream = self._frames.state, self.handshake.stream
        is_reply = state is ConnectionState.REMOTE_CLOSING and isinstance(event, CloseConnection)
        if stream and (state is ConnectionState.OPEN or is_reply):
            stream.write(self._frames.send(event))


def _joined(parts: list[str | bytes]) -> str | bytes:
    """It empties the list."""
    whole = ("" if isinstance(parts[0], str) else b"").join(parts)  # type: ignore[arg-type]
    parts.clear()
    return whole

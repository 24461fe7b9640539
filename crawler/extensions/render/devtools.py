"""The DevTools protocol over the browser's pipe. Every session's messages carry its id."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import Callable
from typing import Any, cast

Message = dict[str, Any]


class BrowserError(Exception):
    """The browser has refused a command, or can no longer answer it."""


class Session:
    def __init__(self, connection: Connection, session_id: str) -> None:
        self.id = session_id  # "" for the browser's own
        self.ended: str | None = None  # why it can no longer be used
        self.handlers: dict[str, Callable[[Message], object]] = {}
        self.on_end: Callable[[str], object] = lambda _: None
        self._connection = connection
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}
        connection.sessions[session_id] = self

    async def send(self, method: str, **params: Any) -> Message:
        if self.ended:
            raise BrowserError(self.ended)
        number = next(self._ids)
        future = self._replies[number] = asyncio.get_running_loop().create_future()
        self._connection.write({"id": number, "method": method, "params": params}, self.id)
        try:
            reply = await future
        finally:
            del self._replies[number]
        if "error" in reply:
            raise BrowserError(reply["error"]["message"])
        result: Message = reply["result"]
        return result

    def receive(self, message: Message) -> None:
        if "id" in message:
            if (future := self._replies.get(message["id"])) and not future.done():
                future.set_result(message)
        elif handler := self.handlers.get(message["method"]):
            handler(message.get("params", {}))

    def end(self, reason: str) -> None:
        if not self.ended:
            self.ended = reason
            self._connection.sessions.pop(self.id, None)
            for future in self._replies.values():
                if not future.done():
                    future.set_result({"error": {"message": reason}})
            self.on_end(reason)


class Connection(asyncio.Protocol):
    """Each message is JSON, and ends with a NUL. The browser ends when this is closed."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
        self.on_other: Callable[[Message], object] = lambda _: None  # of a session that is not ours
        self.root = Session(self, "")
        self.root.handlers["Target.detachedFromTarget"] = self._on_detached
        self._unread: list[bytes] = []

    async def attach(self, target: str) -> Session:
        attached = await self.root.send("Target.attachToTarget", targetId=target, flatten=True)
        return Session(self, attached["sessionId"])

    def write(self, message: Message, session_id: str) -> None:
        if session_id:
            message["sessionId"] = session_id
        if not self._transport.is_closing():
            self._transport.write(json.dumps(message).encode() + b"\0")

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *ends, rest = data.split(b"\0")
        for end in ends:
            text, self._unread = b"".join([*self._unread, end]), []
            message = json.loads(text.decode(errors="replace"))
            session = self.sessions.get(message.get("sessionId", ""))
            (session.receive if session else self.on_other)(message)
        self._unread.append(rest)

    def connection_lost(self, error: Exception | None) -> None:
        for session in list(self.sessions.values()):
            session.end("the browser died")

    def _on_detached(self, event: Message) -> None:
        if session := self.sessions.get(event["sessionId"]):
            session.end("the page was closed")

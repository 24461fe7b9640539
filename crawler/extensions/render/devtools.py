"""DevTools sessions with tabs, carried over the browser's own session."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import Callable
from typing import Any

from playwright.async_api import CDPSession, Error

Message = dict[str, Any]


class Session:
    """One tab's session. Its failures are Playwright's `Error`, like those of the browser's."""

    def __init__(self, root: CDPSession, session_id: str) -> None:
        self.id = session_id
        self.ended: str | None = None  # why it can no longer be used
        self.handlers: dict[str, Callable[[Message], object]] = {}
        self._root = root
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}

    async def send(self, method: str, **params: Any) -> Message:
        if self.ended:
            raise Error(self.ended)
        number = next(self._ids)
        future = self._replies[number] = asyncio.get_running_loop().create_future()
        message = json.dumps({"id": number, "method": method, "params": params})
        try:
            await self._root.send(
                "Target.sendMessageToTarget", {"sessionId": self.id, "message": message}
            )
            reply = await future
        finally:
            del self._replies[number]
        if "error" in reply:
            raise Error(reply["error"]["message"])
        result: Message = reply["result"]
        return result

    def receive(self, text: str) -> None:
        message = json.loads(text)
        if "id" in message:
            if (future := self._replies.get(message["id"])) and not future.done():
                future.set_result(message)
        elif handler := self.handlers.get(message["method"]):
            handler(message.get("params", {}))

    def end(self, reason: str) -> None:
        self.ended = self.ended or reason
        for future in self._replies.values():
            if not future.done():
                future.set_result({"error": {"message": self.ended}})

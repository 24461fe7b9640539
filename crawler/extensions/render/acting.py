"""Playwright, for the pages that have `act`. It starts with the first of them.

The browser has one pipe, which is ours. Playwright gets a session of its own on it, through a
WebSocket on loopback that has a secret path and takes one client.
"""

from __future__ import annotations

import asyncio
import json
import secrets
from contextlib import AsyncExitStack, closing, suppress

from playwright.async_api import Browser, BrowserContext, Error, Page, async_playwright
from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, Request, TextMessage
from wsproto.utilities import ProtocolError

from crawler.extensions.render.devtools import BrowserError, Connection, Message
from crawler.extensions.render.tab import HEIGHT, WIDTH


class Playwright:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._path = f"/{secrets.token_urlsafe()}"
        self._browser: Browser | None = None
        self._contexts: dict[str, BrowserContext] = {}
        self._session = self._context_id = ""
        self._opening = asyncio.Lock()
        self._started = AsyncExitStack()

    async def new_page(self, context_id: str) -> tuple[Page, str]:
        """A page in one of our contexts, and its target."""
        try:
            # Shielded, because a start that is cut short leaves a driver that nobody can stop.
            context = await asyncio.shield(self._context(context_id))
            page = await context.new_page()
            probe = await context.new_cdp_session(page)
            target: str = (await probe.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
            await probe.detach()
        except Error as error:
            raise BrowserError(error.message) from None
        return page, target

    async def forget(self, context_id: str) -> None:
        if context := self._contexts.pop(context_id, None):
            with suppress(Error):
                await context.close()

    async def close(self) -> None:
        async with self._opening:
            await self._started.aclose()

    async def _context(self, context_id: str) -> BrowserContext:
        async with self._opening:
            self._browser = self._browser or await self._connect()
            if context_id not in self._contexts:
                self._context_id = context_id
                context = self._contexts[context_id] = await self._browser.new_context(
                    accept_downloads=False, viewport={"width": WIDTH, "height": HEIGHT}
                )
                context.set_default_timeout(0)  # Playwright's would count the time in our queues
            return self._contexts[context_id]

    async def _connect(self) -> Browser:
        attached = await self._connection.root.send("Target.attachToBrowserTarget")
        self._session = attached["sessionId"]
        playwright = await self._started.enter_async_context(async_playwright())
        with closing(await asyncio.start_server(self._serve, "127.0.0.1")) as server:
            port = server.sockets[0].getsockname()[1]
            return await playwright.chromium.connect_over_cdp(f"ws://127.0.0.1:{port}{self._path}")

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        socket, parts, is_playwright = WSConnection(ConnectionType.SERVER), [], False

        def pass_on(message: Message) -> None:
            if message.get("sessionId") == self._session:
                del message["sessionId"]
            if not writer.is_closing():
                writer.write(socket.send(TextMessage(json.dumps(message))))

        with closing(writer), suppress(OSError, ProtocolError):
            while data := await reader.read(2**16):
                socket.receive_data(data)
                for event in socket.events():
                    if isinstance(event, Request) and event.target == self._path:
                        writer.write(socket.send(AcceptConnection()))
                        self._connection.on_other, is_playwright = pass_on, True
                    elif isinstance(event, TextMessage):
                        parts.append(event.data)
                        if event.message_finished:
                            self._carry_out(json.loads("".join(parts)))
                            parts.clear()
                    else:
                        writer.close()
        if is_playwright:  # new tabs would wait for it for ever
            self._connection.close()

    def _carry_out(self, command: Message) -> None:
        """The context that Playwright asks for is one that we have, with its cookies."""
        if command["method"] == "Target.createBrowserContext" and self._context_id:
            result, self._context_id = {"browserContextId": self._context_id}, ""
            self._connection.on_other({"id": command["id"], "result": result})
        else:
            self._connection.write(command, command.get("sessionId") or self._session)

"""Parses large pages off the event loop. Lexbor releases the GIL while it works."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from queue import SimpleQueue
from typing import Any

from crawler.response import HTML_TYPES, Response, media_type, parse_html

# Parsing time grows with the square of the nesting; a page of this size costs 0.5 s at worst.
_LARGE = 64 * 1024


def is_large_page(response: Response) -> bool:
    return len(response.body) > _LARGE and media_type(response.headers) in HTML_TYPES


class Parsers:
    """Daemon threads, one for each parse under way.

    In an executor, a page that takes hours would hold up other pages, and the process's exit.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: list[SimpleQueue[Any]] = []
        self._all: list[SimpleQueue[Any]] = []

    async def parse(self, response: Response, timeout: float) -> bool:
        """False if the page could not be parsed in time."""
        if "_html" in vars(response):
            return True
        inbox = self._idle.pop() if self._idle else self._hire()
        tree = self._loop.create_future()
        inbox.put((response.text, tree))
        try:
            async with asyncio.timeout(timeout):
                if (root := await tree) is not None:
                    response._html = root
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        for inbox in self._all:
            inbox.put(None)

    def _hire(self) -> SimpleQueue[Any]:
        self._all.append(inbox := SimpleQueue[Any]())
        threading.Thread(target=self._serve, args=[inbox], daemon=True).start()
        return inbox

    def _serve(self, inbox: SimpleQueue[Any]) -> None:
        while job := inbox.get():
            root = None
            with contextlib.suppress(Exception):  # the callback meets it again, and it is kept
                root = parse_html(job[0])
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._done, inbox, job[1], root)
            del job, root

    def _done(self, inbox: SimpleQueue[Any], tree: asyncio.Future[Any], root: Any) -> None:
        self._idle.append(inbox)
        if not tree.done():
            tree.set_result(root)

"""Parses large pages off the event loop. Lexbor releases the GIL while it works."""

from __future__ import annotations

import asyncio
import threading
from concurrent import futures
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from crawler.spider.response import Response
from crawler.spider.selector.lexbor import parse_html

PARSE_TIMEOUT = 60.0

_WORTH_BLOCKING = 0.1


class Parsers:
    """Daemon threads, one for each parse under way.

    In an executor, a page that takes hours would hold up other pages, and the process's exit.
    """

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Any]] = []
        self._all: list[SimpleQueue[Any]] = []
        self._awaited: set[Response] = set()

    def is_parsing(self, response: Response) -> bool:
        return response in self._awaited

    async def parse(self, response: Response, timeout: float) -> bool:
        """False if the page could not be parsed in time."""
        if "_html" in vars(response):
            return True
        inbox = self._idle.pop() if self._idle else self._new_thread()
        tree: Future[Any] = Future()
        inbox.put((response._markup, tree))
        self._awaited.add(response)
        try:
            # Nearly every page is done within this wait. Letting them queue up instead would hold
            # many trees at once, each out of the CPU's cache by the time that it is used.
            if not futures.wait([tree], _WORTH_BLOCKING).done:
                await asyncio.wait_for(asyncio.wrap_future(tree), timeout)
        except TimeoutError:
            return False
        finally:
            self._awaited.discard(response)
        self._idle.append(inbox)
        if (root := tree.result()) is not None:
            response._html = root
        return True

    def close(self) -> None:
        for inbox in self._all:
            inbox.put(None)

    def _new_thread(self) -> SimpleQueue[Any]:
        self._all.append(inbox := SimpleQueue[Any]())
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
        return inbox


def _serve(inbox: SimpleQueue[Any]) -> None:
    while job := inbox.get():
        markup, tree = job
        if tree.set_running_or_notify_cancel():
            try:
                tree.set_result(parse_html(markup))
            except BaseException:
                tree.set_result(None)  # the callback meets the error again, and then it is kept
        del job, markup, tree

"""Runs Twisted's asyncio reactor on our event loop.

A process has one reactor, which modules import by name, while each run may have a new loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import time
from collections.abc import AsyncIterator, Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from crawler.model.errors import UsageError

ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
_MODULE = "twisted.internet.reactor"


class _RunningLoop:
    """The reactor's loop: that of the crawls that are running. It is not the reactor's to stop."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.users = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loop, name) if self.loop else lambda *_: None

    def time(self) -> float:
        return self.loop.time() if self.loop else time.monotonic()

    def call_at(self, when: float, timer: Callable[[], None]) -> Any:
        # One timer serves all delayed calls, so it must not run as the page that has set it.
        return self.loop and self.loop.call_at(when, timer, context=contextvars.Context())

    def stop(self) -> None:
        pass


class _Installer(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _MODULE else None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[_MODULE]
        install()


_running = _RunningLoop()
_installer = _Installer()


def install_on_import() -> None:
    """Otherwise a spider's file that imports the reactor would get the system's default one."""
    if _installer not in sys.meta_path:
        sys.meta_path.insert(0, _installer)


def install() -> Any:
    from twisted.internet import asyncioreactor

    if _MODULE not in sys.modules:
        asyncioreactor.install(_running)  # type: ignore[no-untyped-call]
        _keep_contexts(sys.modules[_MODULE])
    reactor: Any = sys.modules[_MODULE]
    if getattr(reactor, "_asyncioEventloop", None) is not _running:
        raise UsageError(
            "the program has installed a Twisted reactor already, and a Scrapy spider needs one "
            f"on the crawl's own loop; import {_MODULE} inside the functions that use it"
        )
    return reactor


def start() -> None:
    reactor, loop = install(), asyncio.get_running_loop()
    if _running.users and _running.loop is not loop:
        raise UsageError("Scrapy spiders that run at the same time must share one event loop")
    _running.users += 1
    if _running.users == 1:
        _move(reactor, loop)
        reactor.startRunning(installSignalHandlers=False)
        loop.call_soon(reactor._onTimer)  # for the calls that were delayed before this


async def stop() -> None:
    """The last to stop ends the reactor's threads and connection pools."""
    _running.users -= 1
    if _running.users:
        return
    reactor, done = install(), asyncio.Event()
    reactor.crash()  # which, unlike `stop`, lets it start again
    reactor.addSystemEventTrigger("after", "shutdown", done.set)
    reactor.fireSystemEvent("shutdown")
    await done.wait()
    if not _running.users:
        _move(reactor, None)


@contextlib.asynccontextmanager
async def running() -> AsyncIterator[None]:
    start()
    try:
        yield
    finally:
        await stop()


def _move(reactor: Any, loop: asyncio.AbstractEventLoop | None) -> None:
    readers = reactor.getReaders()
    for reader in readers:
        reactor.removeReader(reader)
    _running.loop = loop
    for reader in readers:
        reactor.addReader(reader)


def _keep_contexts(reactor: Any) -> None:
    """A delayed call stays its page's, so that what it requests has only that page's trust."""
    call_later = reactor.callLater

    def in_context(delay: float, function: Any, /, *args: Any, **keywords: Any) -> Any:
        return call_later(delay, contextvars.copy_context().run, function, *args, **keywords)

    reactor.callLater = in_context

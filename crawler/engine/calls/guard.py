"""Gives whatever users' code raises one form, and notices a call that does not return."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from weakref import WeakSet

from msgspec import Struct

from crawler.model.errors import CrawlError, Stop, is_from_a_signal
from crawler.model.masking import mask_text
from crawler.model.spec import Spec
from crawler.model.task import INLINE, Role, Task

if TYPE_CHECKING:
    from crawler.engine.calls.counters import Counters
    from crawler.engine.walls.logins import LoginWall

LONG_CALL = 10.0  # seconds, after which a call is warned of, or cancelled if the run is stopping

_WARN_EVERY = 60.0

Result = TypeVar("Result")
# "outside" is a request that an extension has queued by itself.
Source = Literal["start", "callback", "errback", "outside"]

log = logging.getLogger("crawler")


class Call(Struct, eq=False):
    """One call of users' code. The requests that it makes inherit from it."""

    name: str
    url: str | None = None
    trusted: bool = True  # its requests may go to a private address
    session: str | None = None
    referer: str | None = None
    depth: int = 0
    role: Role = INLINE  # of what it fetches
    began: float = 0.0
    fetches: int = 0  # that it is waiting for
    fetched_at: float = 0.0
    has_ended: bool = False
    counters: Counters | None = None
    counts: Counter[str] | None = None  # of the spider's own counters
    task: Task | None = None  # for which it runs
    source: Source | None = None  # if it has an output, with which its effects are kept
    uses_state: bool = False
    on_fetched: Callable[[Call], None] | None = None
    actions: int = 0  # requests that must not be repeated, which it has fetched
    fetched: list[Spec] | None = None  # if somebody wants to know
    wall: LoginWall | None = None  # that its page is

    def take_counts(self) -> Counter[str] | None:
        counts, self.counts = self.counts, None
        return counts

    def __str__(self) -> str:
        return f"{self.name}()" + (f" for {mask_text(self.url)}" if self.url else "")


class Raised(Exception):
    """Users' code raised `error`, which can be any BaseException."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class StopInFetch(Stop):
    """A hook raised `Stop` for an inline fetch. The call that waited for it is not done."""


CALL: ContextVar[Call] = ContextVar("call")


class Guard:
    def __init__(self, counters: Counters | None = None) -> None:
        self._counters = counters
        self.fetches = 0  # inline ones that are being awaited
        self._loop = asyncio.get_running_loop()
        self._run = asyncio.current_task()
        self._calls: dict[Any, Call] = {}  # by their asyncio tasks
        self._cancelled: WeakSet[Any] = WeakSet()

    async def run(self, call: Call, work: Awaitable[Result]) -> Result:
        """Await users' code. Only `Raised` comes out of it, or the run's own ending."""
        running: Any = asyncio.current_task(self._loop)
        CALL.set(call)
        call.counters = self._counters
        call.began, self._calls[running] = time.monotonic(), call
        try:
            try:
                return await work
            finally:
                if running.cancelling():
                    await asyncio.sleep(0)  # a task that cancelled itself hears of it only now
        except BaseException as error:
            if isinstance(error, CrawlError) or is_from_a_signal(error):
                raise
            raise Raised(error) from None
        finally:
            del self._calls[running]
            call.has_ended = True
            if running.cancelling() and self.has_cancelled(running):
                raise asyncio.CancelledError  # even if the call swallowed it, and seems whole
            while running.uncancel():
                pass

    def cancel(self, running: asyncio.Task[Any]) -> None:
        """The engine cancels only through this, so that users' own cancelling can be told apart."""
        self._cancelled.add(running)
        running.cancel()

    def has_cancelled(self, running: asyncio.Task[Any]) -> bool:
        return running in self._cancelled or bool(self._run and self._run.cancelling())

    @contextlib.contextmanager
    def fetching(self) -> Iterator[Call]:
        """Gives the call that makes an inline fetch. The wait is not held against it."""
        call = CALL.get(Call("fetch"))
        self.fetches, call.fetches = self.fetches + 1, call.fetches + 1
        try:
            yield call
        finally:
            self.fetches, call.fetches = self.fetches - 1, call.fetches - 1
            call.fetched_at = time.monotonic()
            if call.on_fetched:
                call.on_fetched(call)

    def older_than(self, seconds: float) -> dict[Any, Call]:
        """The calls that have been running for so long. Any thread may ask."""
        before = time.monotonic() - seconds
        return {task: call for task, call in self._calls.copy().items() if call.began < before}

    def cancel_long_calls(self, exempt: Container[Any] = ()) -> None:
        for running, call in self.older_than(LONG_CALL).items():
            if running not in self._cancelled and running not in exempt:
                log.warning("%s is cancelled, and runs again on a resume", call)
                self.cancel(running)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Warn of long calls. That takes a thread, because such a call may block the loop."""
        done = threading.Event()
        threading.Thread(target=self._watch, args=[done], daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event) -> None:
        wait = LONG_CALL / 10
        while not done.wait(wait):
            now, wait = time.monotonic(), LONG_CALL / 10
            calls = {
                running: call
                for running, call in self.older_than(LONG_CALL).items()
                if call.name != "start" and not call.fetches and now - call.fetched_at > LONG_CALL
            }
            if calls:
                # If one call blocks the loop, the others are late only because of it.
                call = calls.get(asyncio.current_task(self._loop)) or next(iter(calls.values()))
                details = {"event": "long_call", "subject": call.url and mask_text(call.url)}
                text = "%s has not returned after %.0f s, and the crawl cannot end until it does"
                log.warning(text, call, now - call.began, extra=details)
                wait = _WARN_EVERY

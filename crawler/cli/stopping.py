"""Ends a run on Ctrl-C, SIGTERM or SIGHUP: cleanly if it can, and else in a bounded time."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from crawler.cli.main import INTERRUPTED
from crawler.cli.terminal import has_terminal, log
from crawler.engine.calls.guard import LONG_CALL
from crawler.engine.crawl import Crawl

_SHOW_CURSOR = "\x1b[?25h"
_STUCK_AFTER = LONG_CALL + 5  # by then the engine has cancelled every call that it can


@contextlib.contextmanager
def stopping_on_signals(
    crawl: Crawl, stop: Callable[[], None], resume: str
) -> Iterator[Callable[[], None]]:
    """Gives a function that does what a first signal does. Any thread may call it."""
    loop, ended, is_second = asyncio.get_running_loop(), threading.Event(), False

    def stop_in_the_loop() -> None:
        if resume:
            log.warning("stopping once the requests in flight are done; again to stop at once")
        stop()

    def exit_if_stuck() -> None:
        time.sleep(_STUCK_AFTER)
        while not ended.wait(0.25):
            if call := crawl.stuck_call(_STUCK_AFTER):
                log.error("%s does not stop, so the run ends without it", call)
                _exit_now(resume)
        time.sleep(LONG_CALL)  # only a thread that the spider started can still hold the process
        _exit_now("")

    def begin_to_stop() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended already
            loop.call_soon_threadsafe(stop_in_the_loop)
        threading.Thread(target=exit_if_stuck, daemon=True).start()

    # Not the loop's own handlers, which a callback that blocks would keep from running.
    def handle(*_: object) -> None:
        nonlocal is_second
        if is_second:
            _exit_now(resume)
        is_second = True
        begin_to_stop()

    # Both the shell and the system may send it, so it is never taken for a second signal.
    def hang_up(*_: object) -> None:
        _leave(terminals)
        if not is_second:
            handle()

    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        before[signal.SIGHUP] = signal.signal(signal.SIGHUP, hang_up)
    try:
        yield begin_to_stop
    finally:
        ended.set()
        for number, handler in before.items():
            signal.signal(number, handler)


def _leave(terminals: list[int]) -> None:
    """A terminal that has hung up fails every write, which must not cost the outputs."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in terminals:
            with contextlib.suppress(OSError):
                os.write(descriptor, _SHOW_CURSOR.encode())
            os.dup2(nowhere.fileno(), descriptor)


def _exit_now(resume: str) -> None:
    text = (_SHOW_CURSOR if has_terminal() else "") + (resume and f"\nResume with: {resume}\n")
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), text.encode(errors="replace"))
    os._exit(INTERRUPTED)  # a job is safe at any moment

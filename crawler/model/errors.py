"""The exceptions that users raise, catch or read."""

from __future__ import annotations

import difflib
import math
import signal
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_OUR_FILES = (str(Path(__file__).parents[1] / "x")[:-1], "<frozen ")


class CrawlError(Exception):
    """A crawl cannot start or go on. The message says why, and what to do.

    Raise it from the spider's code to end the run as a failure.
    """

    exit_code = 1


class UsageError(CrawlError):
    """A mistake in the command, the config or the spider."""

    exit_code = 2


class SpiderError(CrawlError):
    """The user's own code raised, outside any one page. Its exception is the cause."""


class MissedExpectation(CrawlError):
    exit_code = 3


class TooLarge(ValueError):
    """A page costs more to parse than the limits allow. Its dead letter is `too_large`."""


class Unreadable(ValueError):
    """A file cannot be converted whole. Unless the spider catches this, it is a dead letter."""


class Retry(Exception):
    """Raise from a callback or `on_response` to call an answer bad and ask again.

    `after` is the wait in seconds; without it the normal backoff applies. `pause_domain` makes
    the whole domain wait as long. It uses one of the request's attempts.
    """

    after: float | None = None
    pause_domain = False

    def __init__(
        self, message: str = "", *, after: float | None = None, pause_domain: bool = False
    ) -> None:
        super().__init__(message or "the spider asked for a retry")
        self.after = None if after is None else max(0.0, float(after))
        self.pause_domain = pause_domain
        if self.after == math.inf:
            raise ValueError("Retry(after=...) must be a finite number of seconds")


class CutShort(Exception):
    """Raised from a callback's error, it keeps what the callback has yielded beside the letter."""


class Stop(Exception):
    """Raise from the spider's code to end the crawl early and cleanly, in all of its processes.

    What the call has yielded is kept, the outputs are written, and the summary gives the reason.
    Raised in a hook, it puts the request back in the queue, and in a pipeline it drops the item.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)

    @property
    def reason(self) -> str:
        return one_line(self).partition(": ")[2] or "the spider asked to stop"


class Failure(Exception):
    """A request's final failure: an errback's argument, and what `Spider.fetch` raises.

    `reason` is a dead letter's reason, or a skip's: `robots`, `offsite`, `private`, `invalid`.
    `request` is the `Request`, and `response` the last `Response` if there was one.
    """

    _task: Any = None  # the request, with all that happened to it

    def __init__(
        self, reason: str, explanation: str, request: Any, status: int | None, response: Any
    ) -> None:
        super().__init__(explanation)
        self.reason = reason
        self.explanation = explanation
        self.request = request
        self.status = status
        self.response = response


def user_traceback(error: BaseException) -> str:
    """A traceback that begins where the user's own code does."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FILES):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return text.encode(errors="replace").decode()


def one_line(error: BaseException) -> str:
    try:
        words = " ".join(str(error).split())[:500].encode(errors="replace").decode()
    except BaseException:  # its __str__ is users' code too
        words = ""
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def is_from_a_signal(error: BaseException) -> bool:
    """Whether a signal handler of the host program raised it, in whatever code was running."""
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    if isinstance(error, KeyboardInterrupt) and signal.default_int_handler in handlers:
        return True
    codes = [getattr(getattr(one, "func", one), "__code__", None) for one in handlers]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The end of an error message that names the nearest valid spelling."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f'; did you mean "{nearest[0]}"?'
    return f"; choose from {', '.join(names)}" if names else ""

"""Ends the parse of a page that takes too much time or memory.

By HTML's own rules a few kilobytes can make a tree of gigabytes, and to look for such markup
would slow every page down. So a thread measures the parses that last. The parsers have no way to
be cancelled, but they read their input in place and without the GIL: once that is overwritten with
spaces, they reach its end at once.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from crawler.model.errors import TooLarge
from crawler.spider.selector.long_tags import MAX_ATTRIBUTES, has_too_many_attributes

_MB = 2**20
_MAX_MEMORY, _MAX_TAGS = 200 * _MB, 1_500_000
_USUAL_MAX_BODY = 32 * _MB  # a larger one raises those two in proportion
_MEMORY, _MEMORY_FOR_A_BYTE = 50 * _MB, 100
_SECONDS, _SECONDS_FOR_A_BYTE = 1.0, 0.1 / _MB
_HARMLESS = 2048  # bytes, which make a tree of 20 MB at worst
_TICK = 0.02
_IDLE_TICKS = 25  # after which the thread ends, unless a parse is running

Tree = TypeVar("Tree")


class _Parse:
    excess: str | None = None  # the limit that it passed
    _cpu_at_start: float | None = None
    _memory_at_start: int | None = None

    def __init__(self, markup: bytes, max_memory: float) -> None:
        self.markup = bytes(memoryview(markup))  # a copy, which nobody else will read
        self._max_memory = max_memory

    def check(self) -> None:
        if self._cpu_at_start is None:
            self._cpu_at_start = time.process_time()
            return
        seconds = time.process_time() - self._cpu_at_start
        if self.excess or seconds < _TICK / 2:
            return
        memory = _memory_in_use()
        self._memory_at_start = self._memory_at_start or memory
        max_seconds = _SECONDS + _SECONDS_FOR_A_BYTE * len(self.markup)
        if memory - self._memory_at_start > self._max_memory:
            self._end(f"{self._max_memory / _MB:.0f} MB of memory")
        elif seconds > max_seconds:
            self._end(f"{max_seconds:.1f} s of CPU")

    def _end(self, excess: str) -> None:
        import ctypes

        self.excess = excess  # first, so that a tree of the spoilt input is never taken for whole
        ctypes.memset(ctypes.c_char_p(self.markup), ord(" "), len(self.markup))


class _Watchdog:
    def __init__(self) -> None:
        self.parses: set[_Parse] = set()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def watch(self, parse: _Parse) -> None:
        with self._lock:
            self.parses.add(parse)
            if not (self._thread and self._thread.is_alive()):  # a fork leaves it dead
                self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            for _ in range(_IDLE_TICKS):
                time.sleep(_TICK)
                for parse in self.parses.copy():
                    parse.check()
            with self._lock:
                if not self.parses:
                    self._thread = None
                    return


_WATCHDOG = _Watchdog()


def parse_within_limits(parser: Callable[[bytes], Tree], markup: bytes, max_body: int = 0) -> Tree:
    """The parser's tree of some HTML. Past a limit, it raises TooLarge."""
    if len(markup) <= _HARMLESS:
        return parser(markup)
    scale = max(1, max_body / _USUAL_MAX_BODY)
    if len(markup) > (max_tags := _MAX_TAGS * scale) and markup.count(b"<") > max_tags:
        raise TooLarge(f"The page has more than {max_tags:,.0f} tags")
    if has_too_many_attributes(markup):
        raise TooLarge(f"The page has a tag with more than {MAX_ATTRIBUTES:,} attributes")
    max_memory = min(_MEMORY + _MEMORY_FOR_A_BYTE * len(markup), _MAX_MEMORY * scale)
    while True:
        began = time.thread_time()
        _WATCHDOG.watch(parse := _Parse(markup, max_memory))
        try:
            tree = parser(parse.markup)
        finally:
            _WATCHDOG.parses.discard(parse)
        if not parse.excess:
            return tree
        del tree
        # The watchdog measures the whole process, so a quick parse was ended for another's doing.
        if time.thread_time() - began > _TICK:
            _give_memory_back()
            raise TooLarge(f"The page takes more than {parse.excess} to parse")


def _give_memory_back() -> None:
    """glibc would keep it, and the next such page would fill it unseen before it is measured."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def _memory_in_use() -> int:
    import psutil

    return psutil.Process().memory_info().rss

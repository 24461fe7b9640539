"""Deadlines that count only the time in which our event loop was running."""

from __future__ import annotations

import asyncio

_TICK = 0.025
_LONGEST_STEP = 4 * _TICK  # a longer gap between two ticks was a stall of ours


class Clock:
    """Counts all deadlines down with one timer, which is cheaper than a timer for each."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._deadlines: set[Deadline] = set()
        self._ticking = False

    def add(self, deadline: Deadline) -> None:
        self._deadlines.add(deadline)
        if not self._ticking:
            self._tick(self.loop.time())

    def remove(self, deadline: Deadline) -> None:
        self._deadlines.remove(deadline)

    def _tick(self, last: float) -> None:
        now = self.loop.time()
        for deadline in self._deadlines:
            deadline.spend(min(now - last, _LONGEST_STEP))
        self._ticking = bool(self._deadlines)
        if self._ticking:
            self.loop.call_later(_TICK, self._tick, now)


class Deadline:
    """Like `asyncio.timeout`, but entered with a plain `with`. Set `left` to move it."""

    __slots__ = ("_cancelling", "_clock", "_has_expired", "_task", "left")

    def __init__(self, clock: Clock, seconds: float) -> None:
        self.left = seconds
        self._clock = clock
        self._has_expired = False

    def spend(self, seconds: float) -> None:
        # It expires a tick after it runs out, because its first step began before it did.
        if self.left <= 0 and not self._has_expired:
            self._has_expired = True
            self._task.cancel()
        self.left -= seconds

    def __enter__(self) -> Deadline:
        task = asyncio.current_task(self._clock.loop)
        assert task
        self._task, self._cancelling = task, task.cancelling()
        self._clock.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._clock.remove(self)
        is_ours = self._has_expired and self._task.uncancel() <= self._cancelling
        if is_ours and kind is asyncio.CancelledError:
            raise TimeoutError from error

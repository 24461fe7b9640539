"""The token bucket."""

from __future__ import annotations

import math

from msgspec import Struct

# Timers fire up to this late. The time is not forfeited, or high rates could never be reached.
TIMER_SLACK = 0.002


class Bucket(Struct, gc=False):
    """Rate and burst are arguments, because they change while a crawl runs."""

    tokens: float = 0.0
    at: float = 0.0

    def ready_at(self, now: float, rate: float) -> float:
        return now if rate == math.inf else max(now, self.at + (1 - self.tokens) / rate)

    def take(self, now: float, rate: float, burst: int) -> None:
        if rate == math.inf:
            self.tokens = 0.0
        else:
            self.tokens = min(burst + rate * TIMER_SLACK, self.tokens + (now - self.at) * rate) - 1
        self.at = now

    def give_back(self) -> None:
        self.tokens += 1

    def drain(self, at: float) -> None:
        """Hold no token until one has been earned, counting from `at`."""
        self.tokens, self.at = min(self.tokens, 0.0), max(self.at, at)

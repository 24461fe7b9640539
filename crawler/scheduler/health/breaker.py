"""The circuit breaker.

closed --failures in a row--> checking --probe works--> closed
closed --failure ratio--> open <--probe fails-- checking, half_open
open --cool-down--> half_open --probes work--> closed, with a ramp
"""

from __future__ import annotations

import math
from typing import Literal

from msgspec import Struct

from crawler.config.models import BreakerSettings

State = Literal["closed", "checking", "open", "half_open"]

RAMP = 4.0  # seconds from a trickle to the full rate
_SLICES = 10  # of the rolling window


class Slice(Struct, array_like=True, gc=False):
    began: float
    answers: int = 0
    failures: int = 0


class Breaker(Struct, omit_defaults=True):
    state: State = "closed"
    generation: int = 0  # an answer to a request from an earlier one is ignored
    window: list[Slice] = []
    failures_in_a_row: int = 0
    successes_in_a_row: int = 0
    until: float = 0.0
    cooldown: float = 0.0
    down_since: float = 0.0
    reclosed_at: float = 0.0
    probing: bool = False
    passed_probes: int = 0
    failed_probes: int = 0  # kept after closing: a run of broken pages trips it again and again

    def ready_at(self, now: float) -> float:
        if self.state == "open" and now >= self.until:
            self._become("half_open")
        if self.state == "open":
            return self.until
        return math.inf if self.probing else now

    def limit(self, now: float, rate: float) -> float:
        """The rate to use while the domain is coming back."""
        if self.state == "half_open":
            progress = 0.0
        elif (progress := (now - self.reclosed_at) / RAMP) >= 1 or not self.reclosed_at:
            return rate
        trickle, full = min(rate / 4, 4.0), min(rate, 1000.0)
        return float(trickle * (full / trickle) ** progress)

    def record(self, now: float, healthy: bool, settings: BreakerSettings) -> str | None:
        """Count an answer while closed. If that trips the breaker, say why."""
        window = self.window
        if not window or now - window[-1].began >= settings.window / _SLICES:
            window.append(Slice(now))
        window[-1].answers += 1
        while window[0].began <= now - settings.window:
            del window[0]
        if healthy:
            self.failures_in_a_row = 0
            self.successes_in_a_row += 1
            if self.successes_in_a_row > settings.consecutive:
                self.failed_probes = 0
            return None
        window[-1].failures += 1
        self.successes_in_a_row = 0
        self.failures_in_a_row += 1
        if self.failures_in_a_row >= settings.consecutive:
            self.check(now)
            return f"{settings.consecutive} failures in a row"
        answers, failures = sum(s.answers for s in window), sum(s.failures for s in window)
        if answers >= settings.min_requests and failures > answers * settings.failure_ratio:
            self.open(now, settings, math.inf)
            return f"{failures} of the last {answers} requests failed"
        return None

    def check(self, now: float) -> None:
        """Hold everything back until one probe has told an outage from broken pages."""
        self.down_since = now
        self._become("checking")

    def open(self, now: float, settings: BreakerSettings, give_up_after: float) -> None:
        if self.state == "closed":
            self.down_since = now
        doubled = min(2 * self.cooldown, settings.max_cooldown)
        self.cooldown = max(settings.cooldown, doubled if self.state == "half_open" else 0)
        # The last probe goes at `give_up_after`, not a whole cool-down later.
        self.until = max(now, min(now + self.cooldown, self.down_since + give_up_after))
        self._become("open")

    def start_probe(self) -> None:
        self.probing = True

    def cancel_probe(self) -> None:
        self.probing = False

    def probe_failed(self) -> None:
        self.failed_probes += 1

    def restart_outage(self, now: float) -> None:
        self.down_since = now

    def probe_passed(self, now: float, settings: BreakerSettings) -> bool:
        """True if that closes the breaker."""
        self.probing = False
        self.passed_probes += 1
        if self.state == "half_open":
            if self.passed_probes < settings.probes:
                return False
            self.reclosed_at = now
        self._become("closed")
        return True

    def _become(self, state: State) -> None:
        self.state = state
        self.generation += 1
        self.window = []
        self.probing = False
        self.failures_in_a_row = self.successes_in_a_row = self.passed_probes = 0

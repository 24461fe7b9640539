"""The adaptive rate: cut when the site refuses, raised again while it serves."""

from __future__ import annotations

import math

from msgspec import Struct

GENTLE_CUT = 0.8
DEEP_CUT = 0.5
SLOWEST = 1 / 60


class Pace(Struct, omit_defaults=True, gc=False):
    rate: float | None = None  # None while the configured rate applies
    cut_at: float = 0.0
    cut_from: float = 0.0
    plateau: float = 0.0  # the rate after the first cut of the last run of refusals
    served: int = 0  # since the last cut
    raised_at: float = 0.0

    def refused(self, now: float, sent_at: float, limit: float, measured: float) -> bool:
        """Hear of a refusal. True if it starts a new wave, and so cuts the rate."""
        if self.rate is not None and sent_at <= self.cut_at:
            # The same wave. Several refusals in it mean that we were far too fast, not a little.
            self.rate = max(SLOWEST, min(self.rate, self.cut_from * DEEP_CUT))
            self.plateau = self.rate if self.served else self.plateau
            return False
        if self.rate is not None and not self.served:
            # Nothing was served at the lower rate either, so this may be an outage. Cuts that
            # follow one another are bounded, and are undone quickly.
            self.cut_from = self.rate
            self.rate = max(self.rate * DEEP_CUT, self.plateau / 4)
        else:
            # What was really sent counts, unless traffic was too sparse to tell.
            self.cut_from = min(self.rate or limit, max(measured, 2.0))
            self.rate = self.plateau = self.cut_from * GENTLE_CUT
        self.rate = min(limit, max(SLOWEST, self.rate))
        self.cut_at = self.raised_at = now
        self.served = 0
        return True

    def succeeded(self, now: float, sent_at: float, limit: float) -> bool:
        """Hear of a success. True if it restores the configured rate."""
        if self.rate is None or sent_at <= self.cut_at:
            return False
        self.served += 1
        if self.rate < self.plateau:
            self.rate = min(self.plateau, self.rate * 1.25)
        else:
            # Bounded by time for fast sites and by count for slow ones. Both bounds loosen for
            # as long as nothing is refused, so an overload that has passed is soon forgotten.
            by_time = (now - self.raised_at) * (0.04 + 0.01 * (now - self.cut_at))
            self.rate *= 1 + min(by_time, 0.015 + 0.0005 * self.served, 0.1)
        self.raised_at = now
        if self.rate >= (limit if limit < math.inf else 100 * self.cut_from):
            self.rate = None
        return self.rate is None

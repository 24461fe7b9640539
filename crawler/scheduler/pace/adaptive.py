"""The adaptive pace: the rate and the concurrency that a site takes, found from its refusals.

A site that has a limit serves just that much between two refusals. So a refusal cuts the rate to a
little below what was served since the last cut. The rate stays near that *plateau* for a while, and
then climbs ever faster, as in TCP CUBIC.

On the plateau a limit refuses nothing. What is refused even there is the site's *background*: the
cuts are undone, and from then on only a higher share of refusals cuts.
"""

from __future__ import annotations

import math
from enum import Enum, auto

from msgspec import Struct

SLOWEST = 1 / 60

# The rate doubles once both have passed. Each sign of a limit adds as much again, up to 3 times.
_DOUBLING_ANSWERS = 40
_DOUBLING_SECONDS = 2.0
_MOST_PATIENCE = 3
_PLATEAU = 0.4  # of the way to doubling, by when the rate has risen by 6%

_MEMORY = 300  # answers
_LEAST_BACKGROUND = 2.5  # refusals in memory; a limit that falls explains one or two
# Refusals that were due and did not come. By chance that happens once in 1,000, and once in 100.
_ENDED, _ENDED_ON_PLATEAU = 7.0, 4.6


class Step(Enum):
    """What a refusal calls for."""

    NONE = auto()
    WAIT = auto()  # nothing has been served since the last cut, so there is nothing to cut to
    CUT_RATE = auto()
    CUT_SLOTS = auto()
    UNDO = auto()


class Pace(Struct, omit_defaults=True):
    """Part of the job format. Earlier versions stored more fields, which are ignored."""

    rate: float | None = None  # None while the configured rate applies
    slots: int | None = None  # and the configured concurrency
    overloads: int = 0  # cuts that ended the refusals until the pace rose again
    stepped_at: float = 0.0  # a request that left earlier says nothing of the present pace

    # The last cut of the rate, and the answers since.
    cut_at: float = 0.0
    plateau: float = 0.0
    is_below_served: bool = False  # the plateau is below what the site had been serving
    undo_to: float | None = None  # the rate to go back to, should the refusals prove to be chance
    served: int = 0
    refused: int = 0
    served_in_a_row: int = 0

    # Answers on plateaus, of which the older count for less.
    slow_answers: float = 0.0
    slow_refusals: float = 0.0
    excess: float = 0.0  # refusals lately, less those that the background explains

    @property
    def background(self) -> float:
        """The share of requests that the site refuses at any pace."""
        if self.slow_refusals < _LEAST_BACKGROUND:
            return 0.0
        return self.slow_refusals / (self.slow_answers + 3)  # a few answers prove no high share

    @property
    def is_at_rest(self) -> bool:
        """Whether successes can go unheard."""
        return not (self.cut_at or self.slots)

    @property
    def is_falling(self) -> bool:
        """Whether the rate is cut, and may still be above what the site serves."""
        is_found = self.served and (self.is_below_served or self.overloads)
        return self.rate is not None and not is_found

    def on_success(
        self, now: float, sent_at: float, rate: float, slots: int, is_retry: bool = False
    ) -> None:
        """`rate` and `slots` are the configured ones, which are never passed."""
        self.served += 1
        # The refusals of retries go unheard, so their successes must not lower the share.
        if sent_at <= self.stepped_at or is_retry:
            return
        is_slow = self._is_slow(now)
        self._count(refused=False, is_slow=is_slow)
        if self.rate:
            progress = self._progress(now)
            climbed = self.plateau * (1 + progress**3)
            if progress >= _PLATEAU:
                climbed /= 1 - self.background  # that share went unserved, but was not too much
            self.rate = climbed if climbed < min(rate, 1000 * self.plateau) else None
        if self.slots and self.served_in_a_row % (_DOUBLING_ANSWERS * self._patience) == 0:
            self.slots = self.slots + 1 if self.slots + 1 < slots else None
        missed = self.served_in_a_row * (self.background or 1 / _MEMORY)
        if missed > (_ENDED_ON_PLATEAU if is_slow else _ENDED):
            self.slow_answers = self.slow_refusals = 0.0
            self.cut_at = self.cut_at if self.rate else 0.0
        if self.served > _MEMORY and not (self.rate or self.slots):
            self.overloads = 0

    def on_refusal(self, now: float, sent_at: float, sending: float, crowd: int = 0) -> Step:
        """`sending` is the present rate.

        `crowd` is how many requests were in flight beside this one, if the site seldom serves one
        beside so many.
        """
        if sent_at <= self.stepped_at:
            return Step.NONE
        had_background, is_unserved = self.background, self.refused > 0 and not self.served
        # A rate that is too high crowds the site too, so the rate is tried first.
        was_tried = self.rate and (self.is_below_served or self.overloads)
        is_crowded = crowd > 0 and bool(self.slots or was_tried)
        is_slow = self._is_slow(now) and not is_crowded
        self._count(refused=True, is_slow=is_slow)
        if self.background and not had_background:
            self.slots, self.overloads = None, 0
            self._set_rate(now, self.undo_to, is_below_served=False)
            return Step.UNDO
        may_be_chance = self._may_be_chance(is_slow)
        if is_slow and not (self.background and may_be_chance):
            self.overloads = 0  # this is not how a limit refuses
        if may_be_chance:
            return Step.NONE
        self.stepped_at = now
        if is_crowded:
            self.overloads = self.overloads + 1 if self.slots else 0
            self.slots, self.excess = crowd, 0.0
            return Step.CUT_SLOTS
        if is_unserved:
            return Step.WAIT
        self._cut_rate(now, sending)
        return Step.CUT_RATE

    @property
    def _patience(self) -> int:
        # Among refusals by chance, an overload takes longer to show.
        return min(1 + self.overloads + bool(self.background), _MOST_PATIENCE)

    def _progress(self, now: float) -> float:
        """1 when the rate has doubled. Answers hold a slow crawl back, and time a fast one."""
        by_time = (now - self.cut_at) / _DOUBLING_SECONDS
        return min(self.served / _DOUBLING_ANSWERS, by_time) / self._patience

    def _is_slow(self, now: float) -> bool:
        """Whether no limit would refuse a request now."""
        return self.is_below_served and self._progress(now) < _PLATEAU

    def _count(self, refused: bool, is_slow: bool) -> None:
        # An overload or an outage refuses many together. Chance shows its share without those.
        if is_slow and self.served_in_a_row and self.excess < 2:
            self.slow_answers += 1 - self.slow_answers / _MEMORY
            self.slow_refusals += refused - self.slow_refusals / _MEMORY
        usual = self.background
        margin = 0.04 + usual / 8 + math.sqrt(usual / (self.slow_answers + 2)) / 2
        self.excess = max(0.0, self.excess + refused - usual - margin)
        self.refused += refused
        self.served_in_a_row = 0 if refused else self.served_in_a_row + 1

    def _may_be_chance(self, is_slow: bool) -> bool:
        if not self.background:
            return is_slow and self.served > 0 and self.excess < 1.5
        # An overload can take the place of the background, and only a cut would show that.
        is_stale = self.served > 20 * self.slow_answers + 100
        return self.excess < 3 + 12 * self.background and not is_stale

    def _cut_rate(self, now: float, sending: float) -> None:
        if not self.cut_at:
            self._set_rate(now, 0.8 * sending, is_below_served=False)
            return
        serving = self.served / max(now - self.cut_at, 1e-6)
        share_served = self.served / max(self.served + self.refused - 1, 1)
        if self._progress(now) >= _PLATEAU:
            # The plateau held. A limit with no burst takes more than was served on the way up.
            least = sending * (1 - self.background) / 2
            is_gentle = serving > least and not self.background
            aim = 0.92 * sending if is_gentle else 0.95 * min(sending, serving)
            self.undo_to = self.rate if self.overloads > 1 else None
            self.overloads += self.rate is not None or aim < least
        elif self.is_below_served:
            # It may be chance, and then every cut is followed by another.
            aim, least = 0.9 * min(sending, serving), (0.85 if self.background else 0.6) * sending
        else:
            # An empty queue lowers `serving` too, so only many refusals bear out a deep cut. One
            # to a slow rate would take long to make good.
            aim = 0.9 * min(sending, serving)
            least = max(min(max(share_served, 0.25) ** 2, 0.6) * sending, min(sending / 2, 1.0))
        rate = max(aim, least)
        self._set_rate(now, rate, is_below_served=rate < serving)

    def _set_rate(self, now: float, rate: float | None, is_below_served: bool) -> None:
        self.rate = rate and max(rate, SLOWEST)
        self.plateau, self.is_below_served = self.rate or 0.0, is_below_served
        self.cut_at, self.served, self.refused, self.excess = now, 0, 1, 0.0

"""The background: the share of requests that a site refuses whatever their rate."""

from __future__ import annotations

import math

from msgspec import Struct, field

_EXCESS = 0.15  # the test is tuned to an overload that refuses this share of the rest
_ALARM = 5.0  # the log of the odds, for such an overload, at which the rate is cut
_ENDED = 7  # refusals that were due and did not come: by chance, once in a thousand
_LIFETIME = 20  # in lengths of the trial that measured it
_TRIAL_ANSWERS = 40
_TRIAL_REFUSALS = 4
_RAREST = 0.02  # a trial does not wait for a background below this share


class Sample(Struct, omit_defaults=True, gc=False):
    """Answers to first tries. Retries are left out, since a broken page always fails again."""

    answers: float = 0
    refused: float = 0

    def add(self, refused: bool) -> None:
        self.answers += 1
        self.refused += refused

    @property
    def share(self) -> float:
        return self.refused / self.answers if self.answers else 0.0

    def exceeds(self, other: Sample, errors: float) -> bool:
        """Whether its share is above the other's by that many standard errors."""
        if not (self.answers and other.answers):
            return False
        share = (self.refused + other.refused) / (self.answers + other.answers)
        variance = share * (1 - share) * (1 / self.answers + 1 / other.answers)
        return self.share - other.share > errors * math.sqrt(variance)


class Trial(Struct, omit_defaults=True):
    """A spell at a rate below what the site was serving, where no refusal can be our doing."""

    before: Sample  # at the higher rate
    undo_to: float | None  # the rate to go back to if the share does not fall
    resume_at: float  # and if it does
    expected: float  # the lowest share that a background is likely to have
    is_second: bool = False  # it is to confirm that the background has grown
    sample: Sample = field(default_factory=Sample)
    runs: int = 0  # of refusals. A quota that is used up gives one long run, and chance many.
    streak: int = 0  # successes in a row, or refusals in a row if negative

    def add(self, refused: bool) -> None:
        self.sample.add(refused)
        self.runs += refused and self.streak > 0
        self.streak = min(self.streak, 0) - 1 if refused else max(self.streak, 0) + 1

    @property
    def is_swamped(self) -> bool:
        """Whether the site refuses too much for a background: it is down, or still overloaded."""
        served = self.sample.answers - self.sample.refused
        return self.streak <= -7 or self.sample.refused >= served + 7

    @property
    def found_background(self) -> bool:
        is_plain = self.runs >= 1.5 * _TRIAL_REFUSALS
        return is_plain or (self.runs >= _TRIAL_REFUSALS and self.sample.answers >= _TRIAL_ANSWERS)

    @property
    def found_none(self) -> bool:
        needed = max(_TRIAL_ANSWERS / 2, _TRIAL_REFUSALS / max(self.expected, _RAREST))
        return self.streak >= needed * (1 + self.runs / 2)


class Background(Struct, omit_defaults=True):
    """Only trials measure it, so an overload that creeps up never becomes part of it."""

    measured: Sample
    evidence: float = 0.0  # for a higher share: Page's cumulative sum of log-likelihood ratios
    suspect: Sample = field(default_factory=Sample)  # the answers that gave that evidence
    served_in_a_row: int = 0
    age: int = 0  # in answers
    wary: bool = False  # an overload has just been seen, so luck is given no margin

    def add(self, refused: bool) -> None:
        self.age += 1
        self.served_in_a_row = 0 if refused else self.served_in_a_row + 1
        if not (refused or self.evidence):
            return
        if not self.evidence:
            self.suspect = Sample()
        self.suspect.add(refused)
        if refused:
            self.evidence += math.log(1 + _EXCESS * (1 / self._usual - 1))
        else:
            self.evidence = max(0.0, self.evidence + math.log(1 - _EXCESS))

    def start_over(self) -> None:
        """After a cut. It may not have been enough, so half of the evidence stands."""
        self.evidence, self.suspect = _ALARM / 2, Sample()

    @property
    def _usual(self) -> float:
        """The share, and half a standard error for the luck of a small sample."""
        share = self.measured.share
        if self.wary:
            return share
        return share + math.sqrt(share * (1 - share) / self.measured.answers) / 2

    @property
    def is_exceeded(self) -> bool:
        return self.evidence >= _ALARM

    @property
    def has_ended(self) -> bool:
        return self.served_in_a_row * self.measured.share >= _ENDED

    @property
    def is_stale(self) -> bool:
        """An overload with the same share may have taken its place, and only a trial can tell."""
        return self.age >= _LIFETIME * max(_TRIAL_ANSWERS, _TRIAL_REFUSALS / self.measured.share)


def remeasured(old: Background | None, new: Sample) -> Background:
    """Pool a trial's sample with most of the earlier ones, unless the share has changed."""
    if old is None or new.exceeds(old.measured, 2) or old.measured.exceeds(new, 2):
        return Background(new)
    kept = old.measured
    return Background(Sample(new.answers + 0.8 * kept.answers, new.refused + 0.8 * kept.refused))

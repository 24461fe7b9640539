"""The adaptive rate: cut when the site refuses, raised again while it serves.

When cuts do not end the refusals, a trial holds the rate below what the site has been serving.
What is refused even then is background, and from there on only a higher share cuts.
"""

from __future__ import annotations

import math

from msgspec import Struct, field

from crawler.scheduler.pace.background import Background, Sample, Trial, remeasured

GENTLE_CUT = 0.8
DEEP_CUT = 0.5
TRIAL_CUT = 0.7  # of the rate at which the site served
SLOWEST = 1 / 60

# A site with a limit refuses at about the same rate each time. Chance refuses sooner.
_SAME_RATE = 0.92
_LEVEL_CUTS = 4  # in a row at the same rate show a limit, with no trial
_SINKING_CUTS = 3  # call for a trial; twice as many if the rate has not sunk far
_FORGET_AFTER = 1000  # successes for each cut
_MOST_BACKGROUND = 0.6  # a higher share is an overload or an outage


class Episode(Struct, omit_defaults=True):
    """What has happened since the first of some cuts."""

    began_from: float  # the rate that was really sent
    heard_at: float
    level_cuts: int = 0
    sinking_cuts: int = 0
    sample: Sample = field(default_factory=Sample)
    served: int = 0
    seconds: float = 0.0


class Pace(Struct, omit_defaults=True):
    rate: float | None = None  # None while the configured rate applies
    cut_at: float = 0.0
    cut_from: float = 0.0
    plateau: float = 0.0  # the rate after the first cut of the last run of refusals
    served: int = 0  # since the last cut
    raised_at: float = 0.0
    episode: Episode | None = None  # only while there is no background
    trial: Trial | None = None
    background: Background | None = None
    overloads: int = 0  # findings in a row that the share falls with the rate

    def refused(self, now: float, sent_at: float, limit: float, measured: float) -> bool:
        """Hear that a first try was refused. True if it starts a new wave, and so cuts the rate."""
        is_new = self.rate is None or sent_at > self.cut_at
        self._note(now, sent_at, limit, refused=True, first=True)
        if trial := self.trial:
            if not (is_new and trial.is_swamped):
                self._judge(trial, now, limit)
                return False
            self.trial = None
            self._cut(now, limit, measured)
            self._deepen()
        elif background := self.background:
            return is_new and self._weigh(background, now, limit, measured)
        elif not is_new:
            # The same wave. Several refusals in it mean that we were far too fast, not a little.
            self._deepen()
        else:
            self._cut_or_try(now, limit, measured)
        return is_new

    def succeeded(self, now: float, sent_at: float, limit: float, first_try: bool = True) -> bool:
        """Hear of a success. True if it restores the configured rate."""
        self._note(now, sent_at, limit, refused=False, first=first_try)
        if self.background and self.background.has_ended:
            self.background = None
        if self.rate is None or sent_at <= self.cut_at:
            return False
        self.served += 1
        if self.trial:
            self._judge(self.trial, now, limit)
            return self.rate is None
        if self.rate < self.plateau:
            self.rate = min(self.plateau, self.rate * 1.25)
        else:
            # Bounded by time for fast sites and by count for slow ones. Both bounds loosen for
            # as long as nothing is refused, so an overload that has passed is soon forgotten.
            by_time = (now - self.raised_at) * (0.04 + 0.01 * (now - self.cut_at))
            by_count = 0.015 + 0.0005 * self.served
            if self.background:
                by_count /= 8  # an overload takes many more answers to show
            self.rate *= 1 + min(by_time, by_count, 0.1)
        self.raised_at = now
        if self.rate >= (limit if limit < math.inf else 100 * self.cut_from):
            self.rate = None
            self.overloads = 0 if self.background else self.overloads
        return self.rate is None

    @property
    def is_at_rest(self) -> bool:
        """Whether successes can go unheard."""
        return not (self.rate or self.background or self.episode)

    def _note(self, now: float, sent_at: float, limit: float, refused: bool, first: bool) -> None:
        if episode := self.episode:
            # A pause or an empty queue says nothing of how fast the site serves.
            longest = 1 + now - sent_at + 2 / (self.rate or limit)
            episode.seconds += min(max(now - episode.heard_at, 0.0), longest)
            episode.heard_at = now
            episode.served += not refused
            if first:
                episode.sample.add(refused)
            if episode.served > _FORGET_AFTER * (episode.level_cuts + episode.sinking_cuts + 1):
                self.episode = None  # refusals this rare cost little
        elif first and sent_at > self.cut_at and (counter := self.trial or self.background):
            counter.add(refused)

    def _cut_or_try(self, now: float, limit: float, measured: float) -> None:
        episode, last_refused_at, was_cut = self.episode, self.cut_from, self.rate is not None
        follows_success = not was_cut or self.served > 0
        if episode and self.rate and episode.sample.share <= _MOST_BACKGROUND:
            # The wait after the last cut lowers what was measured, and must not cut again.
            measured = max(measured, self.rate) if now - self.cut_at < 2 else measured
        self._cut(now, limit, measured)
        if episode is None or (episode.sample.share > _MOST_BACKGROUND and not follows_success):
            self.episode = Episode(self.cut_from, now)
        elif not was_cut:
            # What was served before the rate came back may no longer hold.
            self.episode = Episode(self.cut_from, now, sinking_cuts=episode.sinking_cuts)
        elif follows_success and self.cut_from >= _SAME_RATE * last_refused_at:
            episode.level_cuts += 1
            if episode.level_cuts >= _LEVEL_CUTS:
                self.overloads, self.episode = self.overloads + 1, None
        else:
            episode.level_cuts = 0
            episode.sinking_cuts += 1
            has_sunk = self.cut_from <= TRIAL_CUT * episode.began_from
            is_due = episode.sinking_cuts >= _SINKING_CUTS * (1 if has_sunk else 2)
            if is_due and follows_success and episode.served and episode.seconds:
                serving = min(episode.served / episode.seconds, self.cut_from)
                seen, resume_at = episode.sample, min(self.plateau, serving)
                self._start(Trial(seen, None, resume_at, seen.share / 2), serving, limit)

    def _weigh(self, background: Background, now: float, limit: float, measured: float) -> bool:
        """Cut the rate if a refusal is one too many for the background."""
        if not (background.is_exceeded or background.is_stale):
            return False
        before = self.rate
        seen = background.suspect if background.is_exceeded else background.measured
        self._cut(now, limit, measured)
        background.start_over()
        if seen.share > max(_MOST_BACKGROUND, background.measured.share + 0.5):
            self._deepen()
            if seen.share < 1:  # it is no outage, so the cut is not to be undone quickly
                self.plateau = self.cut_from * DEEP_CUT
        else:
            serving = self.cut_from * (1 - seen.share)
            usual = background.measured.share
            # A first, mild alarm may be bad luck, so it costs no more than any other cut.
            capacity = serving / (1 - usual)
            is_mild = not self.overloads and capacity >= TRIAL_CUT * self.cut_from
            resume_at = self.plateau if is_mild else GENTLE_CUT * min(self.cut_from, capacity)
            resume_at = max(resume_at, DEEP_CUT * self.cut_from)  # a few answers can mislead
            self._start(Trial(seen, before, resume_at, expected=usual), serving, limit)
        return True

    def _cut(self, now: float, limit: float, measured: float) -> None:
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

    def _deepen(self) -> None:
        self.rate = max(SLOWEST, min(self.rate or math.inf, self.cut_from * DEEP_CUT))
        self.plateau = self.rate if self.served else self.plateau

    def _start(self, trial: Trial, serving: float, limit: float) -> None:
        self.trial, self.episode = trial, None
        self.rate = max(SLOWEST, min(serving, limit) * TRIAL_CUT)

    def _judge(self, trial: Trial, now: float, limit: float) -> None:
        """End the trial, if it has seen enough."""
        sample, known = trial.sample, self.background and self.background.measured
        if known and not trial.is_second and trial.runs >= 3 and sample.exceeds(known, 2):
            # Either the background has grown, or even this rate is too high.
            serving = (self.rate or limit) * (1 - sample.share)
            resume_at = GENTLE_CUT * serving / (1 - known.share)
            self._start(Trial(sample, trial.undo_to, resume_at, known.share, True), serving, limit)
            self.cut_at = now
            return
        if trial.found_background:
            self.background = remeasured(self.background, sample)
            if known and not trial.is_second:
                has_fallen = trial.before.exceeds(self.background.measured, 1.5)
                self.background.wary = trial.before.exceeds(self.background.measured, 2)
            else:
                # Bad luck leads to a trial, so what came before looks worse than it was.
                has_fallen = trial.before.exceeds(sample, 2.5)
        elif trial.found_none:
            has_fallen, self.background = True, None
        else:
            return
        self.trial, self.overloads = None, self.overloads + 1 if has_fallen else 0
        rate = max(trial.resume_at, self.rate or 0) if has_fallen else trial.undo_to
        self.rate = rate if rate and rate < limit else None
        self.plateau = self.rate or 0.0
        self.cut_at = self.raised_at = now
        self.served = 1  # the site is up, so the next refusal is no sign of an outage

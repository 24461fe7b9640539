"""How fast a domain may be asked: its buckets, adaptive rate, pause and slots."""

from __future__ import annotations

import math

from crawler.config.units import format_duration, format_rate
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Kind, Listener, Outcome
from crawler.scheduler.permit import Permit

OUT_OF_SOCKETS_WAIT = 1.0
_WAIT_AFTER_CUT = 0.25  # for the site's own bucket to refill
# The first few requests wait for each other's links, so their rate is not the crawl's.
_ENOUGH_SENDS = 5
_UNMEASURED_RATE = 30.0  # stands in for it when `rate` is unlimited


class Limiter:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.in_flight = 0  # over all domains
        self.is_short_of_slots = False  # they have run out, and no slot has stood empty since

    def ready_at(self, domain: Domain, now: float) -> float:
        """When the domain next has a slot and a token."""
        if domain.in_flight >= domain.limits.concurrency or domain.awaiting_token:
            return math.inf
        return domain.state.handed.ready_at(now, domain.rate(now))

    def reserve(self, domain: Domain, now: float) -> None:
        """Take a slot and the first token, as a permit is given."""
        state, rate = domain.state, domain.rate(now)
        state.handed.take(now, rate, _burst(domain, rate))
        self._count_wait(domain, rate)
        domain.in_flight += 1
        self.in_flight += 1

    def _count_wait(self, domain: Domain, rate: float) -> None:
        figures = domain.state.figures
        if figures.waiting == "concurrency":
            figures.crowded += 1
            if not domain.has_work:
                figures.waiting = ""  # the next request may find a slot free
        if self.is_short_of_slots:
            self._listener.count("limit:concurrency")
        elif figures.waiting == "rate" and rate == domain.limits.rate:
            figures.paced += 1
        if rate == domain.state.pace.rate:
            figures.slowed += 1

    def acquire(self, permit: Permit, now: float) -> float:
        """Take the second token, as the request is written, or say how long to wait for it."""
        domain, state = permit.domain, permit.domain.state
        rate = domain.rate(now)
        if (at := state.written.ready_at(now, rate)) > now:
            domain.awaiting_token += not permit.waiting
            permit.waiting = True
            return at - now
        state.written.take(now, rate, _burst(domain, rate))
        if permit.waiting:
            permit.waiting = False
            domain.awaiting_token -= 1
            state.handed.drain(now)
        permit.sent_at = now
        domain.sends.append(now)
        figures = state.figures
        figures.sent += 1
        figures.first_sent, figures.last_sent = figures.first_sent or now, now
        return 0.0

    def release(self, permit: Permit, outcome: Outcome, now: float) -> None:
        domain, figures = permit.domain, permit.domain.state.figures
        self.in_flight -= 1
        domain.in_flight -= 1
        domain.awaiting_token -= permit.waiting
        if outcome.kind is Kind.PROXY_FAULT:
            domain.state.handed.give_back()
        elif outcome.kind is Kind.LOCAL_FAULT:
            domain.state.handed.drain(now + OUT_OF_SOCKETS_WAIT)
        elif outcome.status is not None:
            took = now - permit.sent_at
            figures.latency += (took - figures.latency) * (0.2 if figures.latency else 1)

    def pause(self, domain: Domain, until: float, why: str, now: float) -> bool:
        """True if that makes the domain's pause longer."""
        before = domain.state.paused_until
        # Answers arrive out of order, so a shorter wait never cuts a longer one.
        if until <= max(now, before):
            return False
        domain.state.paused_until = until
        if (before <= now or until > before + 1) and until - now <= domain.limits.max_pause:
            text = f"paused for {format_duration(until - now)}: {why}"
            self._listener.announce("pause", domain.name, text, until)
        return True

    def set_crawl_delay(self, domain: Domain, delay: float, now: float) -> None:
        domain.state.crawl_delay = delay
        domain.state.handed.drain(now)

    def speed_up(self, permit: Permit, now: float) -> None:
        """Tell the adaptive rate of a success."""
        domain, pace = permit.domain, permit.domain.state.pace
        trial, first_try = pace.trial, permit.task.failed_at is None
        restored = pace.succeeded(now, permit.sent_at, domain.limits.rate, first_try)
        if trial and not pace.trial:
            self._end_trial(domain)
        elif restored:
            text = f"rate is back to {format_rate(domain.limits.rate)}"
            self._listener.announce("restored", domain.name, text)

    def slow_down(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Tell the adaptive rate of a refusal."""
        domain, state, pace = permit.domain, permit.domain.state, permit.domain.state.pace
        if not domain.limits.adaptive:
            return
        before, trial, measured = pace.rate, pace.trial, domain.measured_rate(now)
        if len(domain.sends) < _ENOUGH_SENDS:
            limit = domain.limits.rate
            measured = max(measured, limit if limit < math.inf else _UNMEASURED_RATE)
        if pace.refused(now, permit.sent_at, domain.limits.rate, measured):
            state.handed.drain(now + _WAIT_AFTER_CUT)
            state.written.drain(now + _WAIT_AFTER_CUT)
            if pace.rate and pace.rate != before:
                until = (
                    "to see if the refusals depend on it"
                    if pace.trial
                    else "until successes raise it"
                )
                text = f"rate cut to {format_rate(pace.rate)} after {outcome.words}, {until}"
                self._listener.announce("cut", domain.name, text)
        elif trial and not pace.trial:
            self._end_trial(domain)

    def _end_trial(self, domain: Domain) -> None:
        domain.sends.clear()  # or the next cut would start from the trial's low rate
        pace = domain.state.pace
        rate = format_rate(pace.rate or domain.limits.rate)
        if pace.background:
            share = pace.background.measured.share
            domain.state.figures.background = round(share, 3)
            text = f"rate is back to {rate}: about {share:.0%} are refused even at a low rate"
            self._listener.announce("background", domain.name, text)
        else:
            text = f"rate is back to {rate}: the refusals stopped at a lower rate"
            self._listener.announce("restored", domain.name, text)


def _burst(domain: Domain, rate: float) -> int:
    return 1 if rate < domain.limits.rate or domain.state.crawl_delay else domain.limits.burst

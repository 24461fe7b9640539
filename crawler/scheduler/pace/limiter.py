"""How fast a domain may be asked: its buckets, adaptive pace, pause and slots."""

from __future__ import annotations

import math

from crawler.config.units import format_duration, format_rate
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Kind, Listener, Outcome
from crawler.scheduler.pace.adaptive import Step
from crawler.scheduler.permit import Permit

OUT_OF_SOCKETS_WAIT = 1.0
# After a refusal the site's own bucket gets time to refill, and more after each further one. The
# waits outlast a limit of one request a second before the breaker takes it for an outage.
_WAITS = (0.02, 0.08, 0.32, 0.45)
_WAITS_AT_A_LIMIT = (0.02, 0.3, 1.0, 2.0, 4.0)  # it may be a quota, which is renewed all at once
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
        state = domain.state
        slots = domain.slots if state.pace.slots else domain.limits.concurrency
        if domain.in_flight >= slots or domain.awaiting_token:
            return math.inf
        return state.handed.ready_at(now, domain.rate(now))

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
        if rate == domain.state.pace.rate or domain.state.pace.slots:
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
        permit.sent_at, permit.alongside = now, domain.in_flight - 1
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
        """Tell the adaptive pace of a success."""
        domain, limits, pace = permit.domain, permit.domain.limits, permit.domain.state.pace
        rate, slots = pace.rate, pace.slots
        domain.served_alongside.append(permit.alongside)
        is_retry = permit.task.failed_at is not None
        pace.on_success(now, permit.sent_at, limits.rate, limits.concurrency, is_retry)
        if rate and not pace.rate:
            text = f"rate is back to {format_rate(limits.rate)}"
            self._listener.announce("restored", domain.name, text)
        if slots and not pace.slots:
            text = f"concurrency is back to {limits.concurrency}"
            self._listener.announce("restored", domain.name, text)

    def slow_down(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Tell the adaptive pace of a refusal."""
        domain, state, pace = permit.domain, permit.domain.state, permit.domain.state.pace
        step = pace.on_refusal(now, permit.sent_at, _sending(domain, now), _crowd(permit))
        if pace.background:
            state.figures.background = round(pace.background, 3)
        if step is Step.UNDO:
            domain.sends.clear()  # or the next cut would start from the low rate
            why = f"about {pace.background:.0%} are refused even at a low rate"
            text = f"rate is back to {format_rate(domain.rate(now))}: {why}"
            self._listener.announce("background", domain.name, text)
        elif step is Step.CUT_SLOTS:
            self._announce_cut(domain, f"concurrency cut to {pace.slots}", outcome)
        elif step is Step.CUT_RATE:
            self._announce_cut(domain, f"rate cut to {format_rate(domain.rate(now))}", outcome)
        if step in (Step.CUT_RATE, Step.WAIT):
            waits = _WAITS_AT_A_LIMIT if pace.overloads and not pace.background else _WAITS
            until = now + waits[min(pace.refused, len(waits)) - 1]
            state.handed.drain(until)
            state.written.drain(until)

    def _announce_cut(self, domain: Domain, what: str, outcome: Outcome) -> None:
        text = f"{what} after {outcome.words}, until successes raise it"
        self._listener.announce("cut", domain.name, text)


def _sending(domain: Domain, now: float) -> float:
    """The rate that is really sent, unless traffic was too sparse to tell."""
    allowed, measured = min(domain.limits.rate, domain.state.pace.rate or math.inf), 2.0
    if len(domain.sends) < _ENOUGH_SENDS:
        measured = allowed if allowed < math.inf else _UNMEASURED_RATE
    return min(allowed, max(measured, domain.measured_rate(now)))


def _crowd(permit: Permit) -> int:
    """How many were in flight beside a request, if the site seldom serves one beside so many."""
    served = permit.domain.served_alongside
    as_crowded = sum(others >= permit.alongside for others in served)
    return permit.alongside if as_crowded < len(served) / 8 else 0


def _burst(domain: Domain, rate: float) -> int:
    return 1 if rate < domain.limits.rate or domain.state.crawl_delay else domain.limits.burst

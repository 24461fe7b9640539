"""After an attempt: what becomes of the request."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from crawler import urls
from crawler.config.models import DomainSettings
from crawler.policy.blocks import Blocks
from crawler.policy.contact import Contact
from crawler.policy.domain import Domain
from crawler.policy.gate import PRIVATE, Permit, Rules
from crawler.policy.health import Health, exhausted
from crawler.policy.outcomes import (
    AGAIN,
    DELIVER,
    Dead,
    Decision,
    Kind,
    Listener,
    Outcome,
    Requeue,
    Skip,
)
from crawler.policy.redirects import MAX_REDIRECTS, next_hop
from crawler.policy.retry import backoff, retry_settings
from crawler.task import PROBE, ROBOTS, Attempt, Task

_OUR_FAULTS = (Kind.RECALLED, Kind.LOCAL_FAULT, Kind.PROXY_FAULT)
_UNREACHED = (Kind.TRANSIENT, Kind.NO_ROUTE)
_OUT_OF_SOCKETS_WAIT = 1.0


class Judge:
    def __init__(
        self,
        rules: Rules,
        listener: Listener,
        chance: Random,
        changed: Callable[[str], Domain | None],
    ) -> None:
        self._rules = rules
        self._listener = listener
        self._chance = chance
        self.health = Health(rules, listener)
        self.blocks = Blocks(rules, self.health, listener)
        self.contact = Contact(rules, listener, chance, changed)

    def settle(self, permit: Permit, outcome: Outcome, now: float, defer: bool) -> Decision | None:
        """The request's fate; None if the domain keeps it for now, or it was the rules' own.

        With `defer` the domain hears of the answer, and a page's own fate is left to `page`.
        """
        domain, task, origin = permit.domain, permit.task, permit.origin
        domain.in_flight -= 1
        domain.at_wire -= permit.waiting
        if permit.first_contact:
            origin.busy = False
        if outcome.kind in _OUR_FAULTS:
            return self._not_sent(permit, outcome, now)
        if outcome.status is not None:
            self._answered(permit, now)
        if outcome.kind is Kind.NO_ROUTE and self._reroute(permit, now):
            self.health.abandon(permit)
            return AGAIN
        if outcome.status is not None or (origin.state.answered and outcome.kind in _UNREACHED):
            self.health.hear(permit, outcome, now)
        elif task.role is PROBE:
            # Whatever went wrong, it did not show that the site is up.
            self.health.hear(permit, Outcome(Kind.TRANSIENT, error=outcome.error), now)
        else:
            self.health.abandon(permit)
            domain.state.silent = not domain.state.answered and outcome.cause == "timeout"

        if task.role.for_spider:
            return None if defer else self.page(permit, outcome, now)
        if task.role is ROBOTS:
            return self.contact.robots(permit, outcome, now)
        if permit.inquiry:
            self.blocks.answered(permit, permit.inquiry, outcome, now)
        elif outcome.kind is Kind.BLOCKED:
            self.blocks.rest(domain, permit.identity.name, task.url, outcome.words, now)
        return None

    def follow(self, task: Task, outcome: Outcome) -> Decision:
        """Take a request on to where it was redirected."""
        hop = next_hop(task, outcome.status or 0, outcome.location or "")
        if hop is None:
            return Dead("terminal", "It redirects to something that is not an http or https URL")
        if len(task.hops) >= MAX_REDIRECTS:
            return Dead("redirect_loop", f"It still redirects after {MAX_REDIRECTS} hops")
        if not self._rules.scope.allows(*urls.locate(hop.url)):
            return Skip("offsite", f"It redirects to {hop.url}, which is off-site")
        task.hops += (hop,)
        task.trusted &= outcome.private
        self._listener.count("redirects")
        return AGAIN

    def replay(self, task: Task, outcome: Outcome, now: float) -> Decision:
        """The fate of a request that the cache has answered."""
        if outcome.kind is Kind.OK or outcome.wanted:
            return DELIVER
        if outcome.kind is Kind.REDIRECT:
            return self.follow(task, outcome)
        task.attempts += (Attempt(now, outcome.status, None, "cache"),)
        return Dead("terminal", f"{outcome.words}, from the cache")

    def reject(self, task: Task, outcome: Outcome, identity: str, now: float) -> Decision:
        """The fate of a request whose callback raised Retry. Its domain may have moved on."""
        settings = self._rules.settings
        limits = settings.limits(settings.domain_of(urls.locate(task.url)[1]))
        task.attempts += (Attempt(now, outcome.status, outcome.error, identity),)
        return self._charge(task, outcome, limits, now) or exhausted(task)

    def page(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        domain, task, kind = permit.domain, permit.task, outcome.kind
        if kind in (Kind.OK, Kind.REDIRECT) and domain.misses:
            self.blocks.got_through(permit, now)
        spared = permit.free and kind in (*_UNREACHED, Kind.BLOCKED)
        if kind is Kind.OK or (outcome.wanted and not spared):
            return DELIVER
        if kind is Kind.PRIVATE:
            return PRIVATE
        attempt = Attempt(now, outcome.status, outcome.error, permit.identity.name)
        if kind is Kind.REDIRECT:
            task.via = permit.identity.name if permit.identity.proxy else None
            decision = self.follow(task, outcome)
            task.attempts += (attempt,) * isinstance(decision, Dead)
            return decision
        if spared:
            if kind is Kind.BLOCKED:
                self.blocks.rest(domain, permit.identity.name, task.url, outcome.words, now)
            return AGAIN
        task.attempts += (attempt,)
        task.failed_at = task.failed_at or now
        match kind:
            case Kind.TERMINAL:
                return Dead("terminal", f"{outcome.words}; trying again would not help")
            case Kind.TOO_LARGE:
                return Dead("too_large", outcome.words)
            case Kind.BLOCKED if not domain.route.rotating:
                return self.blocks.refused(permit, outcome, now)
        return self._retry(permit, outcome, attempt)

    def _retry(self, permit: Permit, outcome: Outcome, attempt: Attempt) -> Decision | None:
        domain, task, origin, now = permit.domain, permit.task, permit.origin, attempt.at
        if outcome.kind in _UNREACHED and permit.identity.proxy:
            self.blocks.missed(permit)
        if not origin.state.answered and outcome.kind in _UNREACHED:
            self.contact.failed(domain, origin, attempt, answered=False)
        decision = self._charge(task, outcome, domain.limits, now)
        if isinstance(decision, Dead):
            return decision
        if down := origin.state.down or domain.state.down:
            return Dead("host_down", down.why)
        if decision:
            domain.state.figures.retries += outcome.retry_after is None
            # One wait, not the longer of two draws.
            return (
                decision
                if origin.state.answered or task.spec.retry
                else Requeue(origin.state.next_at)
            )
        if outcome.kind is Kind.BLOCKED:
            return Dead("forbidden", exhausted(task).explanation)
        if not origin.state.answered:
            return exhausted(task)
        return self.health.out_of_attempts(domain, task, now)

    def _charge(
        self, task: Task, outcome: Outcome, limits: DomainSettings, now: float
    ) -> Decision | None:
        """Use up an attempt, and say when the next is due. None if it was the last."""
        if not task.repeatable and outcome.sent and outcome.status != 429:
            why = (
                f"The {task.method} may have been acted on ({outcome.words}), so it was not resent"
            )
            return Dead("unsafe", why)
        task.used += 1
        settings = retry_settings(task, limits.retry)
        if task.used >= settings.attempts:
            return None
        wait = outcome.retry_after
        if wait is None:
            wait = task.last_wait = backoff(settings, task.used - 1, task.last_wait, self._chance)
        asked = outcome.retry_after is not None and outcome.kind is not Kind.REJECTED
        self._listener.count("retry_after" if asked else f"retry:{outcome.cause}")
        return Requeue(now + wait)

    def _answered(self, permit: Permit, now: float) -> None:
        domain, origin, state = permit.domain, permit.origin, permit.domain.state
        if not origin.state.answered:
            origin.state.answered = state.answered = True
            state.silent = False
            origin.start_over()
            domain.changed_origins.add(origin.name)
        figures, took = state.figures, now - permit.sent_at
        figures.latency += (took - figures.latency) * (0.2 if figures.latency else 1)

    def _reroute(self, permit: Permit, now: float) -> bool:
        """Give a request one free move, to tell a proxy with no route from an outage."""
        task, name = permit.task, permit.identity.name
        if task.rerouted or task.spec.session or task.role is PROBE or permit.probe:
            return False
        if not self._rules.pool.has_other(permit.domain, (name, *task.refused_by), now):
            return False
        task.rerouted = True
        self.blocks.missed(permit)
        return True

    def _not_sent(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """Nothing reached the site, so nothing is charged to it or to the request."""
        self.health.abandon(permit)
        if outcome.kind is Kind.PROXY_FAULT:
            self.blocks.proxy_failed(permit, outcome, now)
            permit.domain.state.handed.give_back()
        elif outcome.kind is Kind.LOCAL_FAULT:
            permit.domain.state.handed.drain(now + _OUT_OF_SOCKETS_WAIT)
        if permit.inquiry:
            permit.inquiry.asked = False
        permit.task.probed &= not permit.free
        if permit.task.role is PROBE:
            return None
        return Requeue(now + _OUT_OF_SOCKETS_WAIT) if outcome.kind is Kind.LOCAL_FAULT else AGAIN

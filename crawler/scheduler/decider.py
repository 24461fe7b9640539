"""What becomes of a request after an attempt."""

from __future__ import annotations

from random import Random

from msgspec.structs import replace

from crawler.config.units import format_duration
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import ROBOTS, Task
from crawler.scheduler.health.health import Health
from crawler.scheduler.outcomes import (
    AGAIN,
    DELIVER,
    FAILURES,
    OUR_FAULTS,
    PRIVATE,
    TEMPORARY_REDIRECTS,
    UNREACHED,
    Dead,
    Decision,
    Kind,
    Listener,
    Outcome,
    Requeue,
)
from crawler.scheduler.pace.forbidden import is_limit
from crawler.scheduler.pace.limiter import OUT_OF_SOCKETS_WAIT
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.bans import Bans
from crawler.scheduler.proxies.identities import Pool
from crawler.scheduler.queues import Queues
from crawler.scheduler.redirects import follow, plan_retry
from crawler.scheduler.retry.attempts import charge, exhausted, may_resend
from crawler.scheduler.robots.robots import Robots
from crawler.scheduler.scope import Scope


class Decider:
    def __init__(
        self,
        queues: Queues,
        pool: Pool,
        health: Health,
        bans: Bans,
        robots: Robots,
        scope: Scope,
        listener: Listener,
        chance: Random,
    ) -> None:
        self._queues, self._pool, self._health, self._bans = queues, pool, health, bans
        self._robots, self._scope, self._listener, self._chance = robots, scope, listener, chance

    def decide(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """None means that a rule keeps the request for now, or that it was a rule's own."""
        if outcome.kind in OUR_FAULTS or permit.rerouted:
            return self.resend(permit.task, outcome, permit.identity.name, permit, now)
        if outcome.status == 403 and is_limit(permit.domain, outcome, now):
            outcome = replace(outcome, kind=Kind.TRANSIENT)
        if permit.task.role is ROBOTS:
            return self._decide_robots(permit, outcome, now)
        return self._decide_page(permit, outcome, now)

    def decide_cached(self, task: Task, outcome: Outcome, now: float) -> Decision:
        """`decide` for an answer from the cache. After a redirect it gives AGAIN, unplaced."""
        if outcome.kind is Kind.OK or outcome.wanted:
            return DELIVER
        if outcome.kind is Kind.REDIRECT:
            return self._follow(task, outcome)
        task.note_failure(now, outcome.status, None, "cache")
        return Dead("terminal", f"{outcome.words}, from the cache")

    def _decide_robots(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        task = permit.task
        if outcome.kind is Kind.REDIRECT and follow(task, outcome, scope=None) is AGAIN:
            if not isinstance(decision := _when_to_follow(permit, outcome, now), Dead):
                return decision
            # The rules are there, only out of reach, so this must not allow everything.
            outcome = Outcome(Kind.TRANSIENT, outcome.status, f"pause: {decision.explanation}")
        if outcome.kind is Kind.BLOCKED and not task.refused_by:
            task.refused_by = (permit.identity.name,)
            if self._pool.has_other(permit.domain, task.refused_by, now):
                return AGAIN
        attempt = FailedAttempt(now, outcome.status, outcome.error, permit.identity.name)
        self._robots.finish(task, outcome, attempt, permit.origin.state.answered)
        return None

    def _decide_page(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        domain, task, kind, name = permit.domain, permit.task, outcome.kind, permit.identity.name
        if (domain.misses or task.attempts) and kind in (Kind.OK, Kind.REDIRECT):
            self._bans.got_through(permit, now)
        if permit.free and kind in FAILURES:
            return self.resend(task, outcome, name, permit, now)
        if kind is Kind.OK or outcome.wanted:
            return DELIVER
        decision: Decision
        match kind:
            case Kind.PRIVATE:
                return PRIVATE
            case Kind.REDIRECT:
                task.via = name if permit.identity.proxy else None
                # No hook sees a stored answer, and one may be waiting to renew a login.
                task.skips_cache |= outcome.status in TEMPORARY_REDIRECTS
                if (decision := self._follow(task, outcome)) is AGAIN and outcome.follow_after:
                    decision = _when_to_follow(permit, outcome, now)
                    self._listener.count("retry_after", isinstance(decision, Requeue))
                if not isinstance(decision, Dead):
                    return decision
            case Kind.TERMINAL:
                decision = Dead("terminal", f"{outcome.words}; trying again would not help")
            case Kind.TOO_LARGE:
                decision = Dead("too_large", outcome.words)
            case Kind.BLOCKED if not domain.route.rotating and len(domain.route.proxies) < 2:
                why = f"{outcome.words}, and there is no other identity to try"
                task.note_failure(now, outcome.status, outcome.error, name)
                return self._bans.unless_limit(domain, task, Dead("forbidden", why))
            case _:
                return self.resend(task, outcome, name, permit, now)
        task.note_failure(now, outcome.status, outcome.error, name)
        return decision

    def resend(
        self, task: Task, outcome: Outcome, identity: str, permit: Permit | None, now: float
    ) -> Decision | None:
        """The only way back into a queue for a request that failed. `reject` has no permit."""
        kind, allowed = outcome.kind, may_resend(task, outcome)
        if permit and kind is Kind.BLOCKED and (permit.free or not allowed):
            self._bans.blocked(permit, outcome, now)
        is_free = permit and (
            kind in OUR_FAULTS or permit.rerouted or (permit.free and kind in FAILURES)
        )
        if kind not in OUR_FAULTS and not (permit and permit.rerouted):
            plan_retry(task)
        if allowed and is_free:
            return Requeue(now + OUT_OF_SOCKETS_WAIT) if kind is Kind.LOCAL_FAULT else AGAIN
        task.note_failure(now, outcome.status, outcome.error, identity)
        if permit and not is_free:
            if task.failed_at is None or task.failed_elsewhere(permit.domain.name):
                task.failed_at = now
            task.failed_on = permit.domain.name
            if kind in UNREACHED and permit.identity.proxy:
                self._bans.missed(permit)
            if kind in UNREACHED and not permit.origin.state.answered:
                self._robots.failed(permit.domain, permit.origin, task.attempts[-1], answered=False)
        if not allowed:
            sender = "script" if task.acted_in == "script" else "callback"
            what = f"A request of its {sender}" if task.acted_in else f"The {task.method}"
            why = f"{what} may have been acted on ({outcome.words})"
            return Dead("unsafe", f"{why}, so it was not resent")
        if permit and kind is Kind.BLOCKED and not permit.domain.route.rotating:
            return self._bans.refused(permit, outcome, now)

        limits = self._queues.settings.limits(self._queues.domain_name(task))
        if retry := charge(task, outcome, limits.retry, self._chance, now):
            asked = outcome.retry_after is not None and kind is not Kind.REJECTED
            self._listener.count("retry_after" if asked else f"retry:{outcome.cause}")
        if permit is None:
            return retry
        domain, origin = permit.domain, permit.origin.state
        if down := origin.down or domain.state.down:
            return Dead("host_down", down.why)
        if retry:
            domain.state.figures.retries += outcome.retry_after is None
            # An origin that never answered has drawn a wait too. The request takes only that one.
            return retry if origin.answered or task.spec.retry else Requeue(origin.next_at)
        if kind is Kind.BLOCKED:
            return Dead("forbidden", exhausted(task).explanation)
        return (
            self._health.out_of_attempts(domain, task, now) if origin.answered else exhausted(task)
        )

    def _follow(self, task: Task, outcome: Outcome) -> Decision:
        if (decision := follow(task, outcome, self._scope)) is AGAIN:
            self._listener.count("redirects")
        return decision


def _when_to_follow(permit: Permit, outcome: Outcome, now: float) -> Requeue | Dead:
    """Retry-After on a redirect is the least wait before following it (RFC 9110, 10.2.3)."""
    wait = outcome.follow_after
    if wait is None:
        return AGAIN
    if wait <= permit.domain.limits.max_pause:
        return Requeue(now + wait)
    why = f"The redirect asked for a wait of {format_duration(wait)}, more than max_pause"
    return Dead("host_down", why)

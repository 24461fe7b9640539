"""What a block or a proxy's failure means for the request and for its identity."""

from __future__ import annotations

from crawler.config.units import format_duration
from crawler.policy.domain import Domain, Inquiry
from crawler.policy.gate import Permit, Rules, no_identity_left, session_lost
from crawler.policy.health import Health
from crawler.policy.outcomes import AGAIN, Dead, Decision, Kind, Listener, Outcome, Requeue
from crawler.policy.retry import retry_settings
from crawler.task import Task

_BANNED = "banned"  # a rest's cause that no page's verdict lifts
_MISSES_BEFORE_REST = 3
_MISS_REST = 30.0  # short, because the site's own recovery can look the same


class Blocks:
    def __init__(self, rules: Rules, health: Health, listener: Listener) -> None:
        self._rules = rules
        self._pool = rules.pool
        self._health = health
        self._listener = listener
        self.hopeless: str | None = None  # why no proxy will ever work

    def refused(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """The fate of a page that was blocked. None while its identity is being asked."""
        domain, task, name = permit.domain, permit.task, permit.identity.name
        if len(self._pool.members(domain.route)) == 1:
            return Dead("forbidden", f"{outcome.words}, and there is no other identity to try")
        refused_before = bool(task.refused_by)
        task.refused_by += (name,)
        if refused_before and domain.good_pages:
            domain.inquiries.append(Inquiry(task, name))
            return None
        self.rest(domain, name, task.url, outcome.words, now)
        if not task.repeatable:
            return Dead("unsafe", f"{outcome.words}; it is not idempotent, so it was not resent")
        decision = self._move_on(domain, task, name, now)
        tried_enough = len(task.refused_by) >= max(
            2, retry_settings(task, domain.limits.retry).attempts
        )
        if (
            refused_before
            and not task.spec.session
            and (tried_enough or isinstance(decision, Dead))
        ):
            # With no page that worked, nothing speaks against the identities.
            return self._forbidden(domain, task, now)
        return decision

    def answered(self, permit: Permit, inquiry: Inquiry, outcome: Outcome, now: float) -> None:
        """Take the answer that an identity got for a page that had worked."""
        domain, task, name = permit.domain, inquiry.task, inquiry.identity
        if inquiry not in domain.inquiries:
            return
        domain.inquiries.remove(inquiry)
        if outcome.kind in (Kind.OK, Kind.REDIRECT):
            self._rules.decide(task, self._forbidden(domain, task, now))
            return
        if outcome.kind is Kind.BLOCKED:
            self.rest(domain, name, _BANNED, "it is refused a page that worked", now)
            if not domain.resting(name, now):
                self._health.open(domain, "the site refuses every identity", now)
        self._rules.decide(task, self._move_on(domain, task, name, now))

    def rest(self, domain: Domain, name: str, cause: str, why: str, now: float) -> None:
        if not domain.route.rotating:
            self._rest(domain, name, cause, why, domain.route.cooldown, now)

    def got_through(self, permit: Permit, now: float) -> None:
        """Rest an identity that keeps failing, when another one gets a page that it could not."""
        domain, missed_by = permit.domain, permit.task.missed_by
        domain.misses.pop(permit.identity.name, None)
        if (permit.task.failed_at or now) < domain.state.breaker.reclosed_at:
            return  # an outage lay between the two tries
        if missed_by and domain.misses.get(missed_by, 0) >= _MISSES_BEFORE_REST:
            wait = min(_MISS_REST, domain.route.cooldown)
            self._rest(domain, missed_by, _BANNED, "it fails where others get through", wait, now)

    def missed(self, permit: Permit) -> None:
        domain, name = permit.domain, permit.identity.name
        permit.task.missed_by = name
        if not domain.route.rotating:
            domain.misses[name] = domain.misses.get(name, 0) + 1

    def proxy_failed(self, permit: Permit, outcome: Outcome, now: float) -> None:
        identity, route, pool = permit.identity, permit.domain.route, self._pool
        if (session := permit.task.spec.session) and not identity.worked:
            pool.pin(session, None)  # nothing has gone through it, so nothing is tied to it
        if identity.faults and not permit.trial:
            return  # it was already on its way
        pool.fault(identity, outcome.words, route.cooldown, now)
        if identity.faults == 1:
            text = f"resting for all domains: {outcome.words}"
            self._listener.announce("proxy", identity.name, text, identity.dead_until)
        members = pool.members(route)
        if not all(member.faults for member in members):
            return
        if any(member.worked for member in members):
            until = min(member.dead_until for member in members)
            text = f"every proxy is dead, so the crawl waits; the last error: {outcome.words}"
            self._listener.announce("proxy", permit.domain.name, text, until)
        elif all(member.faults > 1 for member in members):
            causes = "; ".join(f"{member.name}: {member.last_fault}" for member in members[:5])
            self.hopeless = f"no proxy works ({causes}). Try them with `crawl proxies check URL`"

    def _rest(
        self, domain: Domain, name: str, cause: str, why: str, cooldown: float, now: float
    ) -> None:
        if until := self._pool.rest(domain, name, cause, cooldown, now):
            self._listener.count(f"{name} rests", group="identities")
            text = f"{name} rests for {format_duration(until - now)}: {why}"
            self._listener.announce("rest", domain.name, text, until)

    def _move_on(self, domain: Domain, task: Task, name: str, now: float) -> Decision:
        if not task.spec.session:
            has_other = self._pool.has_other(domain, task.refused_by, now)
            return AGAIN if has_other else no_identity_left(task)
        task.waiting_since = task.waiting_since or now
        deadline = task.waiting_since + domain.limits.give_up_after
        if now >= deadline:
            return session_lost(task, name)
        # The last usable identity has no rest to wait for, but the request still must wait.
        if domain.resting(name, now):
            return AGAIN
        return Requeue(min(now + domain.route.cooldown, deadline))

    def _forbidden(self, domain: Domain, task: Task, now: float) -> Dead:
        for name in self._pool.lift(domain, task, now):
            text = f"{name} is back: the page that it was refused is forbidden to all"
            self._listener.announce("lifted", domain.name, text)
        refused = ", ".join(dict.fromkeys(task.refused_by))
        return Dead("forbidden", f"The site refuses this page itself; it was asked by {refused}")

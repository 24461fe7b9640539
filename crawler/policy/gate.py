"""Before a request leaves: which one goes, through which identity, and whether it may now."""

from __future__ import annotations

import math
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from crawler import urls
from crawler.config.settings import Settings
from crawler.policy.domain import Domain, Inquiry
from crawler.policy.identities import Identity, Pool
from crawler.policy.origins import Down, Origin
from crawler.policy.outcomes import DISALLOWED, Dead, Decision, Requeue, Skip
from crawler.policy.scope import Scope
from crawler.task import PROBE, ROBOTS, Spec, Task

PRIVATE = Skip(
    "private", "It leads to a private address; set `allow_private: true` to follow such links"
)
_ABANDONED = Skip("abandoned", "Nobody awaits it any more")
_SESSION_RECHECK = 5.0  # a rest can be lifted early


class Rules(Struct):
    """What the rules of all domains share."""

    settings: Settings
    scope: Scope
    pool: Pool
    decide: Callable[[Task, Decision], None]  # takes the fate of a request that is not in flight


class Permit(Struct, eq=False):
    """Leave to send one request."""

    task: Task
    domain: Domain
    origin: Origin
    host: str
    identity: Identity
    generation: int
    timeout: float
    sent_at: float
    probe: bool = False
    free: bool = False  # if it fails, no attempt is charged
    first_contact: bool = False
    slow_lane: bool = False
    trial: bool = False  # of a proxy that was dead
    inquiry: Inquiry | None = None
    waiting: bool = False
    left: bool = False
    early: Decision | None = None


class Gate:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._pool = rules.pool

    def pick(self, domain: Domain, now: float, transient_only: bool = False) -> Permit | float:
        """The domain's next request, or the time at which to ask again."""
        if domain.state.down and not self._revived(domain, domain.state.down, now):
            return math.inf
        if domain.closing or not domain.has_work:
            return math.inf
        if (at := domain.ready_at(now)) > now:
            return at
        if domain.route.proxies and (at := self._identity_ready_at(domain, now)) > now:
            domain.state.figures.waiting = "identities"
            return at
        if domain.state.breaker.state != "closed":
            permit = self._probe(domain, now, transient_only)
        else:
            permit = self._inquire(domain, now) if domain.inquiries else None
        permit = permit or self._first_clear(domain, domain.transient, now)
        if permit is None and not transient_only:
            permit = self._first_clear(domain, domain.head, now)
        return self._issue(permit, now) if permit else math.inf

    def depart(self, permit: Permit, now: float) -> float | None:
        """Asked as the request is about to be written: 0 to go, a time to wait, None to stop."""
        domain, state = permit.domain, permit.domain.state
        stale = permit.generation != state.breaker.generation and state.breaker.state != "closed"
        if stale or state.down or now < state.paused_until:
            return None
        rate = domain.rate(now)
        if (at := state.written.ready_at(now, rate)) > now:
            domain.at_wire += not permit.waiting
            permit.waiting = True
            return at - now
        state.written.take(now, rate, domain.burst(rate))
        if permit.waiting:
            permit.waiting = False
            domain.at_wire -= 1
            state.handed.drain(now)
        permit.sent_at, permit.left = now, True
        domain.sends.append(now)
        figures = state.figures
        figures.sent += 1
        figures.first_sent, figures.last_sent = figures.first_sent or now, now
        return 0.0

    def _issue(self, permit: Permit, now: float) -> Permit:
        domain, state, task = permit.domain, permit.domain.state, permit.task
        rate = domain.rate(now)
        state.handed.take(now, rate, domain.burst(rate))
        state.figures.paced += state.figures.waiting == "rate" and rate == domain.limits.rate
        domain.in_flight += 1
        if state.breaker.state != "closed":
            permit.probe = state.breaker.probing = True
        if task.role.for_spider and not permit.origin.state.answered:
            permit.first_contact = permit.origin.busy = True
        identity = permit.identity
        if identity.faults:
            permit.trial = True
            identity.dead_until = now + domain.limits.timeout  # one trial at a time
        if task.spec.session and identity.proxy and task.spec.session not in self._pool.sessions:
            self._pool.pin(task.spec.session, identity)
        return permit

    def _revived(self, domain: Domain, down: Down, now: float) -> bool:
        """Give up the domain's requests, unless a replay or the time has earned it a new try."""
        waiting = domain.take_all()
        spared = [task for task in waiting if not down.covers(task, now)]
        if spared and domain.state.paused_until - now <= domain.limits.max_pause:
            domain.state.down = None
            domain.state.breaker.down_since = now
            for task in waiting:
                (domain.enqueue if task.id else domain.transient.append)(task)
            return True
        for task in waiting:
            self._rules.decide(task, _given_up(task, down))
        return False

    def _identity_ready_at(self, domain: Domain, now: float) -> float:
        pool = self._pool
        if any(pool.free_at(domain, identity) <= now for identity in pool.members(domain.route)):
            return now
        return pool.any_free_at(domain)

    def _first_clear(self, domain: Domain, queue: list[Task], now: float) -> Permit | None:
        index = 0
        while index < len(queue):
            task = queue[index]
            verdict = self._clear(domain, task, now)
            if verdict is None:
                index += 1
            elif isinstance(verdict, Permit):
                if verdict.task is task:
                    del queue[index]
                return verdict
            else:
                del queue[index]
                self._rules.decide(task, verdict)
        return None

    def _clear(self, domain: Domain, task: Task, now: float) -> Permit | Decision | None:
        """A permit for the task or for its robots.txt, or its fate; None if it must wait here."""
        if task.is_abandoned:
            return _ABANDONED
        url = task.url
        name, host = urls.locate(url)
        origin = domain.origin(name)
        if task.role.for_spider:
            state, settings = origin.state, self._rules.settings
            if state.down:
                if state.down.covers(task, now):
                    return _given_up(task, state.down)
                origin.start_over()
            if origin.busy:
                domain.state.figures.waiting = "robots" if settings.config.robots else "contact"
                return None
            if now < state.next_at:
                # Back to the store, or it would keep the domain's other origins out of the head.
                domain.state.figures.waiting = "robots" if settings.config.robots else "contact"
                return Requeue(state.next_at)
            if settings.config.robots:
                if origin.needs_robots(now):
                    task = _robots_errand(origin, task)
                elif not origin.allows(url, settings.agent_token):
                    return DISALLOWED
        identity = self._identity(domain, task, now) if domain.route.proxies else self._pool.direct
        if not isinstance(identity, Identity):
            return identity
        if task.role is ROBOTS and not task.hops:
            origin.busy = True
        return self._permit(domain, task, identity, now, (origin, host))

    def _identity(self, domain: Domain, task: Task, now: float) -> Identity | Decision:
        pool = self._pool
        if pinned := pool.pinned(domain, task):
            if (free_at := pool.free_at(domain, pinned)) <= now:
                return pinned
            task.waiting_since = task.waiting_since or now
            deadline = task.waiting_since + domain.limits.give_up_after
            if now >= deadline:
                return session_lost(task, pinned.name)
            return Requeue(min(free_at, deadline, now + _SESSION_RECHECK))
        return pool.choose(domain, task, now) or no_identity_left(task)

    def _probe(self, domain: Domain, now: float, transient_only: bool) -> Permit | None:
        """A probe that costs no request an attempt. Failing that, a normal try must serve."""
        failed = domain.state.breaker.failed_probes
        # Now and then an untried page again, in case the good pages have broken since.
        wants_good_page = domain.doubts or transient_only or (failed >= 2 and failed % 4 != 1)
        if not (wants_good_page and domain.good_pages) and not transient_only:
            # From the far end: the failures came from the near one.
            for task in reversed(domain.head):
                if task.safe and not task.attempts and not task.probed:
                    verdict = self._clear(domain, task, now)
                    if isinstance(verdict, Permit):
                        if verdict.task is task:
                            domain.head.remove(task)
                            verdict.free = task.probed = True
                        return verdict
        if not domain.good_pages:
            return None
        domain.good_pages.rotate()
        task = Task(domain.good_pages[0], trusted=domain.state.private, role=PROBE)
        identity = self._pool.pinned(domain, task)
        if identity is None or self._pool.free_at(domain, identity) > now:
            identity = self._pool.choose(domain, task, now)
        return self._canary(domain, task, identity, now) if identity else None

    def _inquire(self, domain: Domain, now: float) -> Permit | None:
        for inquiry in list(domain.inquiries):
            if inquiry.asked:
                continue
            identity = self._pool.member(domain, inquiry.identity)
            if identity is None or identity.dead_until > now:
                domain.inquiries.remove(inquiry)
                self._rules.decide(inquiry.task, Requeue())
                continue
            session = inquiry.task.spec.session
            pages = [page for page in domain.good_pages if page.session == session]
            page = (pages or domain.good_pages)[-1]
            task = Task(page, trusted=domain.state.private, role=PROBE)
            permit = self._canary(domain, task, identity, now)
            inquiry.asked, permit.inquiry = True, inquiry
            return permit
        return None

    def _canary(self, domain: Domain, task: Task, identity: Identity, now: float) -> Permit:
        if identity.proxy and self._pool.pinned(domain, task) is not identity:
            # A session's credentials never travel through another identity.
            headers = None if task.spec.session else task.spec.headers
            task.spec = replace(task.spec, session=None, headers=headers)
        name, host = urls.locate(task.url)
        return self._permit(domain, task, identity, now, (domain.origin(name), host))

    @staticmethod
    def _permit(
        domain: Domain, task: Task, identity: Identity, now: float, place: tuple[Origin, str]
    ) -> Permit:
        generation = domain.state.breaker.generation
        return Permit(task, domain, *place, identity, generation, domain.limits.timeout, now)


def _robots_errand(origin: Origin, page: Task) -> Task:
    missed_by = origin.state.failures[-1].identity if origin.state.failures else None
    spec = Spec(f"{origin.name}/robots.txt")
    return Task(spec, trusted=page.trusted, missed_by=missed_by, role=ROBOTS)


def _given_up(task: Task, down: Down) -> Decision:
    if down.reason == "private":
        return PRIVATE
    task.attempts = task.attempts or down.attempts
    return Dead(down.reason, down.why)


def no_identity_left(task: Task) -> Dead:
    refused = ", ".join(dict.fromkeys(task.refused_by))
    return Dead("forbidden", f"The site refused it to {refused}, and no other identity is usable")


def session_lost(task: Task, identity: str) -> Dead:
    return Dead(
        "forbidden",
        f'Session "{task.spec.session}" waited for {identity}, which stayed blocked or dead',
    )

"""Calls the rules in order: `next`, `acquire`, `release`, `decide`. No I/O, and no clock."""

from __future__ import annotations

import math
from collections.abc import Iterable
from random import Random

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.model import urls
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import PROBE, ROBOTS, Task
from crawler.scheduler.decider import Decider
from crawler.scheduler.domain import Domain, Down
from crawler.scheduler.feedback import Feedback
from crawler.scheduler.health.health import Health
from crawler.scheduler.outcomes import (
    AGAIN,
    OUR_FAULTS,
    UNREACHED,
    Dead,
    Decision,
    Kind,
    Listener,
    Outcome,
    Requeue,
    Skip,
)
from crawler.scheduler.pace.ceiling import Ceilings
from crawler.scheduler.pace.limiter import Limiter
from crawler.scheduler.pace.sharing import Sharing
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.bans import Bans
from crawler.scheduler.proxies.doubts import Doubts
from crawler.scheduler.proxies.identities import Identity, Pool
from crawler.scheduler.queues import Queues
from crawler.scheduler.retry.attempts import exhausted
from crawler.scheduler.robots.robots import Robots, allows, given_up
from crawler.scheduler.scope import Scope

# When there are more domains than slots, a host's first try is this short. One that stays
# silent gets its other tries in full, but in half of the slots (the slow lane).
FIRST_TRY_TIMEOUT = 1.5
_ABANDONED = Skip("abandoned", "Nobody awaits it any more")


class Scheduler:
    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        listener: Listener,
        chance: Random,
        process: str | None = None,
    ) -> None:
        """With the name of its `process`, it shares each host with the store's other processes."""
        self.sharing = Sharing(process)
        self._chance = chance
        self._queues = queues = Queues(settings)
        self._limiter = Limiter(listener)
        self._ceilings = Ceilings(queues)
        self._pool = Pool(listener)
        self._doubts = Doubts(self._pool)
        self._health = Health(queues, listener)
        self._feedback = Feedback(queues, self._limiter, self._health, self.sharing.paused)
        self._bans = Bans(queues, self._pool, self._health, listener)
        self._robots = Robots(queues, self._limiter, listener, chance)
        self._decider = Decider(
            queues, self._pool, self._health, self._bans, self._robots, scope, listener, chance
        )
        self.has_request_hook = False  # which may give a request a proxy of its own
        self._in_slow_lane = 0
        self._now = 0.0  # as `next` was last told
        # The engine uses these as they are.
        self.sessions = self._pool.sessions
        self.domains, self.wanted, self.decisions = queues.domains, queues.wanted, queues.decisions
        self.domain_name, self.submit, self.place = queues.domain_name, queues.submit, queues.place
        self.trim, self.restore_sessions = queues.trim, self._pool.restore_sessions
        self.decide_cached = self._decider.decide_cached

    @property
    def settings(self) -> Settings:
        return self._queues.settings

    @property
    def in_flight(self) -> int:
        return self._limiter.in_flight

    @property
    def fatal_error(self) -> str | None:
        return self._pool.fatal_error

    @property
    def has_free_slots(self) -> bool:
        """Whether slots stand empty for want of a domain that may send."""
        is_due = self._queues.wake_at <= self._now
        return self.in_flight < self.settings.config.concurrency and not is_due

    def hold(self, name: str, namespace: dict[str, str], now: float) -> Domain:
        """Take charge of a domain, with the state that it was left in."""
        domain = Domain(name, self.settings.limits(name), self.settings.route(name))
        domain.restore(namespace)
        self._health.restore(domain)
        self._pool.start_rotation(domain, self._chance)
        self._queues.add(domain, now)
        self._ceilings.add(domain)
        self.sharing.add(domain)
        return domain

    def let_go(self, domain: Domain) -> None:
        """Let go of a domain that has nothing in flight. Its requests go back to the job."""
        self._queues.remove(domain)
        self._ceilings.remove(domain)
        self.sharing.remove(domain)
        self._hand_back(domain, self._now)

    def load(self, domain: Domain, tasks: Iterable[Task], now: float) -> None:
        """Put requests from the job at the head of a domain's queue."""
        self._now = now
        for task in tasks:
            if self.domain_name(task) != domain.name:
                self._queues.move(domain, task, now)
            else:
                if task.pause_until:
                    self._feedback.pause(domain, task.pause_until, now)
                    task.pause_until = None
                if task.starts_over:
                    self._resolve(task, AGAIN, now)
                else:
                    self._queues.put(domain, task)
        self._queues.wake(domain, now)

    def share_ceilings(self, processes: int) -> None:
        self._ceilings.share_among(processes)

    def set_closing(self, domain: Domain, closing: bool) -> None:
        """A closing domain sends no more, so that it can be let go."""
        self._queues.set_closing(domain, closing, self._now)

    def take_changes(self) -> tuple[list[Domain], list[Identity], dict[str, str | None]]:
        """The domains, proxies and pinned sessions that have changed since the last call."""
        return self._queues.take_changes(), *self._pool.take_changes()

    def reconfigure(self, settings: Settings, now: float) -> None:
        self._pool.forget_routes()
        self._queues.reconfigure(settings, now)

    def hear_others(self, notes: Iterable[tuple[str, str, str, float]], now: float) -> bool:
        """Take how other processes use our hosts. True if some domain may now be able to send."""
        self._now, news = now, self.sharing.read(notes, now)
        for domain, paused_until in news:
            if paused_until > max(now, domain.state.paused_until) and not domain.state.down:
                self._feedback.pause(domain, paused_until, now, "another job was told to")
            self._queues.wake(domain, now)
        return bool(news)

    def waits_for_slow_lane(self, domain: Domain) -> bool:
        return domain in self._queues.slow_lane

    def robots_allow(self, permit: Permit, url: str) -> bool:
        """Whether robots.txt allows another URL of the permit's origin."""
        settings = self.settings
        return not settings.config.robots or allows(permit.origin, url, settings.agent_token)

    def next(self, now: float, transient_only: bool = False) -> Permit | float:
        """A request that may go now, or the time at which to ask again."""
        self._now, queues = now, self._queues
        queues.submit_due(now)
        slots = queues.settings.config.concurrency
        if self._limiter.in_flight >= slots:
            self._limiter.is_short_of_slots = True
            return math.inf
        if transient_only:
            wake_at = math.inf
            for held in queues.with_transient():
                if isinstance(picked := self._pick(held, now, transient_only), Permit):
                    return picked
                wake_at = min(wake_at, picked)
            return min(wake_at, queues.submit_due(now))
        slow_lane_full = self._in_slow_lane >= (slots // 2 or 1)
        while domain := queues.pop_due(now) or self._ceilings.pop_due(now):
            if domain.state.silent and slow_lane_full and not domain.closing:
                queues.join_slow_lane(domain)
            elif isinstance(picked := self._pick(domain, now, transient_only), Permit):
                return picked
            else:
                queues.wake(domain, picked)
        if queues.slow_lane and not slow_lane_full:
            queues.admit_slow(now)
            return now
        self._limiter.is_short_of_slots = False
        return min(queues.submit_due(now), queues.wake_at, self._ceilings.wake_at(now))

    def acquire(self, permit: Permit, now: float) -> float | None:
        """Asked as the request is about to be written: 0 to go, a time to wait, None to stop."""
        state, waited = permit.domain.state, permit.waiting
        stale = permit.generation != state.breaker.generation and state.breaker.state != "closed"
        if stale or state.down or now < state.paused_until:
            return None
        if (wait := self.sharing.wait(permit, now)) != 0:
            return wait
        if wait := self._ceilings.wait(permit, now) or self._limiter.acquire(permit, now):
            return wait
        self._ceilings.sent(permit, now)
        self.sharing.settle(permit)
        if waited:
            self._queues.wake(permit.domain, now)
        return 0.0

    def release(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Free an attempt's slot, and tell the rules what it showed about the site."""
        domain, task, identity, kind = permit.domain, permit.task, permit.identity, outcome.kind
        self._now = now
        self._limiter.release(permit, outcome, now)
        if permit.is_for_hook:
            domain.state.handed.give_back()
        self._ceilings.release(permit)
        self.sharing.settle(permit)
        self._robots.release(permit, outcome)
        if permit.slow_lane:
            self._in_slow_lane -= 1
            self._queues.admit_slow(now)
        if identity.proxy:
            if identity.faults and kind is not Kind.PROXY_FAULT:
                for held in self.domains.values():  # any of them may be waiting for this proxy
                    self._queues.wake(held, now)
            self._pool.release(domain, task, identity, permit.proxy_was_dead, outcome, now)
            if kind is Kind.NO_ROUTE:
                self._bans.reroute(permit, now)
            elif self._doubts.doubts(permit, outcome, now):
                permit.rerouted = True
                self._bans.missed(permit)

        if kind in OUR_FAULTS or permit.rerouted:
            self._health.ignore(permit)
            task.probed &= not permit.free
        elif outcome.status is not None or (permit.origin.state.answered and kind in UNREACHED):
            self._feedback.record(permit, outcome, now)
        elif task.role is PROBE:
            # Whatever went wrong, it did not show that the site is up.
            self._feedback.record(permit, Outcome(Kind.TRANSIENT, error=outcome.error), now)
        else:
            self._health.ignore(permit)
            self._robots.unanswered(domain, outcome)

        if permit.ban_check:
            self._bans.finish_check(domain, permit.ban_check, outcome, now)
        elif task.role is PROBE and kind is Kind.BLOCKED:
            self._bans.blocked(permit, outcome, now)
        self._queues.touch(domain, now, task.is_transient)

    def decide(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """What the caller is to do with a released request; None if the scheduler keeps it."""
        domain, task = permit.domain, permit.task
        if task.role is PROBE:
            return None
        decision = self._decider.decide(permit, outcome, now)
        if self.domains.get(domain.name) is domain:
            self._queues.touch(domain, now, task.is_transient)
        else:
            self._hand_back(domain, now)  # it was let go while a hook ran
        return decision and self.place(task, decision, now)

    def reject(
        self, task: Task, outcome: Outcome, identity: str, pause_domain: bool, now: float
    ) -> Decision | None:
        """`decide` for a request for which the spider raised Retry."""
        decision = self._decider.resend(task, outcome, identity, None, now) or exhausted(task)
        if pause_domain:
            wait = outcome.retry_after or 0
            until = decision.due if isinstance(decision, Requeue) else now + wait
            if domain := self.domains.get(self.domain_name(task)):
                self._feedback.pause(domain, until, now)
            elif not task.is_transient:
                task.pause_until = until
        return self.place(task, decision, now)

    def _pick(self, domain: Domain, now: float, transient_only: bool) -> Permit | float:
        """The domain's next request, or the time at which to ask again."""
        state = domain.state
        if state.down:
            self._revive_or_empty(domain, state.down, now)
        if domain.closing or not domain.has_work:
            return math.inf
        if now < state.paused_until:
            return state.paused_until
        probing = state.breaker.state != "closed"
        if probing and (at := state.breaker.ready_at(now)) > now:
            return at
        if (at := self._limiter.ready_at(domain, now)) > now:
            is_full = at == math.inf and not domain.awaiting_token
            state.figures.waiting = "concurrency" if is_full else "rate"
            return at
        if domain.route.proxies and (at := self._pool.ready_at(domain, now)) > now:
            state.figures.waiting = "identities"
            return at
        if (at := self._ceilings.ready_at(domain, now)) > now:
            state.figures.waiting = "site"
            return at
        if not self.sharing.allows(domain, now):
            return math.inf

        permit = None
        if probing:
            permit = self._probe(domain, now, transient_only)
        elif domain.ban_checks and (started := self._bans.start_check(domain, now)):
            permit = self._probe_permit(domain, started[1], started[2], now)
            permit.ban_check = started[0]
        if permit is None and domain.transient:
            permit = self._first_ready(domain, domain.transient, now)
        if permit is None and not transient_only and domain.head:
            permit = self._first_ready(domain, domain.head, now)
            if permit is None and not domain.head:
                return now  # all were skipped, and a letter may have been kept back for them
        if permit is None:
            return math.inf

        self._limiter.reserve(domain, now)
        self._ceilings.reserve(permit, now)
        self.sharing.reserve(permit)
        if state.figures.waiting not in ("rate", "concurrency") and permit.task.role.for_spider:
            state.figures.waiting = ""  # that wait is over
        self._robots.reserve(permit)
        if probing:
            permit.probe = True
            state.breaker.start_probe()
        if permit.identity.proxy:
            permit.proxy_was_dead = self._pool.reserve(domain, permit.task, permit.identity, now)
        if not state.answered:
            self._limit_first_try(permit)
        self._queues.touch(domain, now)
        return permit

    def _first_ready(self, domain: Domain, queue: list[Task], now: float) -> Permit | None:
        index = 0
        while index < len(queue):
            task = queue[index]
            result = self._permit(domain, task, now)
            if isinstance(result, Permit):
                return result
            if result is None:
                index += 1
            else:
                self._queues.take(domain, task)
                self._resolve(task, result, now)
        return None

    def _permit(self, domain: Domain, queued: Task, now: float) -> Permit | Decision | None:
        """A permit for a queued request or for its robots.txt; None if the request must wait."""
        if queued.is_abandoned:
            return _ABANDONED
        url = queued.url
        name, host = urls.locate(url)
        origin = domain.origin(name)
        task = self._robots.check(origin, queued, url, now) if queued.role.for_spider else queued
        if not isinstance(task, Task):
            if task is None or isinstance(task, Requeue):
                domain.state.figures.waiting = (
                    "robots" if self.settings.config.robots else "contact"
                )
            return task
        is_for_hook = False
        if task is not queued:  # robots.txt goes the way that its page will
            if (
                is_for_hook := self.has_request_hook
                and queued.role.runs_on_request
                and not queued.prepared
            ):
                task = queued
            else:
                task.proxy = None if domain.route.proxies else queued.proxy
                task.own_proxy = queued.own_proxy
        identity = self._pool.assign(domain, task, now)
        if not isinstance(identity, Identity):
            return identity
        if task is queued:
            self._queues.take(domain, task)
        generation, timeout = domain.state.breaker.generation, domain.limits.timeout
        return Permit(
            task, domain, origin, host, identity, generation, timeout, now, is_for_hook=is_for_hook
        )

    def _probe(self, domain: Domain, now: float, transient_only: bool) -> Permit | None:
        """A probe that costs no request an attempt. Failing that, a normal try must serve."""
        for task in () if transient_only else self._health.untried_pages(domain):
            if isinstance(permit := self._permit(domain, task, now), Permit):
                permit.free = task.probed = permit.task is task
                return permit
        if not domain.good_pages:
            return None
        task = self._health.good_page(domain)
        identity = self._pool.pinned(domain, task)
        if identity is None or self._pool.free_at(domain, identity) > now:
            identity = self._pool.choose(domain, task, now)
        return self._probe_permit(domain, task, identity, now) if identity else None

    def _probe_permit(self, domain: Domain, task: Task, identity: Identity, now: float) -> Permit:
        if task.spec.session and identity.proxy and self._pool.pinned(domain, task) is not identity:
            # A session's credentials never travel through another identity.
            task.spec = replace(task.spec, session=None, headers=None)
        name, host = urls.locate(task.url)
        origin, generation = domain.origin(name), domain.state.breaker.generation
        return Permit(task, domain, origin, host, identity, generation, domain.limits.timeout, now)

    def _limit_first_try(self, permit: Permit) -> None:
        domain = permit.domain
        if domain.state.silent:
            permit.slow_lane = True
            self._in_slow_lane += 1
        elif (
            len(self.domains) > self.settings.config.concurrency
            and permit.task.safe
            and not permit.task.spec.retry
            and permit.origin.state.tries + 1 < domain.limits.retry.attempts
        ):
            permit.timeout = min(permit.timeout, FIRST_TRY_TIMEOUT)

    def _revive_or_empty(self, domain: Domain, down: Down, now: float) -> None:
        """Give up the domain's requests, unless a replay or the time has earned it a new try."""
        waiting = self._take_all(domain)
        is_paused = domain.state.paused_until - now > domain.limits.max_pause
        if is_paused or all(down.covers(task, now) for task in waiting):
            for task in waiting:
                self._resolve(task, given_up(task, down), now)
        else:
            self._health.revive(domain, now)
            for task in waiting:
                self._queues.put(domain, task)

    def _take_all(self, domain: Domain) -> list[Task]:
        waiting = self._health.take_waiting(domain) + self._bans.take_waiting(domain)
        return waiting + self._queues.take_all(domain)

    def _hand_back(self, domain: Domain, now: float) -> None:
        for task in self._take_all(domain):
            # Whoever holds the domain next asks for robots.txt again.
            if task.role.for_spider or task.hops:
                self._resolve(task, AGAIN, now)

    def _resolve(self, task: Task, decision: Decision, now: float) -> None:
        if task.role is ROBOTS and isinstance(decision, Dead):
            # It was redirected to a domain that is given up, or has no identity left to try.
            kind = Kind.BLOCKED if decision.reason == "forbidden" else Kind.TRANSIENT
            attempt = FailedAttempt(now, None, f"{decision.reason}: {decision.explanation}", "")
            self._robots.finish(task, Outcome(kind), attempt, answered=False)
        else:
            self._queues.resolve(task, decision, now)

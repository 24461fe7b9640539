"""Which identities rest on a domain, and whether a block is about the page or the identity."""

from __future__ import annotations

import math

from crawler.config.units import format_duration
from crawler.model.task import PROBE, Task
from crawler.scheduler.domain import BanCheck, Domain, Rest
from crawler.scheduler.health.health import Health
from crawler.scheduler.outcomes import AGAIN, OUR_FAULTS, Dead, Decision, Kind, Listener, Outcome
from crawler.scheduler.pace.forbidden import Forbidden
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.identities import Identity, Pool, await_session, no_identity_left
from crawler.scheduler.queues import Queues
from crawler.scheduler.retry.backoff import retry_settings

_BANNED = "banned"  # as the cause of a rest: it is not lifted when a page proves forbidden
_MISSES_BEFORE_REST = 3
_MISS_REST = 30.0  # short, because the site's own recovery can look the same
_MAX_DOUBLINGS = 6
_FORGIVEN_AFTER = 86400.0


class Bans:
    def __init__(self, queues: Queues, pool: Pool, health: Health, listener: Listener) -> None:
        self._queues = queues
        self._pool = pool
        self._health = health
        self._listener = listener
        self._limit = Forbidden(queues, listener)

    def blocked(self, permit: Permit, outcome: Outcome, now: float) -> None:
        # The cause is the page's own URL, because its redirects may lead elsewhere each time.
        self._rest(permit.domain, permit.identity.name, permit.task.spec.url, outcome.words, now)

    def refused(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """Move a blocked page on to another identity. None if it awaits a ban check."""
        domain, task, name = permit.domain, permit.task, permit.identity.name
        refusals = len(task.refused_by) + 1
        task.refused_by += (name,)
        if refusals > 1 and domain.good_pages:
            domain.ban_checks.append(BanCheck(task, name))
            return None
        self.blocked(permit, outcome, now)
        decision = self._move_on(domain, task, name, now)
        tried_enough = refusals >= retry_settings(task, domain.limits.retry).attempts
        if refusals > 1 and not task.spec.session and (tried_enough or isinstance(decision, Dead)):
            # With no page that worked, nothing speaks against the identities.
            return self._forbidden(domain, task, now)
        is_last = isinstance(decision, Dead) and not task.spec.session
        return self.unless_limit(domain, task, no_identity_left(task)) if is_last else decision

    def unless_limit(self, domain: Domain, task: Task, letter: Dead) -> Decision | None:
        """The letter of a page that no identity can get. None while it may be a limit's doing."""
        return self._limit.keep(domain, task, letter, is_probed=False)

    def start_check(self, domain: Domain, now: float) -> tuple[BanCheck, Task, Identity] | None:
        """The next ban check, with a page that worked and the identity to ask for it."""
        for check in [check for check in domain.ban_checks if not (check.sent or check.letter)]:
            identity = self._pool.member(domain, check.identity)
            if identity is None or identity.dead_until > now:
                domain.ban_checks.remove(check)
                self._queues.resolve(check.task, AGAIN, now)
                continue
            check.sent = True
            return check, _probe(domain, check), identity
        if kept := self._limit.next_probe(domain, now):
            identity = self._pool.member(domain, kept.identity)
            if identity and self._pool.free_at(domain, identity) <= now:
                self._limit.start_probe(domain)
                return kept, _probe(domain, kept), identity
            self._limit.drop_probes(domain)
            self._queues.wake(domain, now)
        return None

    def finish_check(self, domain: Domain, check: BanCheck, outcome: Outcome, now: float) -> None:
        task, name = check.task, check.identity
        if check.letter:
            self._limit.probed(domain, outcome, now)
            return
        if outcome.kind in OUR_FAULTS or check not in domain.ban_checks:
            check.sent = False
            return
        domain.ban_checks.remove(check)
        if outcome.kind in (Kind.OK, Kind.REDIRECT):
            forbidden = self._forbidden(domain, task, now)
            if decision := self._limit.keep(domain, task, forbidden, is_probed=True):
                self._queues.resolve(task, decision, now)
            return
        if outcome.kind is Kind.BLOCKED:
            self._rest(domain, name, _BANNED, "it is refused a page that worked", now)
            if not domain.resting(name, now):
                if outcome.status == 403:
                    # If it is no limit, the breaker opens after a few more.
                    self._limit.found_limit(domain, now)
                    task.refused_by = ()
                    self._queues.resolve(task, AGAIN, now)
                    return
                self._health.open(domain, "the site refuses every identity", now)
        self._queues.resolve(task, self._move_on(domain, task, name, now), now)

    def take_waiting(self, domain: Domain) -> list[Task]:
        self._limit.drop_probes(domain)
        checks, domain.ban_checks = domain.ban_checks, []
        return [check.task for check in checks]

    def reroute(self, permit: Permit, now: float) -> None:
        """Give a request one free move, to tell a proxy with no route from an outage."""
        task, name = permit.task, permit.identity.name
        if task.rerouted or task.spec.session or task.proxy or task.role is PROBE or permit.probe:
            return
        if self._pool.has_other(permit.domain, (name, *task.refused_by), now):
            task.rerouted = permit.rerouted = True
            self.missed(permit)

    def got_through(self, permit: Permit, now: float) -> None:
        """Rest an identity that keeps failing, when another one gets a page that it could not."""
        domain, missed_by = permit.domain, permit.task.missed_by
        domain.misses.pop(permit.identity.name, None)
        self._limit.served(domain, permit.task, now)
        if permit.task.failed_elsewhere(domain.name):
            return
        if (permit.task.failed_at or now) < domain.state.breaker.reclosed_at:
            return  # an outage lay between the two tries
        if missed_by and domain.misses.get(missed_by, 0) >= _MISSES_BEFORE_REST:
            self._rest(
                domain, missed_by, _BANNED, "it fails where others get through", now, _MISS_REST
            )

    def missed(self, permit: Permit) -> None:
        domain, name = permit.domain, permit.identity.name
        permit.task.missed_by = name
        if not domain.route.rotating:
            domain.misses[name] = domain.misses.get(name, 0) + 1

    def _rest(
        self, domain: Domain, name: str, cause: str, why: str, now: float, most: float = math.inf
    ) -> None:
        """Rest an identity on a domain, unless it is the last usable one."""
        last = domain.state.rests.get(name)
        if domain.route.rotating:
            return
        if last and last.until > now:
            last.causes += (cause,)  # it left before the rest began, so this is no repeat
        elif self._pool.has_other(domain, (name,), now):
            strikes = last.strikes if last and now - last.until < _FORGIVEN_AFTER else 0
            wait = min(most, domain.route.cooldown) * 2 ** min(strikes, _MAX_DOUBLINGS)
            domain.state.rests[name] = Rest(now + wait, strikes + 1, (cause,))
            self._listener.count(f"{name} rests", group="identities")
            text = f"{name} rests for {format_duration(wait)}: {why}"
            self._listener.announce("rest", domain.name, text, now + wait)

    def _move_on(self, domain: Domain, task: Task, name: str, now: float) -> Decision:
        if not task.spec.session:
            has_other = self._pool.has_other(domain, task.refused_by, now)
            return AGAIN if has_other else no_identity_left(task)
        # The last usable identity has no rest to wait for, but the request still must wait.
        until = 0.0 if domain.resting(name, now) else now + domain.route.cooldown
        return await_session(domain, task, name, until, now)

    def _forbidden(self, domain: Domain, task: Task, now: float) -> Dead:
        """Give a page up, and lift the rests that it alone caused."""
        for name, rest in domain.state.rests.items():
            if task.spec.url in rest.causes:
                rest.causes = tuple(cause for cause in rest.causes if cause != task.spec.url)
                if not rest.causes:
                    rest.until, rest.strikes = min(rest.until, now), rest.strikes - 1
                    text = f"{name} is back: the page that it was refused is forbidden to all"
                    self._listener.announce("lifted", domain.name, text)
        refused = ", ".join(dict.fromkeys(task.refused_by))
        return Dead("forbidden", f"The site refuses this page itself; it was asked by {refused}")


def _probe(domain: Domain, check: BanCheck) -> Task:
    """A request for the latest page that worked, in the same session if there is one."""
    pages = [page for page in domain.good_pages if page.session == check.task.spec.session]
    return Task(spec=(pages or domain.good_pages)[-1], trusted=domain.state.private, role=PROBE)

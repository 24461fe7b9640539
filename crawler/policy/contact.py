"""First contact with an origin, and the fetching of its robots.txt."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from crawler import urls
from crawler.config.units import format_duration
from crawler.policy.domain import Domain
from crawler.policy.gate import Permit, Rules
from crawler.policy.health import gave_up
from crawler.policy.origins import DOWN_FOR, Down, Origin
from crawler.policy.outcomes import AGAIN, Decision, Kind, Listener, Outcome
from crawler.policy.redirects import MAX_REDIRECTS, next_hop
from crawler.policy.retry import backoff
from crawler.task import Attempt, Task

_KEPT_FAILURES = 20


class Contact:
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
        self._changed = changed  # gives a host's domain, if it is held, and looks at it again

    def robots(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """Take the answer to a request for robots.txt. A fate means that it goes on."""
        task = permit.task
        if outcome.kind is Kind.REDIRECT and len(task.hops) < MAX_REDIRECTS:
            if hop := next_hop(task, outcome.status or 0, outcome.location or ""):
                task.hops += (hop,)
                task.trusted &= outcome.private
                return AGAIN
        elif outcome.kind is Kind.BLOCKED and not task.refused_by:
            task.refused_by = (permit.identity.name,)
            if self._rules.pool.has_other(permit.domain, task.refused_by, now):
                return AGAIN
        attempt = Attempt(now, outcome.status, outcome.error, permit.identity.name)
        self.end_robots(task, outcome, attempt, permit.origin.state.answered)
        return None

    def end_robots(self, task: Task, outcome: Outcome, attempt: Attempt, answered: bool) -> None:
        name, host = urls.locate(task.spec.url)
        if (domain := self._changed(host)) is None:
            return  # whoever holds the domain next asks again
        origin, now = domain.origin(name), attempt.at
        origin.busy = False
        domain.changed_origins.add(name)
        if outcome.kind in (Kind.TRANSIENT, Kind.NO_ROUTE):
            self.failed(domain, origin, attempt, answered)
        elif outcome.kind is Kind.PRIVATE and not task.hops:
            origin.state.down = Down(now, now + DOWN_FOR, "", "private")
        elif outcome.kind is Kind.TERMINAL and outcome.status is None:
            why = f"{name} cannot be fetched: {outcome.words}"
            self._give_up(origin, Down(now, now + DOWN_FOR, why, "terminal", (attempt,)))
        else:
            self._learn(domain, origin, outcome.body if outcome.kind is Kind.OK else b"", now)

    def failed(self, domain: Domain, origin: Origin, attempt: Attempt, answered: bool) -> None:
        """Make an origin's pages wait, or give them up."""
        state, limits, now = origin.state, domain.limits, attempt.at
        domain.changed_origins.add(origin.name)
        if not state.tries:
            state.failing_since = now
        state.tries += 1
        state.failures = (*state.failures, attempt)[-_KEPT_FAILURES:]
        out_of_tries = state.tries >= limits.retry.attempts
        deadline = state.failing_since + limits.give_up_after
        if now >= deadline if answered else out_of_tries:
            what = (
                f"{origin.name}/robots.txt kept failing"
                if answered
                else (f"{origin.name} never answered")
            )
            why = f"{what}. {gave_up(state.failures, state.tries, state.failing_since)}"
            self._give_up(origin, Down(now, now + DOWN_FOR, why, attempts=state.failures))
            return
        state.last_wait = backoff(limits.retry, state.tries - 1, state.last_wait, self._chance)
        wait = max(state.last_wait, limits.breaker.cooldown if out_of_tries else 0)
        state.next_at = min(now + wait, deadline) if answered else now + wait
        if answered:
            cause = attempt.error or f"HTTP {attempt.status}"
            text = f"robots.txt failed ({cause}), so its pages wait {format_duration(wait)}"
            self._listener.announce("robots", origin.name, text, state.next_at)

    def _learn(self, domain: Domain, origin: Origin, body: bytes, now: float) -> None:
        origin.learn_robots(body, self._rules.settings.agent_token, now)
        delay = origin.state.crawl_delay
        if delay > domain.limits.max_pause:
            why = f"robots.txt asks for {format_duration(delay)} between pages, more than max_pause"
            origin.state.robots, origin.state.crawl_delay = None, 0.0
            self._give_up(origin, Down(now, now + DOWN_FOR, why))
        elif delay or domain.state.crawl_delay:
            domain.state.crawl_delay = max(o.state.crawl_delay for o in domain.origins.values())
            domain.state.handed.drain(now)
            if delay * domain.limits.rate > 1:
                text = f"robots.txt asks for {format_duration(delay)} between requests"
                self._listener.announce("crawl_delay", origin.name, text)

    def _give_up(self, origin: Origin, down: Down) -> None:
        origin.state.down = down
        self._listener.announce("down", origin.name, f"giving up. {down.why}", down.until)

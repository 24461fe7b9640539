"""Whether an origin's pages may be asked for: its robots.txt, and the first contact with it."""

from __future__ import annotations

from random import Random

from crawler.config.units import format_duration
from crawler.model import urls
from crawler.model.spec import Spec
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import ROBOTS, Task
from crawler.scheduler.domain import DOWN_FOR, Domain, Down, Origin, OriginState
from crawler.scheduler.outcomes import (
    DISALLOWED,
    PRIVATE,
    UNREACHED,
    Dead,
    Decision,
    Kind,
    Listener,
    Outcome,
    Requeue,
)
from crawler.scheduler.pace.limiter import Limiter
from crawler.scheduler.permit import Permit
from crawler.scheduler.queues import Queues
from crawler.scheduler.retry.attempts import gave_up
from crawler.scheduler.retry.backoff import backoff
from crawler.scheduler.robots.robots_txt import RobotsTxt, decode, whole_lines

ROBOTS_LIFETIME = 86400.0
_KEPT_FAILURES = 20


class Robots:
    def __init__(
        self, queues: Queues, limiter: Limiter, listener: Listener, chance: Random
    ) -> None:
        self._queues = queues
        self._limiter = limiter
        self._listener = listener
        self._chance = chance

    def check(self, origin: Origin, page: Task, url: str, now: float) -> Task | Decision | None:
        """What to send: the page, or first its robots.txt. None if the page must wait."""
        state, settings = origin.state, self._queues.settings
        if state.down:
            if state.down.covers(page, now):
                return given_up(page, state.down)
            _forget_failures(state)
        if origin.busy:
            return None
        if now < state.next_at:
            # Back to the store, or it would keep the domain's other origins out of the head.
            return Requeue(state.next_at)
        if not settings.config.robots or page.spec.ignores_robots:
            return page
        if state.robots is None or now - state.robots_at >= ROBOTS_LIFETIME:
            missed_by = state.failures[-1].identity if state.failures else None
            spec = Spec(f"{origin.name}/robots.txt")
            task = Task(spec=spec, trusted=page.trusted, missed_by=missed_by, role=ROBOTS)
            task.anonymous = page.anonymous
            return task
        return page if allows(origin, url, settings.agent_token) else DISALLOWED

    def reserve(self, permit: Permit) -> None:
        """Make an origin's pages wait for its robots.txt, or for its first answer."""
        task, origin = permit.task, permit.origin
        if task.role.for_spider and not origin.state.answered:
            permit.first_contact = origin.busy = True
        elif task.role is ROBOTS and not task.hops:
            origin.busy = True

    def release(self, permit: Permit, outcome: Outcome) -> None:
        domain, origin = permit.domain, permit.origin
        if permit.first_contact:
            origin.busy = False
        if outcome.status is not None and not origin.state.answered:
            origin.state.answered = domain.state.answered = True
            domain.state.silent = False
            _forget_failures(origin.state)
            domain.save_origin(origin.name)

    def unanswered(self, domain: Domain, outcome: Outcome) -> None:
        domain.state.silent = not domain.state.answered and outcome.cause == "timeout"

    def finish(self, task: Task, outcome: Outcome, attempt: FailedAttempt, answered: bool) -> None:
        """Take the last answer to a request for robots.txt, wherever its redirects led."""
        name, host = urls.locate(task.spec.url)
        if (domain := self._queues.domains.get(self._queues.settings.domain_of(host))) is None:
            return  # whoever holds the domain next asks again
        origin, now = domain.origin(name), attempt.at
        origin.busy = False
        self._queues.touch(domain, now)
        domain.save_origin(name)
        refuses_version = outcome.status == 505 and not domain.good_pages  # waiting will not help
        if outcome.kind in UNREACHED and not refuses_version:
            self.failed(domain, origin, attempt, answered)
        elif outcome.kind is Kind.PRIVATE and not task.hops:
            origin.state.down = Down(now, now + DOWN_FOR, "", "private")
        elif refuses_version or (
            outcome.kind in (Kind.TERMINAL, Kind.TOO_LARGE) and outcome.status is None
        ):
            why = f"{name} cannot be fetched: {outcome.words}"
            self._give_up(origin, Down(now, now + DOWN_FOR, why, "terminal", (attempt,)))
        else:
            self._learn(domain, origin, outcome.body if outcome.kind is Kind.OK else b"", now)

    def failed(
        self, domain: Domain, origin: Origin, attempt: FailedAttempt, answered: bool
    ) -> None:
        """Make an origin's pages wait, or give them up."""
        state, limits, now = origin.state, domain.limits, attempt.at
        domain.save_origin(origin.name)
        if not state.tries:
            state.failing_since = now
        state.tries += 1
        state.failures = (*state.failures, attempt)[-_KEPT_FAILURES:]
        out_of_tries = state.tries >= limits.retry.attempts
        deadline = state.failing_since + limits.give_up_after
        if now >= deadline if answered else out_of_tries:
            what = "/robots.txt kept failing" if answered else " never answered"
            why = (
                f"{origin.name}{what}. {gave_up(state.failures, state.tries, state.failing_since)}"
            )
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
        text = decode(whole_lines(body))
        origin.parsed = RobotsTxt(text, self._queues.settings.agent_token) if text else None
        delay = min(origin.parsed.crawl_delay, 1e12) if origin.parsed else 0.0
        origin.state = OriginState(True, text, now, delay)
        if delay > domain.limits.max_pause:
            why = f"robots.txt asks for {format_duration(delay)} between pages, more than max_pause"
            origin.state.robots, origin.state.crawl_delay = None, 0.0
            self._give_up(origin, Down(now, now + DOWN_FOR, why))
        elif delay or domain.state.crawl_delay:
            longest = max(o.state.crawl_delay for o in domain.origins.values())
            self._limiter.set_crawl_delay(domain, longest, now)
            if delay * domain.limits.rate > 1:
                text = f"robots.txt asks for {format_duration(delay)} between requests"
                self._listener.announce("crawl_delay", origin.name, text)

    def _give_up(self, origin: Origin, down: Down) -> None:
        origin.state.down = down
        self._listener.announce("down", origin.name, f"giving up. {down.why}", down.until)


def allows(origin: Origin, url: str, token: str) -> bool:
    if not origin.state.robots:
        return True
    if origin.parsed is None or origin.parsed.agent != token:
        origin.parsed = RobotsTxt(origin.state.robots, token)
    return origin.parsed.allows(url)


def given_up(task: Task, down: Down) -> Decision:
    if down.reason == "private":
        return PRIVATE
    task.attempts = task.attempts or down.attempts
    return Dead(down.reason, down.why)


def _forget_failures(state: OriginState) -> None:
    state.failures, state.tries, state.next_at, state.down = (), 0, 0.0, None

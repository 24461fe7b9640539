"""What a site's answers mean for its pace and its health."""

from __future__ import annotations

from collections.abc import Callable

from crawler.config.units import format_duration
from crawler.model.task import ROBOTS
from crawler.scheduler.domain import Domain, Down
from crawler.scheduler.health.health import Health
from crawler.scheduler.outcomes import FAILURES, Kind, Outcome
from crawler.scheduler.pace.limiter import Limiter
from crawler.scheduler.permit import Permit
from crawler.scheduler.queues import Queues


class Feedback:
    def __init__(
        self, queues: Queues, limiter: Limiter, health: Health, on_pause: Callable[[Domain], None]
    ) -> None:
        self._queues, self._limiter, self._health = queues, limiter, health
        self._on_pause = on_pause

    def record(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Tell the limiter and the breaker of an answer or a failure that is the site's own."""
        task, state = permit.task, permit.domain.state
        failed = outcome.kind in FAILURES
        # A page that always fails says nothing new the second time, and nor do the redirects on
        # its way. robots.txt has its own rule.
        is_retry = task.failed_at is not None and not task.failed_elsewhere(permit.domain.name)
        is_repeat = is_retry and (failed or outcome.kind is Kind.REDIRECT)
        counts = task.role.for_spider and not is_repeat
        if outcome.retry_after is not None:
            why = f"{outcome.words} with Retry-After" if outcome.error is None else outcome.words
            self.pause(permit.domain, now + outcome.retry_after, now, why)
            failed, counts = True, False
        if outcome.status in (429, 503):
            state.figures.refusals += 1
            if counts and not permit.probe:
                self._limiter.slow_down(permit, outcome, now)
        elif not (failed or is_repeat) and task.role is not ROBOTS:
            self._health.served(permit, outcome, now)
            if not (state.pace.is_at_rest or permit.probe):
                self._limiter.speed_up(permit, now)
        self._health.record(permit, outcome, failed, counts, now)

    def pause(
        self, domain: Domain, until: float, now: float, why: str = "the spider asked for it"
    ) -> None:
        if self._limiter.pause(domain, until, why, now) and until - now > domain.limits.max_pause:
            wait = format_duration(until - now)
            why = f"The site asked for a wait of {wait}, more than max_pause ({why})"
            self._health.give_up(domain, Down(now, until, why))
        self._on_pause(domain)
        self._queues.touch(domain, now)

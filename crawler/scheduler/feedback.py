"""What a site's answers mean for its pace and its health."""

from __future__ import annotations

from collections.abc import Callable

from crawler.config.units import format_duration
from crawler.model.task import ROBOTS
from crawler.scheduler.domain import Domain, Down
from crawler.scheduler.health.health import Health
from crawler.scheduler.outcomes import FAILURES, Kind, Outcome
from crawler.scheduler.pace.forbidden import is_limit
from crawler.scheduler.pace.limiter import Limiter
from crawler.scheduler.permit import Permit
from crawler.scheduler.queues import Queues

_REFUSALS = (429, 503)
_DROPPED = ("reset", "refused", "tls")  # how a connection that the site turns away fails
# A longer wait is for a quota or an outage, and says nothing of the pace that the site takes.
_SHORT_WAIT = 5.0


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
        if outcome.quota_wait:
            why = f"{outcome.words} says that the quota is used up"
            self.pause(permit.domain, now + outcome.quota_wait, now, why)
        if failed or outcome.status in _REFUSALS:
            counts = self._slow_down(permit, outcome, counts, now)
            failed |= outcome.retry_after is not None
        elif not is_repeat and task.role is not ROBOTS:
            self._health.served(permit, outcome, now)
            if not (state.pace.is_at_rest or permit.probe):
                self._limiter.speed_up(permit, now)
        self._health.record(permit, outcome, failed, counts, now)

    def _slow_down(self, permit: Permit, outcome: Outcome, counts: bool, now: float) -> bool:
        """Wait or slow down, if the site means that. Says whether the breaker is to count it."""
        domain, pace, wait = permit.domain, permit.domain.state.pace, outcome.retry_after
        if wait is not None:
            why = f"{outcome.words} with a stated wait" if outcome.error is None else outcome.words
            self.pause(domain, now + wait, now, why)
        # Requests that left together fail together, and only the first of them is news.
        heard_at = domain.probes.heard_at if outcome.status == 403 else 0.0
        if _is_refusal(domain, outcome, now):
            domain.state.figures.refusals += 1
            heard_at = max(heard_at, pace.stepped_at)
            # Retries go first, so they must be heard while the rate is far too high.
            is_news = counts or (permit.task.role.for_spider and pace.is_falling)
            counts = counts or (is_news and not pace.served)
            is_about_pace = not permit.probe and (wait or 0) <= _SHORT_WAIT
            if is_news and is_about_pace and domain.limits.adaptive:
                self._limiter.slow_down(permit, outcome, now)
        return counts and wait is None and permit.sent_at > heard_at

    def pause(
        self, domain: Domain, until: float, now: float, why: str = "the spider asked for it"
    ) -> None:
        if self._limiter.pause(domain, until, why, now) and until - now > domain.limits.max_pause:
            wait = format_duration(until - now)
            why = f"The site asked for a wait of {wait}, more than max_pause ({why})"
            self._health.give_up(domain, Down(now, until, why))
        self._on_pause(domain)
        self._queues.touch(domain, now)


def _is_refusal(domain: Domain, outcome: Outcome, now: float) -> bool:
    """Whether the site may mean that we ask for too much."""
    if outcome.status is None:
        return outcome.cause in _DROPPED
    is_plain = outcome.status in _REFUSALS or outcome.retry_after is not None
    return is_plain or is_limit(domain, outcome, now)

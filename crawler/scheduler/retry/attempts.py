"""A request's attempts: whether it may be sent again, and when it has had enough."""

from __future__ import annotations

from random import Random

from crawler.config.models import RetrySettings
from crawler.config.settings import Settings
from crawler.config.units import format_duration
from crawler.model import urls
from crawler.model.spec import Spec
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, Outcome, Requeue, describe
from crawler.scheduler.retry.backoff import backoff, retry_settings


def may_resend(task: Task, outcome: Outcome) -> bool:
    """Whether sending it again cannot repeat an effect. Whose fault it was makes no difference."""
    return task.repeatable or (not task.acted_in and (not outcome.sent or outcome.status == 429))


def mark_safe_post(spec: Spec, settings: Settings) -> None:
    """Under `safe_posts`, a POST only reads, unless the request itself says otherwise."""
    is_open = spec.method == "POST" and spec.idempotent is None and not spec.acts
    if is_open and settings.limits(settings.domain_of(urls.locate(spec.url)[1])).safe_posts:
        spec.idempotent = True


def charge(
    task: Task, outcome: Outcome, shared: RetrySettings, chance: Random, now: float
) -> Requeue | None:
    """Use up an attempt, and say when the next is due. None if it was the last."""
    task.used = 1 if outcome.has_progressed else task.used + 1
    settings = retry_settings(task, shared)
    if task.used >= settings.attempts:
        return None
    wait = outcome.retry_after
    if wait is None:
        wait = task.last_wait = backoff(settings, task.used - 1, task.last_wait, chance)
    return Requeue(now + wait)


def refund(task: Task, outage: bool) -> None:
    task.used -= 1
    task.refunded += outage


def gave_up(attempts: tuple[FailedAttempt, ...], count: int, since: float) -> str:
    last = attempts[-1]
    words = describe(last.status, last.error)
    if count == 1:
        return f"Gave up after 1 attempt: {words}"
    span = format_duration(last.at - since)
    return f"Gave up after {count} attempts over {span}; the last was: {words}"


def exhausted(task: Task) -> Dead:
    return Dead("exhausted", gave_up(task.attempts, len(task.attempts), task.attempts[0].at))

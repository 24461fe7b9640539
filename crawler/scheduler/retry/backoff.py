"""How long to wait before the next attempt."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from random import Random

from crawler.config.models import RetrySettings
from crawler.model.task import Task

LONGEST_WAIT = 100 * 365 * 86400.0


def retry_settings(task: Task, shared: RetrySettings) -> RetrySettings:
    """The domain's policy, with the request's own keys on top."""
    own = task.spec.retry
    if not own:
        return shared
    return shared.model_copy(update={"schedule": None} | own if "max_attempts" in own else own)


def ceiling(settings: RetrySettings, retry: int) -> float:
    """The wait before retry number `retry`, from 0, before jitter."""
    if settings.schedule:
        return settings.schedule[min(retry, len(settings.schedule) - 1)]
    try:
        return min(settings.max_delay, settings.base_delay * settings.multiplier**retry)
    except OverflowError:
        return settings.max_delay


def backoff(settings: RetrySettings, retry: int, last_wait: float, chance: Random) -> float:
    most = ceiling(settings, retry)
    match settings.jitter:
        case "none":
            return most
        case "full":
            return chance.uniform(0, most)
        case "equal":
            return chance.uniform(most / 2, most)
        case "decorrelated" if settings.schedule:
            return chance.uniform(min(last_wait, most), most)
        case "decorrelated":
            least = min(settings.base_delay, settings.max_delay)
            return chance.uniform(least, min(settings.max_delay, 3 * max(last_wait, least)))


def wait_ranges(settings: RetrySettings) -> Iterator[tuple[float, float]]:
    """The shortest and the longest wait before each retry."""
    shortest = longest = 0.0
    for retry in range(settings.attempts - 1):
        shortest = backoff(settings, retry, shortest, _Always(0))
        longest = backoff(settings, retry, longest, _Always(1))
        yield shortest, longest


class _Always(Random):
    def __init__(self, draw: float) -> None:
        self._draw = draw

    def random(self) -> float:
        return self._draw


def parse_retry_after(value: str | None, date: str | None, now: float) -> float | None:
    """The seconds that a Retry-After header asks for; None if it is unreadable or over."""
    text = (value or "").strip()
    # A header that was sent twice can arrive as a list.
    if seconds := re.fullmatch(r"\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:\s*,[0-9.,\s]*)?", text):
        wait = float(seconds[1])
    elif (until := parse_timestamp(text)) is not None:
        # By the server's own clock if it gives one, since ours may differ.
        wait = until - (parse_timestamp(date or "") or now)
    else:
        return None
    return min(wait, LONGEST_WAIT) if wait > 0 and not math.isnan(wait) else None


def parse_timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None

"""The waits that an answer's headers state."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from crawler.scheduler.retry.backoff import LONGEST_WAIT, parse_retry_after, parse_timestamp

_PREFIXES = ("RateLimit", "X-RateLimit", "X-Rate-Limit")
_PARAMETER = re.compile(r"(?:^|[;,])\s*(\w+)=([^;,\s]*)")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"?')
_DURATION = re.compile(r"(?:([\d.]+)h)?(?:([\d.]+)m(?!s))?(?:([\d.]+)s)?(?:([\d.]+)ms)?")
# No quota lasts for 30 years, so a larger number is a Unix time, in seconds or in milliseconds.
_UNIX_SECONDS, _UNIX_MILLISECONDS = 1e9, 1e12


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    wait = headers.get("Retry-After")
    return parse_retry_after(wait, headers.get("Date"), now) if wait else None


def refusal_wait(headers: Mapping[str, str], now: float) -> float | None:
    """The wait that a refusal states. A quota with something left is not why it was refused."""
    return retry_after(headers, now) or _longest(headers, now, unstated=0)


def quota_wait(headers: Mapping[str, str], now: float) -> float | None:
    """The time until a quota is renewed, if any other answer says that nothing of it remains."""
    # Every page comes this way, so the usual case is four lookups and no loop.
    if not (
        "RateLimit" in headers
        or "RateLimit-Remaining" in headers
        or "X-RateLimit-Remaining" in headers
        or "X-Rate-Limit-Remaining" in headers
    ):
        return None
    if _number(headers.get("Age", "")):
        return None  # it is from a cache, and tells of somebody else's quota
    return _longest(headers, now, unstated=math.inf)


def _longest(headers: Mapping[str, str], now: float, unstated: float) -> float | None:
    # By the server's own clock if it gives one, since ours may differ.
    now = parse_timestamp(headers.get("Date", "")) or now
    longest = 0.0
    for remaining, reset in _quotas(headers):
        left = _number(remaining) if remaining else unstated
        if reset and left is not None and left < 1:
            longest = max(longest, _seconds_until(reset.strip(), now))
    return min(longest, LONGEST_WAIT) or None


def _quotas(headers: Mapping[str, str]) -> Iterator[tuple[str | None, str | None]]:
    """What remains of each quota, and when it is renewed."""
    for prefix in _PREFIXES:
        reset = headers.get(f"{prefix}-Reset-After") or headers.get(f"{prefix}-Reset")
        yield headers.get(f"{prefix}-Remaining"), reset
    fields = [value for name, value in headers.items() if name.lower() == "ratelimit"]
    field = _QUOTED.sub("", ",".join(fields))
    # The IETF's earlier drafts have `limit=9, remaining=0, reset=5`, the later `"name";r=0;t=5`.
    whole = dict(_PARAMETER.findall(field))
    yield whole.get("remaining"), whole.get("reset")
    for item in field.split(","):
        parameters = dict(_PARAMETER.findall(item))
        yield parameters.get("r"), parameters.get("t")


def _seconds_until(reset: str, now: float) -> float:
    if (number := _number(reset)) is not None:
        if number >= _UNIX_MILLISECONDS:
            return number / 1000 - now
        return number - now if number >= _UNIX_SECONDS else number
    if duration := _DURATION.fullmatch(reset):
        parts = zip(duration.groups(""), (3600, 60, 1, 0.001), strict=True)
        return sum((_number(part) or 0) * unit for part, unit in parts)
    try:
        moment = datetime.fromisoformat(reset)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() - now
    except (ValueError, OverflowError):
        return (parse_timestamp(reset) or now) - now


def _number(text: str) -> float | None:
    try:
        number = float(text.partition(",")[0])  # a header that was sent twice can arrive as a list
    except ValueError:
        return None
    return number if math.isfinite(number) else None

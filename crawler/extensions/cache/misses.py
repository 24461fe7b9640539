"""Counts why requests had no stored answer, and says so if most had none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from crawler.extensions.cache.visitors import Visitor

_PREFIX = "cache:miss:"
_NAMED = 3

NEW = "nothing was stored yet for the URL with this session, these headers and these cookies"
UNSAFE = "a download, a login or a POST without idempotent=True is never stored"
VARIES = "the answer's Vary names * or a header that has changed"
NO_BODY = "the spider that stored the answer did not read its body"
NO_VALIDATOR = "the stored answer was an error, or had no ETag and no Last-Modified"
CHANGED = "the site sent a new answer"
SKIPPED = "a request is always sent after a retry or a temporary redirect"


def other_visitor(visitor: Visitor) -> str:
    if not visitor.told_by:
        return "the answer was made for a visitor with credentials, and this run has none"
    return (
        "the answer was made for another visitor. This run is known by "
        f"{' and '.join(visitor.told_by[:_NAMED])}, which must stay the same between runs"
    )


def counter(reason: str) -> str:
    return _PREFIX + reason.encode(errors="replace").decode()


def explain(counts: Mapping[str, int]) -> str | None:
    misses = Counter(
        {k.removeprefix(_PREFIX): n for k, n in counts.items() if k.startswith(_PREFIX)}
    )
    hits = counts.get("cache:hits", 0) + counts.get("cache:unchanged", 0)
    if misses.total() <= hits:
        return None
    reasons = ". ".join(f"For {count:,}, {reason}" for reason, count in misses.most_common(_NAMED))
    return f"The cache answered {hits:,} of {hits + misses.total():,} requests. {reasons}."

"""What an attempt came to, and what then becomes of its request."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum, auto
from http import HTTPStatus
from typing import Protocol

from msgspec import Struct

from crawler.model.stored_request import Hop
from crawler.scheduler.pace.waits import quota_wait, refusal_wait, retry_after

TEMPORARY_REDIRECTS = frozenset({302, 303, 307})
REDIRECTS = TEMPORARY_REDIRECTS | {301, 308}

NEEDS_HTTP2 = "an https site that refuses HTTP/1.1 needs `http2: true`"
_WRONG_VERSION = (426, 505)


class Kind(Enum):
    OK = auto()
    REDIRECT = auto()
    TERMINAL = auto()
    TOO_LARGE = auto()
    TRANSIENT = auto()
    BLOCKED = auto()
    NO_ROUTE = auto()  # the proxy could not reach the site
    PROXY_FAULT = auto()
    LOCAL_FAULT = auto()  # we ran out of sockets
    RECALLED = auto()  # the domain stopped taking requests before this one left
    PRIVATE = auto()  # it would have gone to a private address
    REJECTED = auto()  # the spider raised Retry


UNREACHED = (Kind.TRANSIENT, Kind.NO_ROUTE)
FAILURES = (*UNREACHED, Kind.BLOCKED)
OUR_FAULTS = (Kind.RECALLED, Kind.LOCAL_FAULT, Kind.PROXY_FAULT)


class Outcome(Struct):
    kind: Kind
    status: int | None = None
    error: str | None = None  # a stable kind, a colon, and words
    sent: bool = True  # False only if the site certainly did not get the request
    retry_after: float | None = None  # the wait that a refusal states
    location: str | None = None
    wanted: bool = False  # the spider takes this status as it is
    private: bool = False  # the answer came from a private address
    body: bytes = b""
    follow_after: float | None = None  # a redirect's Retry-After, which binds only its own request
    has_progressed: bool = False  # a download was cut off, and has more than it had
    quota_wait: float | None = None  # it is no refusal, but says that the next request would be

    @property
    def cause(self) -> str:
        """One word, for counting."""
        return self.error.partition(":")[0] if self.error else str(self.status)

    @property
    def words(self) -> str:
        return describe(self.status, self.error)


NOT_SENT = Outcome(Kind.RECALLED, error="recalled", sent=False)


def describe(status: int | None, error: str | None) -> str:
    if error:
        return error.partition(": ")[2] or error
    hint = f" ({NEEDS_HTTP2})" if status in _WRONG_VERSION else ""
    try:
        return f"HTTP {status} {HTTPStatus(status or 0).phrase}{hint}"
    except ValueError:
        return f"HTTP {status}"


def classify(
    status: int, headers: Mapping[str, str], retried: Collection[int] | None, now: float
) -> Outcome:
    """What a status means. `retried` replaces the usual transient statuses."""
    if 200 <= status < 300:
        return Outcome(Kind.OK, status, quota_wait=quota_wait(headers, now))
    outcome = Outcome(Kind.BLOCKED if status == 403 else Kind.TERMINAL, status)
    if status in (403, 429, 503):
        outcome.retry_after = refusal_wait(headers, now)
    else:
        outcome.quota_wait = quota_wait(headers, now)
        outcome.retry_after = retry_after(headers, now) if status >= 500 else None
    if status in REDIRECTS and (location := headers.get("Location")):
        outcome.kind, outcome.location = Kind.REDIRECT, location
        outcome.follow_after = retry_after(headers, now)
    elif status == 403 and outcome.retry_after:
        outcome.kind = Kind.TRANSIENT  # it is forbidden only for now
    elif (status in (408, 429) or status >= 500) if retried is None else status in retried:
        outcome.kind = Kind.TRANSIENT
    return outcome


class Deliver(Struct, frozen=True):
    """Hand the answer to the spider."""


class Requeue(Struct, frozen=True):
    due: float = 0.0


class Skip(Struct, frozen=True):
    reason: str
    explanation: str
    hop: Hop | None = None  # the redirect that was not followed


class Dead(Struct, frozen=True):
    reason: str
    explanation: str
    traceback: str | None = None


Decision = Deliver | Requeue | Skip | Dead

DELIVER = Deliver()
AGAIN = Requeue()
DISALLOWED = Skip("robots", "robots.txt does not allow it")
REPLACED = Skip("replaced", "The spider has put another request in its place")
PRIVATE = Skip(
    "private", "It leads to a private address; set `allow_private: true` to follow such links"
)


class Listener(Protocol):
    """Hears what the rules decide."""

    def count(self, name: str, amount: int = 1, group: str = "total") -> None: ...

    def announce(self, kind: str, subject: str, text: str, until: float | None = None) -> None: ...

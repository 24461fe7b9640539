"""A request as the job keeps it. Field names here are part of the job format."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from crawler.model.spec import READ_ROBOTS, READ_SITEMAP, SAFE_METHODS, Spec

Slice = tuple[int, int | None]  # of a callback's items, by their places

ActedIn = Literal["callback", "login", "errback", "start", "script"] | None

NO_ITEMS: Slice = (0, 0)  # the callback runs for its plain links alone


class Hop(Struct, gc=False):
    """A redirect that was followed: its status, and the request that it led to."""

    status: int
    url: str
    method: str


class FailedAttempt(Struct, gc=False):
    at: float
    status: int | None
    error: str | None
    identity: str


class Landmarks(Struct):
    """What a letter knows of its page's items, to find its own again if they have moved."""

    items: list[tuple[int, list[str]]]  # places, and digests of the values there
    has_stored: bool  # the job has some item of the page


class StoredRequest(Struct, kw_only=True, omit_defaults=True, eq=False):
    """What the spider asked for, and all that has happened to it so far."""

    spec: Spec

    # Where it came from.
    depth: int = 0
    referer: str | None = None
    start: bool = False
    trusted: bool = False  # it may go to a private address
    replayed_at: float | None = None
    keep_items: Slice | None = None  # those that a replay is for
    landmarks: Landmarks | None = None  # without them, those are taken to be where they were
    acted_in: ActedIn = None  # what has made a request that must not be repeated, for this one
    links_only: bool = False  # of job format 2; `Task.claimed` reads it as NO_ITEMS

    # Its redirects, which scheduler/redirects.py follows.
    hops: tuple[Hop, ...] = ()
    lost_trust: bool = False  # it was trusted until a public address redirected it
    starts_over: bool = False  # a hop failed, so its next place in a queue is under its own URL
    skips_cache: bool = False  # stored answers may be the redirects that led it astray
    via: str | None = None  # the identity that was redirected, whose cookies the hop needs

    # Its failures, which scheduler/retry/ counts.
    attempts: tuple[FailedAttempt, ...] = ()  # every send that failed, charged or not
    used: int = 0  # attempts charged against `max_attempts`
    refunded: int = field(default=0, name="spared")  # last attempts that an outage gave back
    failed_on: str | None = None  # the domain of its last failure; redirects can span several
    failed_at: float | None = None  # when it first failed there
    last_wait: float = 0.0
    probed: bool = False
    pause_until: float | None = None  # a pause on its way to whoever holds the domain

    # What scheduler/proxies/ has learned of it.
    refused_by: tuple[str, ...] = ()
    missed_by: str | None = None  # the identity through which it last failed
    doubted: tuple[tuple[str, int], ...] = ()  # proxies that were not believed, and their statuses
    rerouted: bool = False  # it has had its free move to another proxy
    waiting_since: float | None = None  # for its session's identity

    @property
    def url(self) -> str:
        return self.hops[-1].url if self.hops else self.spec.url

    @property
    def method(self) -> str:
        return self.hops[-1].method if self.hops else self.spec.method

    @property
    def body(self) -> bytes:
        """A redirect that changes the method drops it."""
        return self.spec.body if self.method == self.spec.method else b""

    @property
    def repeatable(self) -> bool:
        if self.acted_in:
            return False
        return self.spec.repeatable or (self.method != self.spec.method and not self.spec.acts)

    @property
    def safe(self) -> bool:
        """Whether it can be sent just to see if the site is there."""
        return self.repeatable and self.method in SAFE_METHODS and self.spec.save_as is None

    @property
    def reads_sitemaps(self) -> bool:
        return self.spec.callback in (READ_SITEMAP, READ_ROBOTS)

    @property
    def met_challenge(self) -> bool:
        return bool(self.attempts) and (self.attempts[-1].error or "").startswith("challenge:")

    def failed_elsewhere(self, domain: str) -> bool:
        return self.failed_on not in (None, domain)

    def note_failure(self, at: float, status: int | None, error: str | None, identity: str) -> None:
        self.attempts += (FailedAttempt(at, status, error, identity),)

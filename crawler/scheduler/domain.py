"""One domain: its stored state, its origins, and the requests that wait for it."""

from __future__ import annotations

import math
from collections import deque

import msgspec
from msgspec import Struct, field

from crawler.config.models import DomainSettings
from crawler.config.settings import Route
from crawler.model.encoding import encode
from crawler.model.spec import Spec
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import Task
from crawler.scheduler.health.breaker import Breaker
from crawler.scheduler.outcomes import Dead
from crawler.scheduler.pace.adaptive import Pace
from crawler.scheduler.pace.bucket import Bucket
from crawler.scheduler.robots.robots_txt import RobotsTxt

DOWN_FOR = 600.0  # after this, links to a host that was given up get a new chance
_MAX_ORIGINS = 1000


class Down(Struct, omit_defaults=True):
    """A domain or an origin that has been given up."""

    at: float
    until: float
    why: str
    reason: str = "host_down"
    attempts: tuple[FailedAttempt, ...] = ()

    def covers(self, task: Task, now: float) -> bool:
        if self.reason == "private" and task.trusted:
            return False
        return now < self.until and (task.replayed_at or 0) <= self.at


class OriginState(Struct, omit_defaults=True):
    answered: bool = False
    robots: str | None = None
    robots_at: float = 0.0
    crawl_delay: float = 0.0
    # Failures of robots.txt, or of any request while the origin has never answered.
    failures: tuple[FailedAttempt, ...] = ()
    tries: int = 0
    failing_since: float = 0.0
    last_wait: float = 0.0
    next_at: float = 0.0
    down: Down | None = None


class Origin(Struct, eq=False):
    """One scheme, host and port. Only robots.py changes it."""

    name: str
    state: OriginState
    busy: bool = False  # robots.txt or a first contact is under way, and its pages wait
    parsed: RobotsTxt | None = None


class Rest(Struct, gc=False):
    """An identity's time off one domain."""

    until: float
    strikes: int
    causes: tuple[str, ...]  # the pages that it was refused


class Figures(Struct, omit_defaults=True, gc=False):
    """Measurements for status and reports. The rules read only `sent`, `latency` and `waiting`."""

    sent: int = 0
    served: int = 0
    retries: int = 0
    refusals: int = 0  # answers and dropped connections that may mean a limit
    background: float = 0.0  # the share last found to be refused whatever the rate
    paced: int = 0  # requests that had to wait for the configured rate
    slowed: int = 0  # that went at a rate or a concurrency which had been cut
    crowded: int = 0  # that had to wait for one of the domain's slots
    latency: float = 0.0  # a moving average
    first_sent: float = 0.0
    last_sent: float = 0.0
    clean_seconds: float = 0.0  # spent between one served request and the next
    clean_served: int = 0
    measured: float = 0.0
    limit: float | None = None  # None for unlimited
    configured: float | None = None
    concurrency: int = 0
    identities: int = 0
    waiting: str = ""


class DomainState(Struct, omit_defaults=True):
    """Part of the job format."""

    # A token is taken twice: to hand a request to a worker, and again as it is written to the
    # socket. A slow connection or a stall lies between the two, and must not bunch requests.
    handed: Bucket = field(default_factory=Bucket)
    written: Bucket = field(default_factory=Bucket)
    breaker: Breaker = field(default_factory=Breaker)
    pace: Pace = field(default_factory=Pace)
    figures: Figures = field(default_factory=Figures)
    paused_until: float = 0.0
    limit_403_until: float = 0.0  # while a 403 is taken for a limit
    crawl_delay: float = 0.0
    down: Down | None = None
    rests: dict[str, Rest] = {}
    answered: bool = False
    silent: bool = False  # it has never answered, and has let a request time out
    private: bool = False
    worked: Spec | None = None  # the last page that worked
    served_sent_at: float = 0.0  # when the latest request that got a healthy answer left


decode_state = msgspec.json.Decoder(DomainState).decode
decode_origin = msgspec.json.Decoder(OriginState).decode


class BanCheck(Struct, eq=False):
    """A page that a second identity was refused. Is the page forbidden, or the identity?"""

    task: Task
    identity: str
    sent: bool = False
    letter: Dead | None = None  # no identity is left for it, so only a limit could save it
    sent_before: int = 0  # the domain's count of requests, when it got that letter


class Probes(Struct, gc=False):
    """The requests that ask whether a domain's 403s are a limit."""

    unsent: int = 0
    unanswered: int = 0
    spent: int = 0
    heard_at: float = 0.0  # the 403s of requests that left earlier have been acted on


class Domain(Struct, eq=False):
    name: str
    limits: DomainSettings
    route: Route
    state: DomainState = field(default_factory=DomainState)
    origins: dict[str, Origin] = field(default_factory=dict)
    changed_origins: set[str] = field(default_factory=set)

    # Each group of fields is changed by one file. This one is changed by queues.py.
    head: list[Task] = field(default_factory=list)  # the next few requests from the job
    transient: list[Task] = field(default_factory=list)  # requests that live in memory only
    closing: bool = False  # it is being handed back, and sends no more
    wake_at: float = math.inf
    # limiter.py
    in_flight: int = 0
    awaiting_token: int = 0  # requests that are connected already
    sends: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    served_alongside: deque[int] = field(default_factory=lambda: deque(maxlen=32))
    # health.py
    awaiting_probe: list[Task] = field(default_factory=list)  # exhausted, unless the site is down
    good_pages: deque[Spec] = field(default_factory=lambda: deque(maxlen=3))
    # bans.py
    ban_checks: list[BanCheck] = field(default_factory=list)
    misses: dict[str, int] = field(default_factory=dict)  # failures in a row, by identity
    # forbidden.py
    probes: Probes = field(default_factory=Probes)
    # identities.py
    rotation: int = 0  # its place among the identities

    def restore(self, namespace: dict[str, str]) -> None:
        for key, value in namespace.items():
            if key == "state":
                self.state = decode_state(value)
            else:
                self.origins[key] = Origin(key, decode_origin(value))

    def forget_figures(self, before: float) -> None:
        """Each run of a job that repeats has figures of its own."""
        if self.state.figures.last_sent < before:
            self.state.figures = Figures()

    def changes(self, now: float) -> dict[str, str | None]:
        """What `restore` needs, as far as it may have changed."""
        figures, limit = self.state.figures, self.rate(now)
        figures.measured = round(self.measured_rate(now), 2)
        figures.limit = None if limit == math.inf else limit
        figures.configured = None if self.limits.rate == math.inf else self.limits.rate
        figures.concurrency = self.slots
        figures.identities = len(self.route.proxies)
        namespace: dict[str, str | None] = {"state": encode(self.state)}
        for name in self.changed_origins:
            namespace[name] = encode(self.origins[name].state) if name in self.origins else None
        self.changed_origins.clear()
        return namespace

    @property
    def has_work(self) -> bool:
        return bool(self.head or self.transient or self.awaiting_probe or self.ban_checks)

    @property
    def has_transient(self) -> bool:
        waiting = (*self.awaiting_probe, *(check.task for check in self.ban_checks))
        return bool(self.transient) or any(task.is_transient for task in waiting)

    @property
    def latency(self) -> float:
        return self.state.figures.latency

    @property
    def waits_until(self) -> float:
        """The end of its pause, or of its breaker's cool-down."""
        return max(self.state.paused_until, self.state.breaker.until)

    @property
    def awaits_robots(self) -> bool:
        return any(origin.busy for origin in self.origins.values())

    def is_serving(self, now: float) -> bool:
        """Whether it has answered well as lately as its rate allows, and nothing holds it back."""
        recently = now - 1 - self.latency - 2 / self.rate(now)
        return self.state.served_sent_at > recently and self.waits_until <= now

    def save_origin(self, name: str) -> None:
        self.changed_origins.add(name)

    def origin(self, name: str) -> Origin:
        origin = self.origins.get(name)
        if origin is None:
            if len(self.origins) >= _MAX_ORIGINS:
                self._forget_an_origin()
            origin = self.origins[name] = Origin(name, OriginState())
        return origin

    def _forget_an_origin(self) -> None:
        for name, origin in self.origins.items():
            if not origin.busy:
                del self.origins[name]
                self.changed_origins.add(name)
                return

    def rate(self, now: float) -> float:
        """The rate in force: the lowest that any rule asks for."""
        state, rate = self.state, self.limits.rate
        if state.crawl_delay:
            rate = min(rate, 1 / state.crawl_delay)
        if state.breaker.generation:
            rate = state.breaker.limit(now, rate)
        return min(rate, state.pace.rate) if state.pace.rate and self.limits.adaptive else rate

    @property
    def slots(self) -> int:
        """The concurrency in force."""
        cut, limits = self.state.pace.slots, self.limits
        return min(cut, limits.concurrency) if cut and limits.adaptive else limits.concurrency

    def measured_rate(self, now: float) -> float:
        """Requests a second, over the last few that were sent."""
        sends = self.sends
        recent = [at for at in sends if at > now - 2]
        if len(recent) < 3:
            recent = list(sends)[-3:]
        if len(recent) < 2:
            return 0.0
        # Requests that left together still took a round trip.
        span = max(recent[-1] - recent[0], now - recent[1], self.state.figures.latency, 0.001)
        return (len(recent) - 1) / span

    def resting(self, identity: str, now: float) -> bool:
        rest = self.state.rests.get(identity)
        return rest is not None and rest.until > now

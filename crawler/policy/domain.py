"""One domain: its stored state, its short head of the queue, and when it may next send."""

from __future__ import annotations

import math
from bisect import insort
from collections import deque

import msgspec
from msgspec import Struct, field

from crawler.config.models import DomainSettings
from crawler.config.settings import Route
from crawler.policy.breaker import Breaker
from crawler.policy.bucket import Bucket
from crawler.policy.origins import Down, Origin, OriginState
from crawler.policy.pace import Pace
from crawler.task import Spec, Task, encode

_MAX_ORIGINS = 1000


class Rest(Struct, gc=False):
    """An identity's time off one domain."""

    until: float
    strikes: int
    causes: tuple[str, ...]  # the pages that it was refused


class Figures(Struct, omit_defaults=True, gc=False):
    """For status and reports; no rule reads them but the length of a fleet's turns."""

    sent: int = 0
    served: int = 0
    retries: int = 0
    refusals: int = 0  # 429s and 503s
    paced: int = 0  # requests that had to wait for the configured rate
    latency: float = 0.0  # a moving average
    first_sent: float = 0.0
    last_sent: float = 0.0
    clean_seconds: float = 0.0  # spent between one served request and the next
    clean_served: int = 0
    measured: float = 0.0
    limit: float | None = None  # None for unlimited
    configured: float | None = None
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


class Inquiry(Struct):
    """A page that a second identity was refused. Is the page forbidden, or the identity?"""

    task: Task
    identity: str
    asked: bool = False


def queue_order(task: Task) -> tuple[int, int]:
    return -task.spec.priority, task.id


class Domain(Struct, eq=False):
    name: str
    limits: DomainSettings
    route: Route
    state: DomainState = field(default_factory=DomainState)
    origins: dict[str, Origin] = field(default_factory=dict)
    changed_origins: set[str] = field(default_factory=set)

    head: list[Task] = field(default_factory=list)
    transient: list[Task] = field(default_factory=list)
    doubts: list[Task] = field(default_factory=list)  # out of attempts, unless the site is down
    inquiries: list[Inquiry] = field(default_factory=list)
    good_pages: deque[Spec] = field(default_factory=lambda: deque(maxlen=3))
    sends: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    misses: dict[str, int] = field(default_factory=dict)  # failures in a row, by identity

    in_flight: int = 0
    at_wire: int = 0  # requests that are connected and waiting for their token
    closing: bool = False  # it is being handed back, and sends no more
    turn: int = 0  # in the rotation of identities
    wake_at: float = math.inf

    def restore(self, namespace: dict[str, str]) -> None:
        for key, value in namespace.items():
            if key == "state":
                self.state = decode_state(value)
            else:
                self.origins[key] = Origin(key, decode_origin(value))
        self.state.breaker.probing = False
        if self.state.worked:
            self.good_pages.append(self.state.worked)

    def changes(self, now: float) -> dict[str, str | None]:
        """What `restore` needs, as far as it may have changed."""
        figures, limit = self.state.figures, self.rate(now)
        figures.measured = round(self.measured_rate(now), 2)
        figures.limit = None if limit == math.inf else limit
        figures.configured = None if self.limits.rate == math.inf else self.limits.rate
        figures.identities = len(self.route.proxies)
        namespace: dict[str, str | None] = {"state": encode(self.state)}
        for name in self.changed_origins:
            namespace[name] = encode(self.origins[name].state) if name in self.origins else None
        self.changed_origins.clear()
        return namespace

    @property
    def has_work(self) -> bool:
        return bool(self.head or self.transient or self.doubts or self.inquiries)

    @property
    def has_transient(self) -> bool:
        waiting = (*self.doubts, *(inquiry.task for inquiry in self.inquiries))
        return bool(self.transient) or any(not task.id for task in waiting)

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

    def enqueue(self, task: Task) -> None:
        insort(self.head, task, key=queue_order)

    def take_all(self) -> list[Task]:
        """Everything that is waiting here."""
        for task in self.doubts:
            task.used -= 1  # the question stays open, so the last attempt is not charged
        tasks = [*self.doubts, *(i.task for i in self.inquiries), *self.transient, *self.head]
        self.head, self.transient, self.doubts, self.inquiries = [], [], [], []
        return tasks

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

    def burst(self, rate: float) -> int:
        return 1 if rate < self.limits.rate or self.state.crawl_delay else self.limits.burst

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

    def ready_at(self, now: float) -> float:
        """When the domain's own rules next let a request go."""
        state = self.state
        if now < state.paused_until:
            return state.paused_until
        if state.breaker.state != "closed" and (at := state.breaker.ready_at(now)) > now:
            return at
        if self.in_flight >= self.limits.concurrency or self.at_wire:
            state.figures.waiting = "rate" if self.at_wire else "concurrency"
            return math.inf
        at = state.handed.ready_at(now, self.rate(now))
        if at > now:
            state.figures.waiting = "rate"
        return at

    def resting(self, identity: str, now: float) -> bool:
        rest = self.state.rests.get(identity)
        return rest is not None and rest.until > now

"""A site's hosts that have no entry in the config get ten times the default limits together."""

from __future__ import annotations

import math
from heapq import heappop, heappush
from weakref import WeakValueDictionary

from msgspec import Struct, field

from crawler.config.models import DomainSettings
from crawler.model import urls
from crawler.model.sites import site_of
from crawler.scheduler.domain import Domain
from crawler.scheduler.pace.bucket import Bucket
from crawler.scheduler.permit import Permit
from crawler.scheduler.queues import Queues

_TIMES = 10


class Site(Struct, eq=False, weakref=True):
    # As in a domain, a token is taken for the permit, and again as the request is written.
    handed: Bucket = field(default_factory=Bucket)
    written: Bucket = field(default_factory=Bucket)
    permits: set[Permit] = field(default_factory=set)
    # A heap, with first the domain that has gone longest without a permit.
    line: list[tuple[float, str]] = field(default_factory=list)
    in_line: set[str] = field(default_factory=set)

    def ready_at(self, limits: DomainSettings, times: float, now: float) -> float:
        if len(self.permits) >= times * limits.concurrency:
            return math.inf
        return self.handed.ready_at(now, times * limits.rate)


class Ceilings:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._times: float = _TIMES
        self._by_name: WeakValueDictionary[str, Site] = WeakValueDictionary()
        self._by_domain: dict[str, Site] = {}
        self._with_line: dict[Site, None] = {}

    def share_among(self, processes: int) -> None:
        """Each of a job's processes has an even part, but always enough for one host."""
        self._times = max(1, _TIMES / processes)

    def add(self, domain: Domain) -> None:
        if not urls.is_address(domain.name):
            self._by_domain[domain.name] = self._by_name.setdefault(site_of(domain.name), Site())

    def remove(self, domain: Domain) -> None:
        self._by_domain.pop(domain.name, None)

    def ready_at(self, domain: Domain, now: float) -> float:
        """When the domain may give a permit. If that is not now, `pop_due` will bring it up."""
        if (site := self._site(domain)) is None:
            return now
        at, place = site.ready_at(domain.limits, self._times, now), domain.state.handed.at
        if at <= now and (not site.line or place <= site.line[0][0]):
            return now
        if domain.name not in site.in_line:
            site.in_line.add(domain.name)
            heappush(site.line, (place, domain.name))
            self._with_line[site] = None
        # A callback waits for a transient request, and the line may be waiting for that callback.
        return at if domain.transient else math.inf

    def pop_due(self, now: float) -> Domain | None:
        """The next domain in line at a site that has room. To wake them all would be quadratic."""
        for site in list(self._with_line):
            while (
                site.line
                and site.ready_at(self._queues.settings.config.defaults, self._times, now) <= now
            ):
                site.in_line.remove(name := heappop(site.line)[1])
                if domain := self._queues.domains.get(name):
                    return domain
            if not site.line:
                del self._with_line[site]
        return None

    def wake_at(self, now: float) -> float:
        limits = self._queues.settings.config.defaults
        return min(
            (site.ready_at(limits, self._times, now) for site in self._with_line), default=math.inf
        )

    def reserve(self, permit: Permit, now: float) -> None:
        if site := self._site(permit.domain):
            site.permits.add(permit)
            site.handed.take(
                now, self._times * permit.domain.limits.rate, permit.domain.limits.burst
            )

    def wait(self, permit: Permit, now: float) -> float:
        """How long a request that is about to be written must wait for the site's token."""
        if site := self._site(permit.domain):
            return site.written.ready_at(now, self._times * permit.domain.limits.rate) - now
        return 0.0

    def sent(self, permit: Permit, now: float) -> None:
        if site := self._site(permit.domain):
            site.written.take(
                now, self._times * permit.domain.limits.rate, permit.domain.limits.burst
            )

    def release(self, permit: Permit) -> None:
        if site := self._by_domain.get(permit.domain.name):
            site.permits.discard(permit)

    def _site(self, domain: Domain) -> Site | None:
        # Asked each time, because a reload can add an entry or take one away.
        has_entry = domain.name in self._queues.settings.entries
        return None if has_entry else self._by_domain.get(domain.name)

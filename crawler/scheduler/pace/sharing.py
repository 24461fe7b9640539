"""Shares each host's rate, slots and pause among all the processes that use one store.

Processes take turns at sending to a host. Each one publishes its own `Usage` of the host and reads
the others' in the same atomic step, so of two that claim a turn, the later always sees the
earlier. A process that is alone keeps its turn, and publishes next to nothing.
"""

from __future__ import annotations

import math
from enum import Enum, auto

from msgspec import Struct, field

from crawler.scheduler.domain import Domain
from crawler.scheduler.pace.bucket import Bucket
from crawler.scheduler.permit import Permit

LEASE = 10.0  # a process that is silent for so long holds no slot any more

_SURE_FOR = 2.0  # after its last exchange, a process may send for so long
_CLAIM_LASTS = 3.0  # and the others respect its turn for a little longer
_TURN = 0.2
_IDLE = 0.06  # a turn that goes unused for so long is passed on
_RECHECK = 0.005


class Usage(Struct, omit_defaults=True, gc=False):
    """What one process tells the others about a host."""

    interval: float = 0.0  # between requests, at its own rate
    burst: int = 1
    slots: int = 1
    in_flight: int = 0
    tokens: float = 0.0  # in the host's bucket, at the time `at`
    at: float = 0.0
    paused_until: float = 0.0
    claims_turn: bool = False
    waiting_since: float = 0.0  # for a turn; 0 if it wants none
    has_left: bool = False

    @property
    def matters_until(self) -> float:
        """For how long it binds the others even if its process is gone."""
        return max(self.paused_until, self.at + (self.burst - self.tokens) * self.interval)


class Turn(Enum):
    NONE = auto()
    CLAIMED = auto()  # until the next exchange shows whether anyone else was first
    HELD = auto()
    ENDING = auto()  # it gives no new permits, and those that it gave may still leave


class Share(Struct, eq=False):
    """One domain's part in its hosts. An entry of the config can cover many hosts."""

    domain: Domain
    hosts: dict[str, dict[str, Usage]]  # the other processes' usage, by host and by process
    turn: Turn = Turn.CLAIMED
    published: Usage | None = None
    has_changed: bool = False  # since then, in a way that the others must hear of
    waiting_since: float = 0.0
    turn_began: float = 0.0
    asked_at: float = 0.0
    has_sent: bool = False  # in this turn
    is_held_up: bool = False  # in this turn, by the shared rate or slots
    unsent: set[Permit] = field(default_factory=set)
    # What the other processes' usage comes to.
    bucket: Bucket | None = None  # None while no other process matters
    rate: float = math.inf
    burst: int = 1
    free_slots: int = 0
    others_wait: bool = False
    others_are_first: bool = False
    others_paused_until: float = 0.0


class Sharing:
    def __init__(self, process: str | None) -> None:
        """Without the name of a process, nothing is shared."""
        self.watched: dict[str, Share] = {}  # the domains that are not simply ours alone
        self.sure_until = -math.inf if process else math.inf
        self.is_urgent = False  # the next exchange should come at once
        self._process = process
        self._shares: dict[str, Share] = {}
        self._by_host: dict[str, Share] = {}
        self._left: dict[str, tuple[Usage, float]] = {}

    def add(self, domain: Domain) -> None:
        if self._process:
            share = Share(domain, {domain.name: {}})
            self._shares[domain.name] = self._by_host[domain.name] = share
            self.watch(domain)

    def remove(self, domain: Domain, now: float) -> None:
        if share := self._shares.pop(domain.name, None):
            self.watched.pop(domain.name, None)
            usage = _usage(share, now)
            usage.has_left, self.is_urgent = True, True
            for host in share.hosts:
                if self._by_host.get(host) is share:
                    del self._by_host[host]
                    self._left[host] = usage, _keep_until(share, usage, now)

    def watch(self, domain: Domain) -> None:
        """Have a domain's usage published, because others must hear of a change."""
        if share := self._shares.get(domain.name):
            self.watched[domain.name] = share
            self.is_urgent = share.has_changed = True

    def ready_at(self, domain: Domain, now: float) -> float:
        """When a watched domain, whose own rules would let a request go, may give a permit."""
        share = self.watched[domain.name]
        if share.turn is not Turn.HELD:
            if share.turn is Turn.NONE and not share.waiting_since:
                share.waiting_since, self.is_urgent = now, True
            return math.inf
        at = share.bucket.ready_at(now, share.rate) if share.bucket else now
        if share.bucket and domain.in_flight >= share.free_slots:
            at = math.inf
        share.asked_at, share.is_held_up = now, at > now
        return at

    def reserve(self, permit: Permit) -> None:
        self.watched[permit.domain.name].unsent.add(permit)

    def wait(self, permit: Permit, now: float) -> float | None:
        """Asked as a request is about to be written: 0 to go, a time to wait, None to stop."""
        if (share := self._shares.get(permit.domain.name)) is None:
            return 0.0
        if self._by_host.get(permit.host) is not share:
            share.hosts[permit.host], self._by_host[permit.host] = {}, share
            self._claim_again(share)
        if share.turn is Turn.NONE:
            return None
        if share.turn is Turn.CLAIMED or now > self.sure_until:
            return _RECHECK
        return share.bucket.ready_at(now, share.rate) - now if share.bucket else 0.0

    def sent(self, permit: Permit, now: float) -> None:
        share = self.watched[permit.domain.name]
        share.has_sent = True
        share.unsent.discard(permit)
        if share.bucket:
            share.bucket.take(now, share.rate, share.burst)

    def release(self, permit: Permit) -> None:
        self.watched[permit.domain.name].unsent.discard(permit)

    def is_contested(self, now: float) -> bool:
        """Whether some host is in use by several processes, so that exchanges must be frequent."""
        return any(
            share.bucket
            and (share.waiting_since or share.domain.in_flight or share.asked_at > now - 1)
            for share in self.watched.values()
        )

    def publish(self, now: float) -> dict[str, tuple[Usage, float]]:
        """Each host's usage that has changed, and how long it is to be kept if we are gone."""
        changes, self._left, self.is_urgent = self._left, {}, False
        if now > self.sure_until:  # we stalled, and another process may have taken our turns
            for share in self._shares.values():
                self._claim_again(share)
        for share in self.watched.values():
            _advance_turn(share, now)
            share.has_changed = False
            if (usage := _usage(share, now)) != share.published:
                share.published = usage
                changes |= dict.fromkeys(share.hosts, (usage, _keep_until(share, usage, now)))
        return changes

    def hear(
        self, hosts: dict[str, dict[str, Usage]], silences: dict[str, float], asked_at: float
    ) -> list[Share]:
        """Take the answer to what was published at `asked_at`. Gives the shares to look at again.

        `silences` says for how long each of the other processes has not been heard from.
        """
        self.sure_until = asked_at + _SURE_FOR
        for host, usages in hosts.items():
            if share := self._by_host.get(host):
                share.hosts[host], self.watched[share.domain.name] = usages, share
        shares, self.is_urgent = list(self.watched.values()), bool(self._left)
        for share in shares:
            self._sum_up(share, silences, asked_at)
            if share.turn is Turn.CLAIMED and share.published:
                share.turn = Turn.NONE if share.others_are_first else Turn.HELD
                if share.turn is Turn.HELD:
                    share.turn_began = share.asked_at = asked_at
                    share.waiting_since, share.has_sent, share.is_held_up = 0.0, False, False
            is_next = share.turn is Turn.NONE and share.waiting_since and not share.others_are_first
            if is_next or share.has_changed:
                self.is_urgent = True
            elif share.turn is Turn.HELD and not share.bucket:
                del self.watched[share.domain.name]
                share.unsent.clear()
        return shares

    def _claim_again(self, share: Share) -> None:
        share.published = None
        if share.turn is not Turn.NONE:
            share.turn = Turn.CLAIMED
        self.watch(share.domain)

    def _sum_up(self, share: Share, silences: dict[str, float], now: float) -> None:
        others: list[Usage] = []
        in_flight: dict[str, int] = {}
        share.others_wait = share.others_are_first = False
        our_place = share.waiting_since or math.inf, self._process or ""
        for usages in share.hosts.values():
            for process, usage in usages.items():
                silence = math.inf if usage.has_left else silences.get(process, math.inf)
                if silence < LEASE:
                    in_flight[process] = max(usage.in_flight, in_flight.get(process, 0))
                if silence < LEASE or usage.matters_until > now:
                    others.append(usage)
                if silence < _CLAIM_LASTS and (usage.claims_turn or usage.waiting_since):
                    share.others_wait = True
                    is_first = usage.claims_turn or (usage.waiting_since, process) < our_place
                    share.others_are_first |= is_first
        if not others:
            share.bucket = None
            return
        # Together, the processes keep the highest of their limits.
        everyone = [_usage(share, now), *others]
        interval, latest = min(u.interval for u in everyone), max(everyone, key=lambda u: u.at)
        share.bucket, share.rate = (
            Bucket(latest.tokens, latest.at),
            1 / interval if interval else math.inf,
        )
        share.burst = max(usage.burst for usage in everyone)
        share.free_slots = max(usage.slots for usage in everyone) - sum(in_flight.values())
        share.others_paused_until = max(
            share.others_paused_until, *(u.paused_until for u in others)
        )


def _advance_turn(share: Share, now: float) -> None:
    domain = share.domain
    if share.turn is Turn.NONE and share.waiting_since and not share.others_are_first:
        share.turn = Turn.CLAIMED
    elif share.turn is Turn.HELD and share.others_wait and share.bucket:
        ready_at = max(domain.waits_until, domain.state.handed.ready_at(now, domain.rate(now)))
        others_could_send = ready_at > share.bucket.ready_at(now, share.rate) + _IDLE / 2
        is_unused = not domain.has_work or others_could_send or now - share.asked_at > _IDLE
        # A turn lasts until it has sent something, or slow rates would starve all but one.
        is_over = now - share.turn_began > _TURN and (share.has_sent or not share.is_held_up)
        if is_unused or is_over:
            share.turn = Turn.ENDING
    if share.turn is Turn.ENDING and (not share.unsent or now - share.asked_at > LEASE):
        share.turn = Turn.NONE


def _usage(share: Share, now: float) -> Usage:
    domain, limits, rate = share.domain, share.domain.limits, share.domain.rate(now)
    bucket = domain.state.written
    if share.bucket and share.bucket.at >= bucket.at:
        bucket = share.bucket
    return Usage(
        1 / rate,
        limits.burst if rate == limits.rate else 1,
        limits.concurrency,
        domain.in_flight,
        bucket.tokens,
        bucket.at,
        _own_pause(share),
        share.turn is not Turn.NONE,
        share.waiting_since,
    )


def _own_pause(share: Share) -> float:
    """A pause that we only heard of is not passed on, or it would never be forgotten."""
    until = share.domain.state.paused_until
    return until if until > share.others_paused_until else 0.0


def _keep_until(share: Share, usage: Usage, now: float) -> float:
    # At least a lease, so that every process that is alive hears of it.
    return max(now + LEASE, min(usage.matters_until, now + share.domain.limits.max_pause))

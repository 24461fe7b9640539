"""Shares each host's rate, slots and pause among all the processes that use one store.

Processes line up for a host with numbered tickets, and only the first in line sends, at its own
pace. In an *exchange* a process writes its `Note` at the host, and then reads the others'.
Of two that draw a ticket at once, the later writer therefore sees the earlier, and draws again.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from crawler.model.encoding import encode
from crawler.scheduler.domain import Domain
from crawler.scheduler.permit import Permit

LEASE = 10.0  # a process that is silent for so long holds no slot any more

# Notes are renewed all at once, and less often when there are many, which bounds the CPU.
_RENEW, _RENEW_EACH, _RENEW_AT_LATEST = 0.25, 0.002, 2.0
_POLL, _POLL_EACH = 0.02, 0.0002  # the same, for hosts that other processes use too
_GRACE = 1.5  # a ticket lapses if its renewal is so late
_LINGER = 2.0  # a host that goes unused for so long is left
# While others wait, the first in line makes way when it has sent, or has been idle, for so long.
_SENDING, _IDLE = 0.2, 0.06
_RECHECK = 0.005
_MAX_HOSTS = 1000  # of one domain


class Note(Struct, array_like=True, gc=False):
    """What a process tells the others. Times count from the writing, so clocks need not agree."""

    ticket: int  # 0 if it is not in line
    lasts: float  # unless it is renewed; 0 if the process has left the host
    last_send: float
    pause: float
    in_flight: int
    interval: float  # between requests, at its own rate
    slots: int


_decode = msgspec.json.Decoder(Note).decode


class Share(Struct, eq=False):
    """One domain's place in line. An entry of the config stands in line at each of its hosts."""

    domain: Domain
    writer: str
    hosts: list[str]
    own_pause: float  # one that was only heard of is not passed on, or it would never end
    ticket: int = 0
    is_first: bool = False
    sure_until: float = 0.0  # the others respect the ticket until then
    offered_until: float = 0.0  # what that becomes once the last note is known to be written
    is_waiting: bool = False  # its last request was held back
    needed_at: float = 0.0
    sending_since: float = math.inf
    unsent: set[Permit] = field(default_factory=set)
    # What the others' notes come to.
    last_ticket: int = 0
    free_slots: float = math.inf
    heard_pause: float = 0.0
    has_company: bool = False

    def may_send(self, now: float) -> bool:
        has_slot = self.domain.in_flight < self.free_slots
        return self.is_first and now < self.sure_until and has_slot and not self._is_over(now)

    def write(self, now: float, until: float) -> Note:
        """Join or quit the line, and say so. The note is good `until` then; 0 leaves the host."""
        domain = self.domain
        if not until or self._makes_way(now):
            self.ticket, self.is_first = 0, False
        if until and self.is_waiting and not self.ticket:
            self.ticket, self.sure_until = self.last_ticket + 1, 0.0
        self.offered_until = until
        return Note(
            ticket=self.ticket,
            lasts=max(until - now, 0.0),
            last_send=domain.state.written.at - now,
            pause=max(self.own_pause - now, 0.0),
            # Or a lone job that was killed would wait for its own slots when it is resumed.
            in_flight=0 if self.is_first and not self.has_company else domain.in_flight,
            interval=1 / domain.rate(now),
            slots=domain.limits.concurrency,
        )

    def read(self, others: list[tuple[Note, float]], now: float) -> None:
        """Take the others' notes, each with its age, as they were just after ours was written."""
        tickets = [note.ticket for note, age in others if note.ticket and age < note.lasts]
        self.last_ticket = max(tickets, default=0)
        if now >= self.sure_until:  # the ticket is new or has lapsed, so it must be the last
            self.is_first = False
            if self.ticket <= self.last_ticket:
                self.ticket = 0
        self.sure_until = self.offered_until
        if self.ticket and not self.is_first and all(self.ticket <= other for other in tickets):
            self._take_over(others, now)

        self.has_company, self.free_slots = any(age < note.lasts for note, age in others), math.inf
        if taken := sum(note.in_flight for note, age in others if age < LEASE):
            # Together, the processes keep the highest of their limits.
            slots = max(self.domain.limits.concurrency, *(note.slots for note, _ in others))
            self.has_company, self.free_slots = True, slots - taken
        for note, age in others:
            if note.pause > age:
                self.heard_pause = max(self.heard_pause, now - age + note.pause)

    def _take_over(self, others: list[tuple[Note, float]], now: float) -> None:
        """Become the first in line, and go on from the others' last request."""
        self.is_first, self.needed_at, self.sending_since = True, now, math.inf
        state, own_interval = self.domain.state, 1 / self.domain.rate(now)
        # A process that fell silent in line may have sent until its ticket lapsed.
        sends = [
            now - age + (note.lasts if note.ticket and age >= note.lasts else note.last_send)
            for note, age in others
        ]
        if sends and max(sends) > state.written.at:
            due = max(sends) + min(own_interval, *(note.interval for note, _ in others))
            self.needed_at = max(now, due)
            for bucket in (state.handed, state.written):
                bucket.drain(due - own_interval)  # so that it has just one token by then

    def _is_over(self, now: float) -> bool:
        return bool(self.last_ticket) and now > self.sending_since + _SENDING

    def _makes_way(self, now: float) -> bool:
        if not (self.is_first and self.last_ticket):
            return False
        if any(now < permit.sent_at + LEASE for permit in self.unsent):
            return False  # or a slow connection would never be used
        return self._is_over(now) or (not self.is_waiting and now > self.needed_at + _IDLE)


class Sharing:
    """The shares of one process, and when each must be exchanged."""

    def __init__(self, process: str | None) -> None:
        """Without the name of a process, nothing is shared."""
        self._process = process
        self._shares: dict[str, Share] = {}
        # These dicts are ordered sets.
        self._in_use: dict[Share, None] = {}  # exchanged at `_renew_at`
        self._in_company: dict[Share, None] = {}  # at `_poll_at`
        self._urgent: dict[Share, None] = {}  # at once
        self._unanswered: dict[Share, None] = {}
        self._renew_at = self._poll_at = 0.0

    def add(self, domain: Domain) -> None:
        if self._process:
            writer, pause = f"{self._process} {domain.name}", domain.state.paused_until
            self._shares[domain.name] = Share(domain, writer, [domain.name], pause)

    def remove(self, domain: Domain) -> None:
        if (share := self._shares.pop(domain.name, None)) and share in self._in_use:
            self._hurry(share)

    def paused(self, domain: Domain) -> None:
        share = self._shares.get(domain.name)
        if share and domain.state.paused_until > max(share.own_pause, share.heard_pause):
            share.own_pause = domain.state.paused_until
            self._hurry(share)

    def allows(self, domain: Domain, now: float) -> bool:
        """Whether a domain whose own rules would let a request go may give a permit."""
        if (share := self._shares.get(domain.name)) is None:
            return True
        share.needed_at, share.is_waiting = now, not share.may_send(now)
        if not share.is_waiting:
            share.sending_since = min(share.sending_since, now)
            return True
        if share.has_company:
            domain.state.figures.waiting = "others"
        if not share.ticket:
            self._hurry(share)
        return False

    def reserve(self, permit: Permit) -> None:
        if share := self._shares.get(permit.domain.name):
            share.unsent.add(permit)

    def wait(self, permit: Permit, now: float) -> float | None:
        """Asked as a request is about to be written: 0 to go, a time to wait, None to stop."""
        if (share := self._shares.get(permit.domain.name)) is None:
            return 0.0
        if permit.host not in share.hosts:
            share.hosts.append(permit.host)
            del share.hosts[1:-_MAX_HOSTS]
            share.sure_until = share.offered_until = 0.0  # our ticket is new at that host
            self._hurry(share)
        if not share.is_first or permit.domain.in_flight > share.free_slots:
            return None
        return 0.0 if now < share.sure_until else _RECHECK

    def settle(self, permit: Permit) -> None:
        """The permit's request has left, or never will."""
        if share := self._shares.get(permit.domain.name):
            share.unsent.discard(permit)

    @property
    def is_urgent(self) -> bool:
        return bool(self._urgent)

    @property
    def exchange_at(self) -> float:
        if self._urgent or self._unanswered:
            return 0.0
        return min(self._renew_at, self._poll_at if self._in_company else math.inf)

    def write(self, now: float) -> list[tuple[str, str, str, float]]:
        """Begin an exchange. Gives each note's host, writer and text, and how long to keep it."""
        due = self._unanswered
        if now >= self._renew_at:
            self._renew_at = now + min(_RENEW + _RENEW_EACH * len(self._in_use), _RENEW_AT_LATEST)
            due |= self._in_use
        if now >= self._poll_at:
            self._poll_at = now + _POLL + _POLL_EACH * len(self._in_company)
            due |= self._in_company
        due |= self._urgent
        self._urgent = {}
        notes = []
        for share in due:
            domain, limits = share.domain, share.domain.limits
            is_needed = domain.in_flight or domain.wake_at <= now or now < share.needed_at + _LINGER
            stays = is_needed and self._shares.get(domain.name) is share and share in self._in_use
            if not stays:
                self._in_use.pop(share, None)
            note = share.write(now, self._renew_at + _GRACE if stays else 0.0)
            binds_for = max(note.pause, note.lasts + limits.burst * note.interval)
            text, keep = encode(note), max(LEASE, min(binds_for, limits.max_pause))
            notes += [(host, share.writer, text, keep) for host in share.hosts]
        return notes

    def read(
        self, found: Iterable[tuple[str, str, str, float]], now: float
    ) -> list[tuple[Domain, float]]:
        """End an exchange with the hosts' notes, each with its age in place of how long to keep it.

        Gives the domains to look at again, each with the end of the others' pause.
        """
        by_host = defaultdict(list)
        for host, writer, text, age in found:
            by_host[host].append((age, writer, text))
        shares, self._unanswered, news = self._unanswered, {}, []
        for share in shares:
            notes = [note for host in share.hosts for note in by_host[host]]
            newest = {writer: (text, age) for age, writer, text in sorted(notes, reverse=True)}
            newest.pop(share.writer, None)
            share.read([(_decode(text), age) for text, age in newest.values()], now)
            self._in_company.pop(share, None)
            if share.has_company and share in self._in_use:
                self._in_company[share] = None
            is_held = self._shares.get(share.domain.name) is share
            if is_held and (share.is_waiting or share.heard_pause > now):
                news.append((share.domain, share.heard_pause))
            if share.is_first:  # its domain asks again, unless it has nothing to send any more
                share.is_waiting = False
        return news

    def _hurry(self, share: Share) -> None:
        self._urgent[share] = self._in_use[share] = None

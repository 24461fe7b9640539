"""The pool of identities: which one goes next, and which ones rest."""

from __future__ import annotations

import math

from msgspec import Struct

from crawler.config.proxy_list import Proxy
from crawler.config.settings import Route
from crawler.policy.domain import Domain, Rest
from crawler.task import Task

# A busy crawl rotates through a window of the list, which slides on every so often. Going
# round the whole of a long list would open a new connection for every request.
_WINDOW = 16
_SLIDE_EVERY = 0.4
_MAX_DOUBLINGS = 6
_FORGIVEN_AFTER = 86400.0


class Identity(Struct, eq=False):
    name: str
    proxy: Proxy | None = None
    worked: bool = False
    faults: int = 0  # times in a row that the proxy itself failed
    dead_until: float = 0.0
    last_fault: str = ""


class Pool:
    def __init__(self) -> None:
        self.direct = Identity("direct", worked=True)
        self.known: dict[str, Identity] = {}
        self.sessions: dict[str, str] = {}  # the identity that each is pinned to
        self.changed: set[Identity] = set()
        self.changed_sessions: set[str] = set()
        self._members: dict[int, tuple[Route, list[Identity]]] = {}
        self._offset = 0
        self._slid_at = 0.0

    def members(self, route: Route) -> list[Identity]:
        if id(route) not in self._members:
            identities = [self._identity(proxy) for proxy in route.proxies]
            self._members[id(route)] = route, identities or [self.direct]
        return self._members[id(route)][1]

    def forget_routes(self) -> None:
        self._members.clear()

    def _identity(self, proxy: Proxy) -> Identity:
        identity = self.known.setdefault(proxy.name, Identity(proxy.name))
        if identity.proxy and identity.proxy != proxy:
            identity.faults, identity.dead_until = 0, 0.0  # its credentials were mended
        identity.proxy = proxy
        return identity

    def member(self, domain: Domain, name: str | None) -> Identity | None:
        return next((i for i in self.members(domain.route) if i.name == name), None)

    def pinned(self, domain: Domain, task: Task) -> Identity | None:
        session = task.spec.session
        return self.member(domain, self.sessions.get(session)) if session else None

    def pin(self, session: str, identity: Identity | None) -> None:
        if identity:
            self.sessions.setdefault(session, identity.name)
        else:
            self.sessions.pop(session, None)
        self.changed_sessions.add(session)

    def free_at(self, domain: Domain, identity: Identity) -> float:
        rest = domain.state.rests.get(identity.name)
        return max(identity.dead_until, rest.until if rest else 0.0)

    def any_free_at(self, domain: Domain) -> float:
        return min(self.free_at(domain, identity) for identity in self.members(domain.route))

    def choose(self, domain: Domain, task: Task, now: float) -> Identity | None:
        """The next identity that is free and has not been refused this page."""
        if task.via and task.via not in (task.missed_by, *task.refused_by):
            same = self.member(domain, task.via)
            if same and self.free_at(domain, same) <= now:
                return same
        members = self.members(domain.route)
        count = len(members)
        if count > _WINDOW and now - self._slid_at >= _SLIDE_EVERY:
            self._offset, self._slid_at = self._offset + 1, now
        first = self._offset + domain.turn % min(count, _WINDOW)
        second_best = None
        for step in range(count):
            identity = members[(first + step) % count]
            if self.free_at(domain, identity) > now or identity.name in task.refused_by:
                continue
            if identity.name == task.missed_by:
                second_best = identity
                continue
            domain.turn += step + 1
            return identity
        return second_best

    def has_other(self, domain: Domain, apart_from: tuple[str, ...], now: float) -> bool:
        """Whether some other identity is usable on the domain."""
        return any(
            not identity.faults
            and identity.name not in apart_from
            and not domain.resting(identity.name, now)
            for identity in self.members(domain.route)
        )

    def rest(
        self, domain: Domain, name: str, cause: str, cooldown: float, now: float
    ) -> float | None:
        """Rest an identity on a domain, unless it is the last. Says until when, if it is new."""
        rests = domain.state.rests
        last = rests.get(name)
        if last and last.until > now:
            last.causes += (cause,)  # it was already on its way, so this is no repeat
            return None
        if not self.has_other(domain, (name,), now):
            return None
        strikes = last.strikes if last and now - last.until < _FORGIVEN_AFTER else 0
        until: float = now + cooldown * 2 ** min(strikes, _MAX_DOUBLINGS)
        rests[name] = Rest(until, strikes + 1, (cause,))
        return until

    def lift(self, domain: Domain, task: Task, now: float) -> list[str]:
        """Undo the rests that a forbidden page caused. Names the identities that are back."""
        back = []
        for name, rest in domain.state.rests.items():
            if task.url in rest.causes:
                rest.causes = tuple(cause for cause in rest.causes if cause != task.url)
                if not rest.causes:
                    rest.until, rest.strikes = min(rest.until, now), rest.strikes - 1
                    back.append(name)
        return back

    def fault(self, identity: Identity, why: str, cooldown: float, now: float) -> None:
        identity.dead_until = now + min(cooldown, math.ldexp(1, min(identity.faults, 30)))
        identity.faults += 1
        identity.last_fault = why
        self.changed.add(identity)

    def works(self, identity: Identity) -> None:
        identity.worked, identity.faults, identity.dead_until = True, 0, 0.0
        self.changed.add(identity)

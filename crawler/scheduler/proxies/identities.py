"""The pool of identities: which one goes next, and which proxies are dead."""

from __future__ import annotations

import math
from random import Random

from msgspec import Struct

from crawler.config.proxy_list import Proxy
from crawler.config.settings import Route
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Dead, Decision, Kind, Listener, Outcome, Requeue

# A busy crawl rotates through a window of the list, which slides on every so often. Going
# round the whole of a long list would open a new connection for every request.
_WINDOW = 16
_SLIDE_EVERY = 0.4
_SESSION_RECHECK = 5.0  # a rest can be lifted early
IDENTITY_LOST = "identity"  # why a rendered page's request failed; no dead letter has this reason


class Identity(Struct, eq=False):
    name: str
    proxy: Proxy | None = None
    worked: bool = False
    faults: int = 0  # times in a row that the proxy itself failed
    dead_until: float = 0.0
    last_fault: str = ""


class Pool:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.fatal_error: str | None = None  # why no proxy will ever work, once that is certain
        self.direct = Identity("direct", worked=True)
        self._known: dict[str, Identity] = {}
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
        identity = self._known.setdefault(proxy.name, Identity(proxy.name))
        if identity.proxy and identity.proxy != proxy:
            identity.faults, identity.dead_until = 0, 0.0  # its credentials were mended
        identity.proxy = proxy
        return identity

    def member(self, domain: Domain, name: str | None) -> Identity | None:
        return next((i for i in self.members(domain.route) if i.name == name), None)

    def pinned(self, domain: Domain, task: Task) -> Identity | None:
        session = task.spec.session
        return self.member(domain, self.sessions.get(session)) if session else None

    def restore_sessions(self, pinned: dict[str, str]) -> None:
        self.sessions.update(pinned)

    def unpin(self, session: str | None) -> None:
        """Of a session for which nothing has gone through its proxy yet."""
        if session:
            self.sessions.pop(session, None)
            self.changed_sessions.add(session)

    def take_changes(self) -> tuple[list[Identity], dict[str, str | None]]:
        changes = list(self.changed), {s: self.sessions.get(s) for s in self.changed_sessions}
        self.changed, self.changed_sessions = set(), set()
        return changes

    def start_rotation(self, domain: Domain, chance: Random) -> None:
        domain.rotation = chance.randrange(1 << 16)

    def free_at(self, domain: Domain, identity: Identity) -> float:
        rest = domain.state.rests.get(identity.name)
        return max(identity.dead_until, rest.until if rest else 0.0)

    def ready_at(self, domain: Domain, now: float) -> float:
        members = self.members(domain.route)
        if any(self.free_at(domain, identity) <= now for identity in members):
            return now
        return min(self.free_at(domain, identity) for identity in members)

    def assign(self, domain: Domain, task: Task, now: float) -> Identity | Decision:
        """The identity for a request, or what becomes of it if there is none."""
        if task.proxy and (own := self._known.get(task.proxy)):
            is_free = self.free_at(domain, own) <= now
            return own if is_free else Dead(IDENTITY_LOST, f"{own.name} is resting or dead")
        if not domain.route.proxies:
            return self.direct
        if not (pinned := self.pinned(domain, task)):
            chosen = self.choose(domain, task, now)
            if chosen is None and task.failed_elsewhere(domain.name):
                # It was another host in its chain of redirects that refused them.
                chosen = self.choose(domain, Task(spec=task.spec), now)
            return chosen or no_identity_left(task)
        if (free_at := self.free_at(domain, pinned)) <= now:
            return pinned
        return await_session(domain, task, pinned.name, min(free_at, now + _SESSION_RECHECK), now)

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
        first = self._offset + domain.rotation % min(count, _WINDOW)
        second_best = None
        for step in range(count):
            identity = members[(first + step) % count]
            if self.free_at(domain, identity) > now or identity.name in task.refused_by:
                continue
            if identity.name == task.missed_by or (
                task.doubted and identity.name in dict(task.doubted)
            ):
                second_best = identity
                continue
            domain.rotation += step + 1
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

    def reserve(self, domain: Domain, task: Task, identity: Identity, now: float) -> bool:
        """Pin a new session to the proxy. True if the request retries a dead proxy."""
        if (session := task.spec.session) and session not in self.sessions:
            self.sessions[session] = identity.name
            self.changed_sessions.add(session)
        if identity.faults:
            identity.dead_until = now + domain.limits.timeout  # one request at a time
        return bool(identity.faults)

    def release(
        self,
        domain: Domain,
        task: Task,
        identity: Identity,
        was_dead: bool,
        outcome: Outcome,
        now: float,
    ) -> None:
        if outcome.kind is Kind.PROXY_FAULT:
            if not identity.worked:
                self.unpin(task.spec.session)
            if was_dead or not identity.faults:  # otherwise it left before the proxy was found dead
                self._failed(domain, identity, outcome.words, now)
        elif outcome.status is not None and (identity.faults or not identity.worked):
            if identity.faults:
                self._listener.announce("proxy", identity.name, "works again")
            identity.worked, identity.faults, identity.dead_until = True, 0, 0.0
            self.changed.add(identity)
        elif was_dead and identity.faults:
            identity.dead_until = 0.0  # that proved nothing, so the next request tries again

    def _failed(self, domain: Domain, identity: Identity, why: str, now: float) -> None:
        wait = min(domain.route.cooldown, math.ldexp(1, min(identity.faults, 30)))
        identity.dead_until, identity.last_fault = now + wait, why
        identity.faults += 1
        self.changed.add(identity)
        if identity.faults == 1:
            text = f"resting for all domains: {why}"
            self._listener.announce("proxy", identity.name, text, identity.dead_until)
        members = self.members(domain.route)
        if not all(member.faults for member in members):
            return
        if any(member.worked for member in members):
            until = min(member.dead_until for member in members)
            text = f"every proxy is dead, so the crawl waits; the last error: {why}"
            self._listener.announce("proxy", domain.name, text, until)
        elif all(member.faults > 1 for member in members):
            causes = "; ".join(f"{member.name}: {member.last_fault}" for member in members[:5])
            self.fatal_error = f"no proxy works ({causes}). Try them with `crawl proxies check URL`"


def await_session(domain: Domain, task: Task, identity: str, until: float, now: float) -> Decision:
    """Have a request wait for its session's identity, for at most `give_up_after` in all."""
    task.waiting_since = task.waiting_since or now
    deadline = task.waiting_since + domain.limits.give_up_after
    if now < deadline:
        return Requeue(min(until, deadline))
    why = f'Session "{task.spec.session}" waited for {identity}, which stayed blocked or dead'
    return Dead("forbidden", why)


def no_identity_left(task: Task) -> Dead:
    refused = ", ".join(dict.fromkeys(task.refused_by))
    return Dead("forbidden", f"The site refused it to {refused}, and no other identity is usable")

"""The one loop that talks to the job: commit, lease, claim."""

from __future__ import annotations

from collections.abc import Callable

from crawler.engine.dispatcher import Dispatcher
from crawler.engine.journal import COMMIT_EVERY
from crawler.engine.leases import MAX_HELD, Leases
from crawler.engine.parts import Parts
from crawler.engine.state import SpiderState
from crawler.fetch.cookies import Jar
from crawler.policy.crashes import after_crash
from crawler.store.history import ProxyState
from crawler.store.protocol import Claim, Work
from crawler.task import Task, decode_task, encode

_POLL = 0.5  # for replays, and for what other processes do
_POLL_IN_FLEET = 0.25
_POLL_IN_LINE = 0.02
_NEW_DOMAINS = 128  # in one round, while slots are free
_MAX_BACKLOG = 512


class Frontier:
    def __init__(
        self,
        parts: Parts,
        dispatcher: Dispatcher,
        leases: Leases,
        jar: Jar,
        state: SpiderState,
        on_round: Callable[[Work], None],
    ) -> None:
        self._parts = parts
        self._dispatcher = dispatcher
        self._leases = leases
        self._jar = jar
        self._state = state
        self._on_round = on_round
        self._work = Work()
        self._stopping = False

    async def run(self) -> None:
        journal = self._parts.journal
        await self._read_sessions()
        while not self._stopping:
            journal.alarm.cancel()
            journal.due.clear()
            journal.alarm.ring_in(await self._round())
            await journal.due.wait()

    def stop(self) -> None:
        """End after this round. Cancelling could leave a commit half known."""
        self._stopping = True
        self._parts.journal.due.set()

    async def hand_back(self) -> None:
        """The last commit: everything that was claimed and not finished returns to the queue."""
        self._leases.release_all(self._parts.store.now())
        self._dispatcher.carry_out_decisions()
        await self._commit()

    async def _round(self) -> float:
        """Says how long the next round can wait."""
        parts, store, dispatcher = self._parts, self._parts.store, self._dispatcher
        self._leases.review(store.now(), len(dispatcher.busy) >= dispatcher.capacity)
        dispatcher.carry_out_decisions()
        await self._commit()
        self._leases.run_callbacks()

        work = self._work = await store.lease(self._room(), list(parts.scheduler.wanted))
        if work.leases and store.shared:
            await self._read_sessions()
            self._jar.forget(work.leases)
        self._leases.take(work, store.now())
        claimed = dispatcher.open and dispatcher.backlog < _MAX_BACKLOG and await self._claim()
        parts.wake()
        self._on_round(work)

        if work.in_line:
            return _POLL_IN_LINE
        if claimed or work.leases or parts.journal.batch:
            return COMMIT_EVERY
        poll = _POLL_IN_FLEET if store.shared else _POLL
        return poll if work.next_due is None else min(poll, max(work.next_due - store.now(), 0.005))

    async def _commit(self) -> None:
        journal, scheduler, now = (
            self._parts.journal,
            self._parts.scheduler,
            self._parts.store.now(),
        )
        domains, identities, sessions = scheduler.take_changes()
        for domain in domains:
            self._leases.save(domain, now)
        for identity in identities:
            state = ProxyState(identity.dead_until, identity.last_fault if identity.faults else "")
            journal.save("proxies", identity.name, encode(state))
        for session, pinned in sessions.items():
            journal.save("sessions", session, pinned)
        self._state.save(self._parts)
        await journal.commit()

    def _room(self) -> int:
        dispatcher, scheduler, held = self._dispatcher, self._parts.scheduler, len(self._leases)
        in_callbacks = len(dispatcher.busy) - scheduler.in_flight
        if not dispatcher.open or (self._work.scarce and in_callbacks > dispatcher.capacity // 8):
            return 0
        # More domains than the slots need would only push each other's connections out.
        hungry = scheduler.has_free_slots and len(dispatcher.busy) < dispatcher.capacity
        wanted = _NEW_DOMAINS if hungry else max(1, dispatcher.capacity - held)
        return max(0, min(wanted, MAX_HELD - held))

    async def _claim(self) -> bool:
        parts, claim_sizes = self._parts, self._leases.claim_sizes()
        claims = await parts.store.claim(claim_sizes) if claim_sizes else {}
        for name, found in claims.items():
            tasks = [_task(claim) for claim in found]
            domain = self._leases.claimed(name, claim_sizes[name], [t.spec.priority for t in tasks])
            judged = [(task, after_crash(task, parts.store.now())) for task in tasks]
            parts.scheduler.decisions += ((task, dead) for task, dead in judged if dead)
            tasks = [task for task, dead in judged if not dead]
            if parts.cache:
                is_cached = [self._dispatcher.is_cached(task) for task in tasks]
                self._dispatcher.cached += (
                    t for t, hit in zip(tasks, is_cached, strict=True) if hit
                )
                tasks = [t for t, hit in zip(tasks, is_cached, strict=True) if not hit]
            parts.scheduler.load(domain, tasks, parts.store.now())
        return any(claims.values())

    async def _read_sessions(self) -> None:
        if self._parts.scheduler.settings.proxies:
            (sessions,) = await self._parts.store.namespaces("sessions")
            self._parts.scheduler.restore_sessions(sessions)


def _task(claim: Claim) -> Task:
    task = decode_task(claim.data)
    task.id, task.crashes, task.maybe_sent = claim.id, claim.crashes, bool(claim.maybe_sent)
    return task

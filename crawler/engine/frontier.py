"""The one loop that talks to the job. Each round commits, leases domains and claims requests."""

from __future__ import annotations

from collections.abc import Callable

from crawler.engine.dispatcher import Dispatcher
from crawler.engine.journal.journal import COMMIT_EVERY, Journal
from crawler.engine.leases import Leases
from crawler.engine.page_limits import limit_claims
from crawler.engine.pins import Pins
from crawler.fetch.cookies.jar import Jar
from crawler.model.encoding import encode
from crawler.model.task import Task
from crawler.scheduler.scheduler import Scheduler
from crawler.store.history import ProxyState
from crawler.store.protocol import Store, Work

_POLL = 0.5  # for replays, and for what other processes do
_POLL_IN_FLEET = 0.25
_POLL_IN_LINE = 0.02
_POLL_FOR_EACH_PROCESS = 0.01  # while one lacks a domain, so that all poll 100 times a second
_NEW_DOMAINS = 128  # in one round, while slots are free
_MAX_BACKLOG = 512


class Frontier:
    def __init__(
        self,
        store: Store,
        scheduler: Scheduler,
        journal: Journal,
        leases: Leases,
        dispatcher: Dispatcher,
        jar: Jar,
        before_commit: Callable[[], None],
        after_round: Callable[[Work], None],
    ) -> None:
        self._store, self._scheduler, self._journal = store, scheduler, journal
        self._leases, self._dispatcher, self._jar = leases, dispatcher, jar
        self._before_commit, self._after_round = before_commit, after_round
        self._pins = Pins(store, scheduler, journal)
        self._stopping = False

    async def run(self) -> None:
        journal = self._journal
        await self._pins.catch_up()
        while not self._stopping:
            journal.wakeup.cancel()
            journal.due.clear()
            journal.wakeup.within(await self._round())
            await journal.due.wait()

    def stop(self) -> None:
        """End after this round. If it were cancelled, a commit's outcome could stay unknown."""
        self._stopping = True
        self._journal.due.set()

    async def hand_back(self) -> None:
        """The last commit: everything that was claimed and not finished returns to the queue."""
        self._leases.release_all(self._store.now())
        await self._commit()

    async def _round(self) -> float:
        """Says how long the next round can wait."""
        store, dispatcher, leases = self._store, self._dispatcher, self._leases
        leases.review(store.now(), len(dispatcher.busy))
        await self._commit()
        leases.run_callbacks()

        work = await store.lease(self._room(), list(self._scheduler.wanted))
        if work.leases and store.shared:
            await self._pins.catch_up()
            self._jar.forget(work.leases)
        leases.take(work, store.now())
        claimed = dispatcher.is_open and dispatcher.backlog < _MAX_BACKLOG and await self._claim()
        self._after_round(work)

        poll = _POLL_IN_FLEET if store.shared else _POLL
        if work.in_line:
            poll = _POLL_IN_LINE
        elif work.scarce and not dispatcher.busy:
            poll = min(poll, _POLL_FOR_EACH_PROCESS * work.processes)
        if claimed or work.leases or self._journal.has_changes:
            return min(poll, COMMIT_EVERY)
        return poll if work.next_due is None else min(poll, max(work.next_due - store.now(), 0.005))

    async def _commit(self) -> None:
        journal, now = self._journal, self._store.now()
        self._dispatcher.carry_out_decisions()
        domains, identities, sessions = self._scheduler.take_changes()
        for domain in domains:
            journal.save_domain(domain, now)
        for identity in identities:
            state = ProxyState(identity.dead_until, identity.last_fault if identity.faults else "")
            journal.save("proxies", identity.name, encode(state))
        self._pins.save(sessions)
        self._before_commit()
        await journal.commit()

    def _room(self) -> int:
        """How many more domains to lease."""
        dispatcher, scheduler, held = self._dispatcher, self._scheduler, len(self._leases)
        in_callbacks = len(dispatcher.busy) - scheduler.in_flight
        if not (dispatcher.is_open and self._leases.wants_turn(in_callbacks)):
            return 0
        # More domains than the slots need would only push each other's connections out.
        has_slots = scheduler.has_free_slots and len(dispatcher.busy) < dispatcher.capacity
        enough = min(dispatcher.capacity, _NEW_DOMAINS)
        wanted = _NEW_DOMAINS if has_slots else max(1, enough - held)
        return max(0, min(wanted, self._leases.most - held))

    async def _claim(self) -> bool:
        sizes = self._leases.claim_sizes(len(self._dispatcher.busy) + self._dispatcher.backlog)
        full: set[str] = set()
        if self._scheduler.settings.limits_pages:
            sizes, full = await limit_claims(self._store, self._scheduler.settings, sizes)
        claims = await self._store.claim(sizes) if sizes else {}
        for name, found in claims.items():
            tasks = [Task.claimed(name, *claim) for claim in found]
            domain = self._leases.claimed(name, sizes[name], tasks)
            self._dispatcher.load(domain, tasks, is_full=name in full)
        return any(claims.values())

"""What an attempt passes on its way to a site, and what hears how it went."""

from __future__ import annotations

import logging
from collections.abc import Awaitable
from typing import Protocol, cast

from crawler.config.settings import Settings
from crawler.engine.journal.journal import Journal
from crawler.engine.wakeup import Wakeup
from crawler.model.masking import mask_text
from crawler.model.task import Task
from crawler.scheduler.outcomes import Decision, Outcome, Requeue
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.store.protocol import Store

_SLOW_RATE = 1.0  # requests a second

log = logging.getLogger("crawler")


class Gate(Protocol):
    """In the order of the calls. A decision of None means that the gate keeps the request."""

    def robots_allow(self, permit: Permit, url: str) -> bool:
        """For a URL that `on_request` has changed."""

    def commit_first(self, task: Task, permit: Permit | None) -> Awaitable[None] | None:
        """What to wait for before it leaves, if a crash just after that would matter."""

    def acquire(self, permit: Permit) -> float | None:
        """Asked as the request is about to be written: 0 to go, a time to wait, None to stop."""

    def release(self, permit: Permit, outcome: Outcome) -> None: ...

    def decide(self, permit: Permit, outcome: Outcome) -> Decision | None: ...

    def place(self, task: Task, decision: Decision) -> Decision | None:
        """`decide` for a request that was released without being sent."""

    def reject(self, task: Task, outcome: Outcome, identity: str, pauses: bool) -> Decision | None:
        """`decide` for a request for which the spider raised `Retry`."""

    def next_try(self, requeue: Requeue) -> Requeue:
        """When a request that goes back to the job is due."""


class StandIn(Gate, Protocol):
    """The gate of an extension that takes the place of the sites. It gives its own permits."""

    def permit(self, task: Task, settings: Settings) -> Permit: ...


class SchedulerGate:
    """The gate to real sites."""

    def __init__(
        self, store: Store, scheduler: Scheduler, journal: Journal, dispatch: Wakeup
    ) -> None:
        self._store, self._now, self._scheduler = store, store.now, scheduler
        self._journal, self._dispatch = journal, dispatch

    def robots_allow(self, permit: Permit, url: str) -> bool:
        return self._scheduler.robots_allow(permit, url)

    def commit_first(self, task: Task, permit: Permit | None) -> Awaitable[None] | None:
        if task.action:
            return cast(Awaitable[None], task.action())
        if (task.crashes or not task.repeatable) and not task.is_transient:
            self._journal.mark_maybe_sent(task)
            return self._journal.committed(durable=not task.repeatable)
        if permit and (permit.probe or permit.domain.rate(permit.sent_at) < _SLOW_RATE):
            return self._journal.committed()  # or a restart loop would beat the pace
        return None

    def acquire(self, permit: Permit) -> float | None:
        if not self._store.may_send() or permit.task.is_abandoned:
            return None
        had_to_wait = permit.waiting
        if not (wait := self._scheduler.acquire(permit, self._now())) and had_to_wait:
            self._dispatch.soon()
        return wait

    def release(self, permit: Permit, outcome: Outcome) -> None:
        task, now = permit.task, self._now()
        self._journal.count_attempt(permit, outcome, now)
        self._scheduler.release(permit, outcome, now)
        self._dispatch.soon()
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", task.method, mask_text(task.url), mask_text(outcome.words))

    def decide(self, permit: Permit, outcome: Outcome) -> Decision | None:
        return self._scheduler.decide(permit, outcome, self._now())

    def place(self, task: Task, decision: Decision) -> Decision | None:
        return self._scheduler.place(task, decision, self._now())

    def reject(self, task: Task, outcome: Outcome, identity: str, pauses: bool) -> Decision | None:
        return self._scheduler.reject(task, outcome, identity, pauses, self._now())

    def next_try(self, requeue: Requeue) -> Requeue:
        return requeue

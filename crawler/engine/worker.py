"""One request, from its permit to its fate."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from crawler.engine.answers import as_response, classified
from crawler.engine.delivery import Delivery
from crawler.engine.fates import Fates
from crawler.engine.hooks import Hooks
from crawler.engine.parts import Parts
from crawler.engine.sending import Sender
from crawler.masking import mask_text
from crawler.policy.domain import Domain
from crawler.policy.gate import Permit
from crawler.policy.outcomes import AGAIN, DELIVER, Fate, Kind, Outcome
from crawler.task import Task

log = logging.getLogger("crawler")


class Worker:
    def __init__(
        self, parts: Parts, fates: Fates, end_of_turn: Callable[[Domain], Awaitable[None] | None]
    ) -> None:
        self.sender = Sender(parts)
        self._parts = parts
        self._fates = fates
        self._delivery = Delivery(parts, fates)
        self._end_of_turn = end_of_turn
        self._hooks = Hooks(parts, fates)

    async def close(self) -> None:
        self._delivery.close()
        await self.sender.close()

    async def work(self, permit: Permit) -> None:
        parts, task, scheduler = self._parts, permit.task, self._parts.scheduler
        hooks, changed = self._hooks, None
        if hooks.sees_requests and task.hooked and task.purpose != "robots":
            changed = await hooks.before_sending(permit)
            if changed is None and task.purpose == "page":
                return

        stored = parts.cache.get(task) if parts.cache and parts.plan.cache == "revalidate" else None
        conditions = stored.conditions() if stored else None
        answer, private = await self.sender.send(permit, changed, conditions)
        now, response, error = parts.store.now(), None, None
        if isinstance(answer, Outcome):
            outcome = answer
        else:
            if stored and answer.status == 304:
                answer = stored.answer
                parts.journal.count("cache:unchanged")
            outcome = classified(parts, task, answer, private, now)
            if task.purpose != "robots":
                response = as_response(parts, task, answer, private)
                if hooks.knows_blocks:
                    error = hooks.look_for_block(response, outcome)
            if parts.cache and task.hooked:
                parts.cache.put(task, answer, outcome, now)
        parts.journal.attempted(permit, outcome, now)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", task.method, mask_text(task.url), mask_text(outcome.words))

        parts.wake()
        if response and task.purpose == "page" and (error or hooks.sees_responses):
            scheduler.set_aside(permit, outcome, now)
            fate = await hooks.review(permit, response, outcome, error)
        else:
            fate = scheduler.settle(permit, outcome, now)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            (await self.sender.purse(permit)).clear()  # the next exit is a new identity

        if fate is DELIVER and response:
            if task.id and (turn := self._end_of_turn(permit.domain)):
                await turn
            fate = await self._delivery.deliver(task, response, permit.identity.name)
        if fate:
            await self._fates.carry_out(task, fate, response)

    async def replay(self, task: Task) -> None:
        """Answer a request from the cache, as far as that has its redirects."""
        parts, now = self._parts, self._parts.store.now()
        fate: Fate | None = AGAIN
        response = None
        while fate is AGAIN and parts.cache and (stored := parts.cache.get(task)):
            parts.journal.count("cache:hits")
            parts.journal.count("cache:age", int(now - stored.at))
            outcome = classified(parts, task, stored.answer, stored.private, now)
            response = as_response(parts, task, stored.answer, stored.private)
            fate = parts.scheduler.judge.replay(task, outcome, now)
        if fate is DELIVER and response:
            fate = await self._delivery.deliver(task, response, "cache")
        elif fate is AGAIN:
            fate = parts.scheduler.place(task, AGAIN, now)
        if fate:
            await self._fates.carry_out(task, fate, response)

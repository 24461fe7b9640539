"""One request, from its permit to its fate."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from crawler.engine.answers import as_response, classified
from crawler.engine.decisions import Decisions
from crawler.engine.delivery import Delivery
from crawler.engine.hooks import Hooks
from crawler.engine.parts import Parts
from crawler.fetch.cookies import Jar
from crawler.fetch.fetcher import Fetcher
from crawler.masking import mask_text
from crawler.policy.domain import Domain
from crawler.policy.outcomes import AGAIN, DELIVER, Decision, Kind, Outcome
from crawler.policy.permit import Permit
from crawler.spider import overrides
from crawler.task import ROBOTS, Task

log = logging.getLogger("crawler")


class Worker:
    def __init__(
        self,
        parts: Parts,
        decisions: Decisions,
        end_of_turn: Callable[[Domain], Awaitable[None] | None],
    ) -> None:
        self.jar = Jar(lambda names: parts.store.namespaces(*names), parts.journal.save)
        wants_body = parts.spider._wants_body if overrides(parts.spider, "_wants_body") else None
        concurrency = parts.scheduler.settings.config.concurrency
        self._fetcher = Fetcher(concurrency, self.jar, parts.store.now, wants_body)
        self._parts = parts
        self._decisions = decisions
        self._delivery = Delivery(parts, decisions)
        self._end_of_turn = end_of_turn
        self._hooks = Hooks(parts, decisions)

    async def close(self) -> None:
        self._delivery.close()
        await self._fetcher.close()

    async def work(self, permit: Permit) -> None:
        parts, task, scheduler = self._parts, permit.task, self._parts.scheduler
        hooks, changed = self._hooks, None
        if hooks.sees_requests and task.role.runs_on_request:
            changed = await hooks.before_sending(permit)
            if changed is None and task.role.for_spider:
                return

        stored = parts.cache.get(task) if parts.cache and parts.plan.cache == "revalidate" else None
        conditions = stored.conditions() if stored else None
        if task.id and (task.crashes or not task.repeatable):
            task.maybe_sent = True
            parts.journal.batch.maybe_sent.append(task.id)
            await parts.journal.committed(durable=not task.repeatable)
        elif permit.probe or permit.domain.rate(permit.sent_at) < 1:
            await parts.journal.committed()  # or a restart loop would beat the pace

        def acquire() -> float | None:
            if not parts.store.may_send() or task.is_abandoned:
                return None
            had_to_wait = permit.waiting
            if not (wait := scheduler.acquire(permit, parts.store.now())) and had_to_wait:
                parts.wake()
            return wait

        answer = await self._fetcher.fetch(permit, scheduler.settings, changed, conditions, acquire)
        now, response, error = parts.store.now(), None, None
        if isinstance(answer, Outcome):
            outcome = answer
        else:
            private = answer.private
            if stored and answer.status == 304:
                answer = stored.answer
                parts.journal.count("cache:unchanged")
            outcome = classified(parts, task, answer, private, now)
            if task.role is not ROBOTS:
                response = as_response(parts, task, answer, private)
                if hooks.knows_blocks:
                    error = hooks.look_for_block(response, outcome)
            if parts.cache:
                parts.cache.put(task, answer, outcome, now)
        parts.journal.attempted(permit, outcome, now)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", task.method, mask_text(task.url), mask_text(outcome.words))

        parts.wake()
        scheduler.release(permit, outcome, now)
        if response and task.role.for_spider and (error or hooks.sees_responses):
            decision = await hooks.review(permit, response, outcome, error)
        else:
            decision = scheduler.decide(permit, outcome, now)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            await self._fetcher.forget_cookies(permit)  # the next exit is a new identity

        if decision is DELIVER and response:
            if task.id and (turn := self._end_of_turn(permit.domain)):
                await turn
            decision = await self._delivery.deliver(task, response, permit.identity.name)
        if decision:
            await self._decisions.carry_out(task, decision, response)

    async def replay(self, task: Task) -> None:
        """Answer a request from the cache, as far as that has its redirects."""
        parts, now = self._parts, self._parts.store.now()
        decision: Decision | None = AGAIN
        response = None
        while decision is AGAIN and parts.cache and (stored := parts.cache.get(task)):
            parts.journal.count("cache:hits")
            parts.journal.count("cache:age", int(now - stored.at))
            outcome = classified(parts, task, stored.answer, stored.private, now)
            response = as_response(parts, task, stored.answer, stored.private)
            decision = parts.scheduler.decide_cached(task, outcome, now)
        if decision is DELIVER and response:
            decision = await self._delivery.deliver(task, response, "cache")
        elif decision is AGAIN:
            decision = parts.scheduler.place(task, AGAIN, now)
        if decision:
            await self._decisions.carry_out(task, decision, response)

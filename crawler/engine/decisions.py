"""Carries out what the rules decide: back to the queue, a skip, or a dead letter."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from typing import Any

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.engine.output import OutputBuffer
from crawler.engine.parts import CALLER, Caller, Parts, is_ours
from crawler.errors import Failure, Retry, one_line, user_traceback
from crawler.masking import mask_text
from crawler.policy.outcomes import Dead, Decision, Kind, Outcome, Requeue, Skip
from crawler.request import from_spec
from crawler.response import Response
from crawler.store.letters import MAX_PAGE_SIZE, Letter
from crawler.store.protocol import CallbackOutput, Row
from crawler.task import Attempt, Task, encode, storable

_URGENT = 10**12 + 1  # above any priority that a spider can give
_LOGGED_LETTERS = 10  # for each reason; the rest are logged with -v

log = logging.getLogger("crawler")


class Decisions:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._logged: Counter[str] = Counter()
        self._policies: dict[tuple[Settings, str], dict[str, Any]] = {}

    @staticmethod
    def calls_spider(task: Task, decision: Decision) -> bool:
        crashed = isinstance(decision, Dead) and decision.reason in ("callback_error", "poison")
        return bool(
            task.id and task.spec.errback and not crashed and not isinstance(decision, Requeue)
        )

    async def carry_out(
        self, task: Task, decision: Decision, response: Response | None = None
    ) -> None:
        if isinstance(decision, Dead | Skip) and self.calls_spider(task, decision):
            decision = await self._errback(task, decision, response)
        self.record(task, decision, response)

    def record(self, task: Task, decision: Decision, response: Response | None = None) -> None:
        """Carry out a fate without the errback."""
        journal = self._parts.journal
        if isinstance(decision, Requeue):
            priority = _URGENT if task.pause_until else task.spec.priority
            due = (
                decision.due
                if decision.due > self._parts.store.now() and not task.pause_until
                else 0
            )
            row = Row(
                self._parts.scheduler.domain_name(task), priority, due, encode(storable(task))
            )
            journal.batch.requeued.append((task.id, row))
            return
        assert isinstance(decision, Dead | Skip)
        if not task.id:
            if task.reply and not task.reply.done():
                task.reply.set_exception(self._failure(task, decision, response))
            return
        journal.batch.finished.append(task.id)
        if isinstance(decision, Skip):
            journal.count(f"skip:{decision.reason}")
            level = logging.INFO if task.start and self._is_news(decision.reason) else logging.DEBUG
            log.log(level, "skipped %s: %s", mask_text(task.url), mask_text(decision.explanation))
        else:
            journal.add(CallbackOutput(letters=[self.letter(task, decision, response)]))

    def give_back(self, task: Task) -> None:
        """Return a stopped worker's request. One that may have been acted on stays marked."""
        if task.id and (task.repeatable or not task.maybe_sent):
            self.record(task, Requeue())

    def of_error(
        self, error: BaseException, task: Task, response: Response | None, identity: str
    ) -> Decision | None:
        """The fate of a request for which the spider's code raised."""
        parts, now = self._parts, self._parts.store.now()
        status = response.status if response else None
        if not isinstance(error, Retry):
            task.attempts += (Attempt(now, status, f"callback: {one_line(error)}", identity),)
            why = f"The spider raised {one_line(error)}"
            return Dead("callback_error", why, user_traceback(error))
        if parts.cache:
            parts.cache.forget(task)
        words = f"rejected: {one_line(error).partition(': ')[2]}"
        outcome = Outcome(Kind.REJECTED, status, words, response is not None, error.after)
        return parts.scheduler.reject(task, outcome, identity, error.pause_domain, now)

    def letter(
        self, task: Task, decision: Dead, response: Response | None, item: str | None = None
    ) -> tuple[str, str]:
        domain, now = self._parts.scheduler.domain_name(task), self._parts.store.now()
        letter = Letter(
            replace(storable(task), pause_until=None),
            domain,
            decision.reason,
            decision.explanation.encode(errors="replace").decode(),
            now,
            self._policy(domain),
            decision.traceback,
            item=item,
        )
        if response and decision.reason == "callback_error":
            letter.page = response.text[:MAX_PAGE_SIZE]
        self._log(task, decision)
        return decision.reason, encode(letter)

    async def _errback(
        self, task: Task, decision: Dead | Skip, response: Response | None
    ) -> Decision:
        # Only an answer can plant a link, so without one the request's own trust holds.
        trusted = task.trusted and (response is None or response._private)
        caller = Caller(trusted, task.spec.session, task.referer, task.depth + 1)
        CALLER.set(caller)
        buffer = OutputBuffer(self._parts, caller)
        try:
            errback = getattr(self._parts.spider, task.spec.errback or "")
            await buffer.take_all(errback(self._failure(task, decision, response)))
        except (Exception, asyncio.CancelledError) as error:
            if is_ours(error):
                raise
            why = f"{decision.explanation}. Then its errback raised {one_line(error)}"
            return Dead("callback_error", why, user_traceback(error))
        for _, why, item in buffer.invalid:
            invalid = Dead("invalid_item", f"An item of its errback is not valid: {why}")
            buffer.output.letters.append(self.letter(task, invalid, None, item))
        buffer.keep()
        return decision

    def _failure(self, task: Task, decision: Dead | Skip, response: Response | None) -> Failure:
        request = from_spec(task.spec, self._parts.spider)
        status = response.status if response else None
        return Failure(decision.reason, mask_text(decision.explanation), request, status, response)

    def _policy(self, domain: str) -> dict[str, Any]:
        settings = self._parts.scheduler.settings
        key = settings, domain if domain in settings.entries else ""
        if key not in self._policies:
            self._policies[key] = settings.shown(key[1])
        return self._policies[key]

    def _is_news(self, reason: str) -> bool:
        self._logged[reason] += 1
        return self._logged[reason] <= _LOGGED_LETTERS

    def _log(self, task: Task, decision: Dead) -> None:
        level = logging.WARNING if self._is_news(decision.reason) else logging.DEBUG
        if log.isEnabledFor(level):
            url, why = mask_text(task.spec.url), mask_text(decision.explanation)
            trace = decision.traceback and mask_text(decision.traceback)
            details = {"event": "dead_letter", "subject": url, "traceback": trace}
            log.log(level, "dead letter (%s) %s: %s", decision.reason, url, why, extra=details)
        if self._logged[decision.reason] == _LOGGED_LETTERS:
            log.warning("further %s letters are not logged; see `crawl dlq list`", decision.reason)

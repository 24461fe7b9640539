"""Carries out what the rules decide: back to the queue, a skip, or a dead letter."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from typing import Any

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.engine.gathering import Gathering
from crawler.engine.parts import CALLER, Caller, Parts, is_ours
from crawler.errors import Failure, Retry, one_line, user_traceback
from crawler.masking import mask_text
from crawler.policy.outcomes import Dead, Fate, Kind, Outcome, Requeue, Skip
from crawler.request import from_spec
from crawler.response import Response
from crawler.store.letters import MAX_PAGE_SIZE, Letter
from crawler.store.protocol import Harvest, Row
from crawler.task import Attempt, Task, encode, storable

_URGENT = 10**12 + 1  # above any priority that a spider can give
_LOGGED_LETTERS = 10  # for each reason; the rest are logged with -v

log = logging.getLogger("crawler")


class Fates:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._logged: Counter[str] = Counter()
        self._policies: dict[tuple[Settings, str], dict[str, Any]] = {}

    @staticmethod
    def calls_spider(task: Task, fate: Fate) -> bool:
        crashed = isinstance(fate, Dead) and fate.reason in ("callback_error", "poison")
        return bool(task.id and task.spec.errback and not crashed and not isinstance(fate, Requeue))

    async def carry_out(self, task: Task, fate: Fate, response: Response | None = None) -> None:
        if isinstance(fate, Dead | Skip) and self.calls_spider(task, fate):
            fate = await self._errback(task, fate, response)
        self.record(task, fate, response)

    def record(self, task: Task, fate: Fate, response: Response | None = None) -> None:
        """Carry out a fate without the errback."""
        journal = self._parts.journal
        if isinstance(fate, Requeue):
            priority = _URGENT if task.pause_until else task.spec.priority
            due = fate.due if fate.due > self._parts.store.now() and not task.pause_until else 0
            row = Row(
                self._parts.scheduler.domain_name(task), priority, due, encode(storable(task))
            )
            journal.batch.requeued.append((task.id, row))
            return
        assert isinstance(fate, Dead | Skip)
        if not task.id:
            if task.reply and not task.reply.done():
                task.reply.set_exception(self._failure(task, fate, response))
            return
        journal.batch.finished.append(task.id)
        if isinstance(fate, Skip):
            journal.count(f"skip:{fate.reason}")
            level = logging.INFO if task.start and self._is_news(fate.reason) else logging.DEBUG
            log.log(level, "skipped %s: %s", mask_text(task.url), mask_text(fate.explanation))
        else:
            journal.add(Harvest(letters=[self.letter(task, fate, response)]))

    def give_back(self, task: Task) -> None:
        """Return a stopped worker's request. One that may have been acted on stays marked."""
        if task.id and (task.repeatable or not task.marked):
            self.record(task, Requeue())

    def of_error(
        self, error: BaseException, task: Task, response: Response | None, identity: str
    ) -> Fate | None:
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
        fate = parts.scheduler.judge.reject(task, outcome, identity, now)
        if error.pause_domain:
            until = fate.due if isinstance(fate, Requeue) else now + (error.after or 0)
            if domain := parts.scheduler.domains.get(parts.scheduler.domain_name(task)):
                parts.scheduler.pause(domain, until, now)
            elif task.id:
                task.pause_until = until
        return parts.scheduler.place(task, fate, now)

    def letter(
        self, task: Task, fate: Dead, response: Response | None, item: str | None = None
    ) -> tuple[str, str]:
        domain, now = self._parts.scheduler.domain_name(task), self._parts.store.now()
        letter = Letter(
            replace(storable(task), pause_until=None),
            domain,
            fate.reason,
            fate.explanation.encode(errors="replace").decode(),
            now,
            self._policy(domain),
            fate.traceback,
            item=item,
        )
        if response and fate.reason == "callback_error":
            letter.page = response.text[:MAX_PAGE_SIZE]
        self._log(task, fate)
        return fate.reason, encode(letter)

    async def _errback(self, task: Task, fate: Dead | Skip, response: Response | None) -> Fate:
        # Only an answer can plant a link, so without one the request's own trust holds.
        trusted = task.trusted and (response is None or response._private)
        caller = Caller(trusted, task.spec.session, task.referer, task.depth + 1)
        CALLER.set(caller)
        gathering = Gathering(self._parts, caller)
        try:
            errback = getattr(self._parts.spider, task.spec.errback or "")
            await gathering.take_all(errback(self._failure(task, fate, response)))
        except (Exception, asyncio.CancelledError) as error:
            if is_ours(error):
                raise
            why = f"{fate.explanation}. Then its errback raised {one_line(error)}"
            return Dead("callback_error", why, user_traceback(error))
        for _, why, item in gathering.invalid:
            invalid = Dead("invalid_item", f"An item of its errback is not valid: {why}")
            gathering.harvest.letters.append(self.letter(task, invalid, None, item))
        gathering.keep()
        return fate

    def _failure(self, task: Task, fate: Dead | Skip, response: Response | None) -> Failure:
        request = from_spec(task.spec, self._parts.spider)
        status = response.status if response else None
        return Failure(fate.reason, mask_text(fate.explanation), request, status, response)

    def _policy(self, domain: str) -> dict[str, Any]:
        settings = self._parts.scheduler.settings
        key = settings, domain if domain in settings.entries else ""
        if key not in self._policies:
            self._policies[key] = settings.shown(key[1])
        return self._policies[key]

    def _is_news(self, reason: str) -> bool:
        self._logged[reason] += 1
        return self._logged[reason] <= _LOGGED_LETTERS

    def _log(self, task: Task, fate: Dead) -> None:
        level = logging.WARNING if self._is_news(fate.reason) else logging.DEBUG
        if log.isEnabledFor(level):
            url, why = mask_text(task.spec.url), mask_text(fate.explanation)
            trace = fate.traceback and mask_text(fate.traceback)
            details = {"event": "dead_letter", "subject": url, "traceback": trace}
            log.log(level, "dead letter (%s) %s: %s", fate.reason, url, why, extra=details)
        if self._logged[fate.reason] == _LOGGED_LETTERS:
            log.warning("further %s letters are not logged; see `crawl dlq list`", fate.reason)

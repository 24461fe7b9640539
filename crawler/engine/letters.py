"""Makes dead letters, and logs the first few requests that end for each reason."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.encoding import encode
from crawler.model.masking import mask_text
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import Task
from crawler.scheduler.diversions import diverted_to
from crawler.scheduler.outcomes import Dead, Skip, describe
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.response import Response
from crawler.store.letters import MAX_PAGE_SIZE, Letter

_LOGGED = 10  # for each reason; the rest are logged with -v

log = logging.getLogger("crawler")


class Letters:
    def __init__(self, scheduler: Scheduler, now: Callable[[], float]) -> None:
        self._scheduler = scheduler
        self._now = now
        self._logged: Counter[str] = Counter()
        self._policies: dict[tuple[Settings, str], dict[str, Any]] = {}

    def make(
        self, task: Task, dead: Dead, raw: RawResponse | None = None, item: str | None = None
    ) -> tuple[str, str]:
        """The reason and the letter. Nothing that the spider could have changed goes into it."""
        if task.met_challenge and "challenge" not in dead.explanation:
            last = task.attempts[-1]
            why = f"{dead.explanation}. The last answer was {describe(last.status, last.error)}"
            dead = replace(dead, explanation=why)
        letter = self._letter(task, dead)
        letter.traceback, letter.item = dead.traceback, item
        if dead.reason == "diverted":
            letter.diverted_to = task.url.partition("?")[0]
        if raw and dead.reason == "callback_error":
            letter.page = _page_text(task.url, raw)[:MAX_PAGE_SIZE]
        self._log(task, dead)
        return dead.reason, encode(letter)

    def diversion(self, task: Task) -> tuple[str, str] | None:
        """Where a page was diverted to, and the letter that it becomes if enough others were."""
        # A replay for one invalid item is a request that has been counted already.
        strip = self._scheduler.settings.without_ignored
        if task.keep_items or not (url := diverted_to(task, strip)):
            return None
        why = f"Like several others, it was redirected to {url}, likely a login or consent page"
        attempt = FailedAttempt(self._now(), task.hops[-1].status, None, task.via or "direct")
        task = replace(task, attempts=(*task.attempts, attempt))
        letter = self._letter(task, Dead("diverted", why))
        letter.diverted_to = url
        return url, encode(letter)

    def log_skip(self, task: Task, skip: Skip) -> None:
        level = logging.INFO if task.start and self._is_among_first(skip.reason) else logging.DEBUG
        log.log(level, "skipped %s: %s", mask_text(task.url), mask_text(skip.explanation))

    def _letter(self, task: Task, dead: Dead) -> Letter:
        domain = self._scheduler.domain_name(task)
        stored = task.stored(pause_until=None)
        why = dead.explanation.encode(errors="replace").decode()
        letter = Letter(stored, domain, dead.reason, why, self._now(), self._policy(domain))
        if task.hops and (own := self._scheduler.domain_name(replace(task, hops=()))) != domain:
            letter.own_domain = own
        return letter

    def _policy(self, domain: str) -> dict[str, Any]:
        settings = self._scheduler.settings
        key = settings, domain if domain in settings.entries else ""
        if key not in self._policies:
            self._policies[key] = settings.shown(key[1])
        return self._policies[key]

    def _is_among_first(self, reason: str) -> bool:
        self._logged[reason] += 1
        return self._logged[reason] <= _LOGGED

    def _log(self, task: Task, dead: Dead) -> None:
        level = logging.WARNING if self._is_among_first(dead.reason) else logging.DEBUG
        if log.isEnabledFor(level):
            url, why = mask_text(task.spec.url), mask_text(dead.explanation)
            trace = dead.traceback and mask_text(dead.traceback)
            details = {"event": "dead_letter", "subject": url, "traceback": trace}
            log.log(level, "dead letter (%s) %s: %s", dead.reason, url, why, extra=details)
        if self._logged[dead.reason] == _LOGGED:
            log.warning("further %s letters are not logged; see `crawl dlq list`", dead.reason)


def _page_text(url: str, raw: RawResponse) -> str:
    try:
        return Response(url, headers=raw.headers, body=raw.body).text
    except BaseException:  # the decoder's own failure may be what the letter is about
        return raw.body.decode(errors="replace")

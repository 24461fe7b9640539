"""The gate of a replay. Nothing leaves, so nothing waits, and no rule hears of an answer."""

from __future__ import annotations

from collections.abc import Callable

from crawler.config.settings import Settings
from crawler.engine.extension import Services
from crawler.model import urls
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import AGAIN, PRIVATE, Dead, Decision, Kind, Outcome, Requeue
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.identities import Identity

IDENTITY = "offline"

_REASONS = {Kind.TRANSIENT: "exhausted", Kind.BLOCKED: "forbidden", Kind.TOO_LARGE: "too_large"}


class OpenGate:
    def __init__(self, services: Services, has_by_http: Callable[[Task], bool]) -> None:
        self._scheduler, self._now, self._has_by_http = (
            services.scheduler,
            services.now,
            has_by_http,
        )
        self._identity = Identity("direct")
        self._domain: Domain | None = None  # the last, as the next request is likely to be for it

    def permit(self, task: Task, settings: Settings) -> Permit:
        origin, host = urls.locate(task.url)
        name = settings.domain_of(host)
        if (domain := self._domain) is None or domain.name != name:
            domain = self._domain = Domain(name, settings.limits(name), settings.route(name))
        timeout, now = domain.limits.timeout, self._now()
        return Permit(task, domain, domain.origin(origin), host, self._identity, 0, timeout, now)

    def robots_allow(self, permit: Permit, url: str) -> bool:
        return True

    def commit_first(self, task: Task, permit: Permit | None) -> None:
        pass

    def acquire(self, permit: Permit) -> float:
        return 0.0

    def release(self, permit: Permit, outcome: Outcome) -> None:
        pass

    def decide(self, permit: Permit, outcome: Outcome) -> Decision:
        """What the live run came to, as no further attempt could have another answer."""
        task, now = permit.task, self._now()
        if outcome.kind in (Kind.OK, Kind.REDIRECT) or outcome.wanted:
            return self._scheduler.decide_cached(task, outcome, now)
        if outcome.kind is Kind.PRIVATE:
            return PRIVATE
        task.note_failure(now, outcome.status, outcome.error, IDENTITY)
        if outcome.cause != "not_archived":
            return Dead(_REASONS.get(outcome.kind, "terminal"), f"{outcome.words}, in the archive")
        # As `terminal`, a URL whose https was a guess is asked for by http.
        return Dead("terminal" if self._has_by_http(task) else "not_archived", outcome.words)

    def place(self, task: Task, decision: Decision) -> Decision:
        return decision

    def reject(self, task: Task, outcome: Outcome, identity: str, pauses: bool) -> Decision | None:
        return self._scheduler.reject(task, outcome, identity, False, self._now())

    def next_try(self, requeue: Requeue) -> Requeue:
        return AGAIN

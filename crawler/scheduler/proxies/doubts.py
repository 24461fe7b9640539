"""Over plain http, a proxy's own error looks like the site's. An unproven proxy is not believed."""

from __future__ import annotations

from crawler.model.task import PROBE, ROBOTS
from crawler.scheduler.outcomes import Kind, Outcome
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.identities import Pool

_MOST_DOUBTS = 20  # for one request
_NOT_FOUND = (404, 410)  # so usual that two proxies which agree on it are believed


class Doubts:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._proven: set[str] = set()  # the proxies that have brought a good answer

    def doubts(self, permit: Permit, outcome: Outcome, now: float) -> bool:
        """Whether another identity is to be asked, as if the site had not answered."""
        task, name, status = permit.task, permit.identity.name, outcome.status
        if status is None or task.own_proxy:
            return False
        if status < 400 and outcome.kind is not Kind.BLOCKED:
            self._proven.add(name)
        if name not in self._proven and self._may_be_its_own(permit, outcome, now):
            task.doubted += ((name, status),)
            if outcome.kind is Kind.BLOCKED:
                task.refused_by += (name,)
            task.rerouted |= outcome.kind is Kind.TRANSIENT  # a request has one such free move
            self._pool.unpin(task.spec.session)
            return True
        task.doubted = ()
        return False

    def _may_be_its_own(self, permit: Permit, outcome: Outcome, now: float) -> bool:
        task, domain, proxy = permit.task, permit.domain, permit.identity.proxy
        if not proxy or proxy.socks or not task.url.startswith("http:"):
            return False
        if task.proxy or task.role is PROBE or permit.probe or len(task.doubted) >= _MOST_DOUBTS:
            return False
        # A request to wait is obeyed whoever makes it, and most blocks have their own rule.
        if outcome.status == 429 or outcome.retry_after is not None:
            return False
        if outcome.kind is Kind.TRANSIENT and task.rerouted:
            return False
        is_blocked_page = outcome.kind is Kind.BLOCKED and task.role is not ROBOTS
        if is_blocked_page and (domain.good_pages or not task.refused_by):
            return False
        if outcome.status in _NOT_FOUND and any(outcome.status == old for _, old in task.doubted):
            return False
        asked = (permit.identity.name, *task.refused_by, *(name for name, _ in task.doubted))
        if outcome.kind is Kind.TRANSIENT or is_blocked_page:
            # It is tried again anyway, so only a proven one is worth a further request.
            members = self._pool.members(domain.route)
            asked += tuple(one.name for one in members if one.name not in self._proven)
        return self._pool.has_other(domain, asked, now)

"""Whether a site is up. It feeds the breaker, chooses probes, and gives a domain up."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec.structs import replace

from crawler.config.units import format_duration
from crawler.model.stored_request import FailedAttempt
from crawler.model.task import PROBE, Task
from crawler.scheduler.domain import DOWN_FOR, Domain, Down
from crawler.scheduler.health.breaker import RAMP
from crawler.scheduler.outcomes import AGAIN, Decision, Kind, Listener, Outcome
from crawler.scheduler.permit import Permit
from crawler.scheduler.queues import Queues
from crawler.scheduler.retry.attempts import exhausted, refund

_MAX_REFUNDS = 3  # or a page that brings its site down would be tried for ever


class Health:
    def __init__(self, queues: Queues, listener: Listener) -> None:
        self._queues = queues
        self._listener = listener

    def restore(self, domain: Domain) -> None:
        domain.state.breaker.cancel_probe()
        if domain.state.worked:
            domain.good_pages.append(domain.state.worked)

    def untried_pages(self, domain: Domain) -> Iterator[Task]:
        """The queued pages that may serve as the next probe."""
        failed = domain.state.breaker.failed_probes
        # Now and then an untried page again, in case the good pages have broken since.
        if not (domain.good_pages and (domain.awaiting_probe or (failed >= 2 and failed % 4 != 1))):
            # From the far end of the queue, because the failures came from the near one.
            yield from (t for t in reversed(domain.head) if t.safe and not (t.attempts or t.probed))

    def good_page(self, domain: Domain) -> Task:
        """A probe for a page that worked lately, a different one each time."""
        domain.good_pages.rotate()
        return Task(spec=domain.good_pages[0], trusted=domain.state.private, role=PROBE)

    def record(
        self, permit: Permit, outcome: Outcome, failed: bool, counts: bool, now: float
    ) -> None:
        domain, breaker = permit.domain, permit.domain.state.breaker
        if permit.generation != breaker.generation:
            return
        if permit.probe:
            self._probed(permit, outcome, failed, now)
        elif counts and (cause := breaker.record(now, not failed, domain.limits.breaker)):
            why = f"{cause}, the last: {outcome.words}"
            if breaker.state == "open":
                self._opened(domain, why, now)
            else:
                self._listener.announce("check", domain.name, f"{why}; probing once")

    def ignore(self, permit: Permit) -> None:
        """The attempt says nothing about the site."""
        breaker = permit.domain.state.breaker
        if permit.probe and permit.generation == breaker.generation:
            breaker.cancel_probe()

    def open(self, domain: Domain, why: str, now: float) -> None:
        breaker = domain.state.breaker
        if breaker.state != "open":
            breaker.open(now, domain.limits.breaker, domain.limits.give_up_after)
            self._opened(domain, why, now)

    def out_of_attempts(self, domain: Domain, task: Task, now: float) -> Decision | None:
        """Call a request exhausted, unless the site may be down. None if it awaits a probe."""
        state = domain.state
        served_since = task.failed_at is not None and state.served_sent_at > task.failed_at
        if served_since or not domain.good_pages or task.refunded >= _MAX_REFUNDS:
            return exhausted(task)
        if state.breaker.state in ("open", "half_open"):
            refund(task, outage=True)
            return AGAIN
        if state.breaker.state == "closed":
            state.breaker.check(now)
        domain.awaiting_probe.append(task)
        return None

    def served(self, permit: Permit, outcome: Outcome, now: float) -> None:
        domain, task, state = permit.domain, permit.task, permit.domain.state
        figures, gap = state.figures, permit.sent_at - state.served_sent_at
        figures.served += 1
        troubles_ended = max(
            state.paused_until, state.breaker.until, state.breaker.reclosed_at + RAMP
        )
        is_clean = state.served_sent_at > troubles_ended and gap < 5 + 2 / domain.rate(now)
        state.served_sent_at = max(state.served_sent_at, permit.sent_at)
        if is_clean:
            figures.clean_seconds += max(gap, 0.0)
            figures.clean_served += 1
        if outcome.kind is Kind.OK and task.role.for_spider and task.safe and not task.role.is_raw:
            page = task.spec
            if task.hops:
                page = replace(page, url=task.url, method=task.method, body=b"")
                page.headers = page.cookies = None
            domain.good_pages.append(page)
            state.worked, state.private = page, outcome.private

    def _probed(self, permit: Permit, outcome: Outcome, failed: bool, now: float) -> None:
        domain, breaker = permit.domain, permit.domain.state.breaker
        if not failed:
            was_open = breaker.state == "half_open"
            if breaker.probe_passed(now, domain.limits.breaker):
                if was_open:
                    text = "breaker closed: the site answers again, and the rate climbs back"
                    self._listener.announce("closed", domain.name, text)
                while domain.awaiting_probe:
                    task = domain.awaiting_probe.pop(0)
                    self._queues.resolve(task, exhausted(task), now)
            return
        breaker.probe_failed()
        down_for = now - breaker.down_since
        if breaker.state == "half_open" and down_for >= domain.limits.give_up_after:
            breaker.open(now, domain.limits.breaker, math.inf)
            why = f"The site stayed down for {format_duration(down_for)}; the last probe got: "
            attempt = FailedAttempt(now, outcome.status, outcome.error, permit.identity.name)
            down = Down(now, now + DOWN_FOR, why + outcome.words, attempts=(attempt,))
            self.give_up(domain, down)
        else:
            self.open(domain, f"a probe failed: {outcome.words}", now)

    def _opened(self, domain: Domain, why: str, now: float) -> None:
        breaker = domain.state.breaker
        text = f"breaker open for {format_duration(breaker.cooldown)}: {why}"
        self._listener.announce("open", domain.name, text, breaker.until)
        for task in self.take_waiting(domain, outage=True):
            self._queues.resolve(task, AGAIN, now)

    def give_up(self, domain: Domain, down: Down) -> None:
        domain.state.down = down
        text = f"giving up, and keeping its requests as dead letters. {down.why}"
        self._listener.announce("down", domain.name, text, down.until)

    def revive(self, domain: Domain, now: float) -> None:
        domain.state.down = None
        domain.state.breaker.restart_outage(now)

    def take_waiting(self, domain: Domain, outage: bool = False) -> list[Task]:
        """The requests that await a probe, each with its last attempt given back."""
        tasks, domain.awaiting_probe = domain.awaiting_probe, []
        for task in tasks:
            refund(task, outage)
        return tasks

"""What an answer says about its domain: breaker, pause and pace."""

from __future__ import annotations

from msgspec.structs import replace

from crawler.config.units import format_duration, format_rate
from crawler.policy.breaker import RAMP
from crawler.policy.domain import Domain
from crawler.policy.gate import Permit, Rules
from crawler.policy.origins import DOWN_FOR, Down
from crawler.policy.outcomes import AGAIN, Dead, Decision, Kind, Listener, Outcome, describe
from crawler.task import ROBOTS, Attempt, Task

_FAILURES = (Kind.TRANSIENT, Kind.NO_ROUTE, Kind.BLOCKED)
_BREATHER = 0.25  # after a rate cut, for the site's own bucket to refill
_MAX_SPARED = 3  # or a page that brings its site down would be tried for ever


class Health:
    def __init__(self, rules: Rules, listener: Listener) -> None:
        self._rules = rules
        self._listener = listener

    def hear(self, permit: Permit, outcome: Outcome, now: float) -> None:
        domain, task, state = permit.domain, permit.task, permit.domain.state
        breaker = state.breaker
        failed = outcome.kind in _FAILURES or outcome.retry_after is not None
        # A page that always fails says nothing new the second time; robots.txt has its own rule.
        telling = task.role.for_spider and not (failed and task.failed_at is not None)
        if outcome.retry_after is not None:
            why = f"{outcome.words} with Retry-After" if outcome.error is None else outcome.words
            self.pause(domain, now + outcome.retry_after, why, now)
            telling = False
        if outcome.status in (429, 503):
            state.figures.refusals += 1
            if telling and not permit.probe:
                self._cut(permit, outcome, now)
        elif not failed:
            self._served(permit, outcome, now)
        if permit.generation != breaker.generation:
            return
        if permit.probe:
            self._probed(permit, outcome, failed, now)
        elif telling and (cause := breaker.record(now, not failed, domain.limits.breaker)):
            why = f"{cause}, the last: {outcome.words}"
            if breaker.state == "open":
                self._opened(domain, why)
            else:
                self._listener.announce("check", domain.name, f"{why}; probing once")

    def abandon(self, permit: Permit) -> None:
        """The attempt says nothing about the site."""
        breaker = permit.domain.state.breaker
        if permit.probe and permit.generation == breaker.generation:
            breaker.probing = False

    def pause(self, domain: Domain, until: float, why: str, now: float) -> None:
        state = domain.state
        # Answers arrive out of order, so a shorter wait never cuts a longer one.
        if until <= max(now, state.paused_until):
            return
        is_news = state.paused_until <= now or until > state.paused_until + 1
        state.paused_until = until
        wait, most = format_duration(until - now), domain.limits.max_pause
        if until - now > most:
            why = f"The site asked for a wait of {wait}, more than max_pause ({why})"
            self._give_up(domain, Down(now, until, why))
        elif is_news:
            self._listener.announce("pause", domain.name, f"paused for {wait}: {why}", until)

    def open(self, domain: Domain, why: str, now: float) -> None:
        breaker = domain.state.breaker
        if breaker.state != "open":
            breaker.open(now, domain.limits.breaker, domain.limits.give_up_after)
            self._opened(domain, why)

    def out_of_attempts(self, domain: Domain, task: Task, now: float) -> Decision | None:
        """Call a request exhausted, unless the site may be down. None while that is asked."""
        state = domain.state
        served_since = task.failed_at is not None and state.served_sent_at > task.failed_at
        if served_since or not domain.good_pages or task.spared >= _MAX_SPARED:
            return exhausted(task)
        if state.breaker.state in ("open", "half_open"):
            return _spare(task)
        if state.breaker.state == "closed":
            state.breaker.check(now)
        domain.doubts.append(task)
        return None

    def _served(self, permit: Permit, outcome: Outcome, now: float) -> None:
        domain, task, state = permit.domain, permit.task, permit.domain.state
        if task.role is ROBOTS or outcome.status is None:
            return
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
        if outcome.kind is Kind.OK and task.role.for_spider and task.safe:
            page = task.spec
            if task.hops:
                page = replace(page, url=task.url, method=task.method, body=b"")
                page.headers = page.cookies = None
            domain.good_pages.append(page)
            state.worked, state.private = page, outcome.private
        if (
            state.pace.rate
            and not permit.probe
            and state.pace.succeeded(now, permit.sent_at, domain.limits.rate)
        ):
            text = f"rate is back to {format_rate(domain.limits.rate)}"
            self._listener.announce("restored", domain.name, text)

    def _cut(self, permit: Permit, outcome: Outcome, now: float) -> None:
        domain, state = permit.domain, permit.domain.state
        if not domain.limits.adaptive:
            return
        before, measured = state.pace.rate, domain.measured_rate(now)
        if state.pace.refused(now, permit.sent_at, domain.limits.rate, measured):
            state.handed.drain(now + _BREATHER)
            state.written.drain(now + _BREATHER)
            if state.pace.rate and state.pace.rate != before:
                text = (
                    f"rate cut to {format_rate(state.pace.rate)} after {outcome.words}, until "
                    "successes raise it"
                )
                self._listener.announce("cut", domain.name, text)

    def _probed(self, permit: Permit, outcome: Outcome, failed: bool, now: float) -> None:
        domain, breaker = permit.domain, permit.domain.state.breaker
        if not failed:
            was_open = breaker.state == "half_open"
            if breaker.probe_passed(now, domain.limits.breaker):
                if was_open:
                    text = "breaker closed: the site answers again, and the rate climbs back"
                    self._listener.announce("closed", domain.name, text)
                for task in _take_doubts(domain):
                    self._rules.decide(task, exhausted(task))
            return
        breaker.failed_probes += 1
        down_for = now - breaker.down_since
        if breaker.state == "half_open" and down_for >= domain.limits.give_up_after:
            breaker.open(now, domain.limits.breaker, float("inf"))
            why = f"The site stayed down for {format_duration(down_for)}; the last probe got: "
            attempt = Attempt(now, outcome.status, outcome.error, permit.identity.name)
            self._give_up(
                domain, Down(now, now + DOWN_FOR, why + outcome.words, attempts=(attempt,))
            )
        else:
            self.open(domain, f"a probe failed: {outcome.words}", now)

    def _opened(self, domain: Domain, why: str) -> None:
        breaker = domain.state.breaker
        text = f"breaker open for {format_duration(breaker.cooldown)}: {why}"
        self._listener.announce("open", domain.name, text, breaker.until)
        for task in _take_doubts(domain):
            self._rules.decide(task, _spare(task))

    def _give_up(self, domain: Domain, down: Down) -> None:
        domain.state.down = down
        text = f"giving up, and keeping its requests as dead letters. {down.why}"
        self._listener.announce("down", domain.name, text, down.until)


def _take_doubts(domain: Domain) -> list[Task]:
    doubts, domain.doubts = domain.doubts, []
    return doubts


def _spare(task: Task) -> Decision:
    task.used -= 1
    task.spared += 1
    return AGAIN


def gave_up(attempts: tuple[Attempt, ...], count: int, since: float) -> str:
    last = attempts[-1]
    words = describe(last.status, last.error)
    if count == 1:
        return f"Gave up after 1 attempt: {words}"
    span = format_duration(last.at - since)
    return f"Gave up after {count} attempts over {span}; the last was: {words}"


def exhausted(task: Task) -> Dead:
    return Dead("exhausted", gave_up(task.attempts, len(task.attempts), task.attempts[0].at))

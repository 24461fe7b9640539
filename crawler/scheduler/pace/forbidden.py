"""Whether a 403 is about its page, or is how the site refuses what is above its limit.

A page that is forbidden must not be asked for again, so the site is asked for one that worked. If
that is refused too, its 403s count as refusals for a while, and their pages are fetched again.
"""

from __future__ import annotations

from crawler.model.task import Task
from crawler.scheduler.domain import BanCheck, Domain
from crawler.scheduler.outcomes import AGAIN, Dead, Decision, Kind, Listener, Outcome
from crawler.scheduler.queues import Queues

# A limit that we pass only slightly serves the probe, and refuses again a little later. So a
# letter is kept back for this many requests.
_KEPT_FOR = 30
_FREE_PROBES = 40
_PROBE_SHARE = 0.05  # of all requests, beyond the free ones
_BELIEVED_SECONDS, _BELIEVED_REQUESTS = 60.0, 300


def is_limit(domain: Domain, outcome: Outcome, now: float) -> bool:
    """Whether it is a 403 from a site that is known to refuse excess that way."""
    is_believed = now < domain.state.limit_403_until
    return is_believed and outcome.status == 403 and outcome.kind is Kind.BLOCKED


class Forbidden:
    """Its pages wait among the domain's ban checks, as those that have a letter."""

    def __init__(self, queues: Queues, listener: Listener) -> None:
        self._queues = queues
        self._listener = listener

    def keep(self, domain: Domain, task: Task, letter: Dead, is_probed: bool) -> Decision | None:
        """Keep a page's letter back until probes bear it out. The letter, if none can."""
        last = task.attempts[-1]
        if last.status != 403 or not (domain.good_pages and task.repeatable):
            return letter
        if any(page.url == task.url for page in domain.good_pages):
            return letter  # the site served it, and on_response made it a 403
        if last.at < domain.state.limit_403_until:  # found while the page awaited a ban check
            task.refused_by = ()
            return AGAIN
        probes, kept, sent = domain.probes, _kept(domain), domain.state.figures.sent
        if not probes.unsent and probes.unanswered <= 1:
            if not kept:
                probes.unsent = 0 if is_probed else 1
            else:
                # A limit would refuse again as soon as it did this time, so enough probes in a
                # row must meet it.
                run = sent - kept[-1].sent_before + 4
                if probes.spent + run <= _FREE_PROBES + _PROBE_SHARE * sent:
                    probes.unsent, probes.spent = run, probes.spent + run
            probes.heard_at = last.at
        domain.ban_checks.append(BanCheck(task, last.identity, letter=letter, sent_before=sent))
        return None

    def next_probe(self, domain: Domain, now: float) -> BanCheck | None:
        """The page for which a probe is to go now, if any. It lets go of letters that are due."""
        probes, kept = domain.probes, _kept(domain)
        if kept and probes.unsent:
            return kept[-1]
        if not probes.unanswered:
            for check in kept:
                is_due = domain.state.figures.sent >= check.sent_before + _KEPT_FOR
                if check.letter and (is_due or not domain.head or check.task.is_transient):
                    self._resolve(domain, check, check.letter, now)
        return None

    def start_probe(self, domain: Domain) -> None:
        domain.probes.unsent -= 1
        domain.probes.unanswered += 1

    def drop_probes(self, domain: Domain) -> None:
        domain.probes.unsent = 0

    def probed(self, domain: Domain, outcome: Outcome, now: float) -> None:
        probes = domain.probes
        probes.unanswered -= 1
        if outcome.status == 403 and outcome.kind is Kind.BLOCKED:
            self.found_limit(domain, now)
        elif outcome.kind is Kind.RECALLED and _kept(domain):
            probes.unsent += 1

    def found_limit(self, domain: Domain, now: float) -> None:
        if now >= domain.state.limit_403_until:
            text = "a page that worked is refused too, so a 403 is taken for a limit"
            self._listener.announce("limit", domain.name, text)
        self._believe(domain, now)
        domain.probes.unsent, domain.probes.heard_at = 0, now
        for check in _kept(domain):
            check.task.refused_by = ()
            self._resolve(domain, check, AGAIN, now)

    def served(self, domain: Domain, task: Task, now: float) -> None:
        """A page that is served after a 403 shows that the limit is still there."""
        if now < domain.state.limit_403_until and any(a.status == 403 for a in task.attempts):
            self._believe(domain, now)

    def _believe(self, domain: Domain, now: float) -> None:
        span = _BELIEVED_SECONDS + _BELIEVED_REQUESTS / domain.rate(now)
        domain.state.limit_403_until = now + span

    def _resolve(self, domain: Domain, check: BanCheck, decision: Decision, now: float) -> None:
        domain.ban_checks.remove(check)
        self._queues.resolve(check.task, decision, now)


def _kept(domain: Domain) -> list[BanCheck]:
    return [check for check in domain.ban_checks if check.letter]

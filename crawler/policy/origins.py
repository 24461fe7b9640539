"""What is known of one scheme, host and port: whether it answers, and its robots.txt."""

from __future__ import annotations

from msgspec import Struct
from protego import Protego

from crawler.task import Attempt, Task

ROBOTS_LIFETIME = 86400.0
ROBOTS_MAX_SIZE = 512 * 1024  # RFC 9309 asks that at least 500 KiB be read
DOWN_FOR = 600.0  # after this, links to a host that was given up get a new chance


class Down(Struct, omit_defaults=True):
    """A domain or an origin that has been given up."""

    at: float
    until: float
    why: str
    reason: str = "host_down"
    attempts: tuple[Attempt, ...] = ()

    def covers(self, task: Task, now: float) -> bool:
        if self.reason == "private" and task.trusted:
            return False
        return now < self.until and (task.replayed_at or 0) <= self.at


class OriginState(Struct, omit_defaults=True):
    answered: bool = False
    robots: str | None = None
    robots_at: float = 0.0
    crawl_delay: float = 0.0
    # Failures of robots.txt, or of any request while the origin has never answered.
    failures: tuple[Attempt, ...] = ()
    tries: int = 0
    failing_since: float = 0.0
    last_wait: float = 0.0
    next_at: float = 0.0
    down: Down | None = None


class Origin(Struct, eq=False):
    name: str
    state: OriginState
    busy: bool = False  # robots.txt or a first contact is under way, and its pages wait
    _rules: Protego | None = None

    def needs_robots(self, now: float) -> bool:
        return self.state.robots is None or now - self.state.robots_at >= ROBOTS_LIFETIME

    def learn_robots(self, body: bytes, token: str, now: float) -> None:
        if len(body) >= ROBOTS_MAX_SIZE:
            # Half a rule could allow more than the whole one.
            body = body[:ROBOTS_MAX_SIZE].rpartition(b"\n")[0]
        text = body.decode("utf-8-sig", errors="replace")
        self._rules = Protego.parse(text) if text else None
        delay = self._rules.crawl_delay(token) if self._rules else None
        self.state = OriginState(True, text, now, min(max(delay or 0.0, 0.0), 1e12))

    def allows(self, url: str, token: str) -> bool:
        if not self.state.robots:
            return True
        if self._rules is None:
            self._rules = Protego.parse(self.state.robots)
        return self._rules.can_fetch(url, token)

    def start_over(self) -> None:
        state = self.state
        state.failures, state.tries, state.next_at, state.down = (), 0, 0.0, None

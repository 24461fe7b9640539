from collections import Counter

import pytest
from simulation import Broken, Simulation, simulate_background

from crawler.config.models import RetrySettings
from crawler.model.task import Task
from crawler.scheduler.health.breaker import Breaker
from crawler.scheduler.pace.adaptive import Pace
from crawler.scheduler.pace.bucket import Bucket
from crawler.scheduler.pace.limiter import Limiter
from crawler.scheduler.proxies.identities import Pool
from crawler.scheduler.queues import Queues
from crawler.scheduler.retry import attempts


@pytest.mark.parametrize("first", range(0, 4000, 1000))
def test_no_schedule_of_troubles_breaks_a_rule(first):
    seen = Counter()
    for seed in range(first, first + 1000):
        try:
            seen += Simulation(seed).run()
        except Broken as rule:
            pytest.fail(f"seed {seed} broke the rule: {rule}")
    events = {"open", "closed", "pause", "cut", "down", "rest", "lifted", "proxy", "limit"}
    endings = {"delivered", "exhausted", "terminal", "forbidden", "unsafe", "host_down"}
    assert seen.keys() >= events | endings | {"no route, sent", "no route, unsent"}


def reopening_at_once(self, now):
    self._become("closed") if self.state == "open" else None
    return now


def forgetting_requeues(self, task, decision, now):
    return None if task.used == 2 else decision


SABOTAGE = {
    "rate": (Bucket, "ready_at", lambda self, now, rate: now),
    "pause": (Limiter, "pause", lambda *_: None),
    "breaker": (Breaker, "ready_at", reopening_at_once),
    "attempts": (attempts, "retry_settings", lambda *_: RetrySettings(max_attempts=50)),
    "ends once": (Queues, "place", forgetting_requeues),
    "unsafe": (Task, "repeatable", property(lambda self: True)),
    "rest": (Pool, "free_at", lambda self, domain, identity: identity.dead_until),
    "last identity": (Pool, "has_other", lambda *_: True),
}


@pytest.mark.parametrize("rule", SABOTAGE)
def test_the_simulation_notices_when_a_rule_is_broken(rule, monkeypatch):
    monkeypatch.setattr(*SABOTAGE[rule])
    noticed = set()
    for seed in range(300):
        try:
            Simulation(seed).run()
        except Broken as broken:
            noticed.add(str(broken))
        if rule in noticed:
            break
    assert rule in noticed


@pytest.mark.parametrize("seed", range(20))
def test_random_refusals_neither_slow_a_crawl_nor_hide_an_overload(seed):
    simulate_background(seed)


@pytest.mark.parametrize(
    ("rule", "share"), [("background", lambda pace: 0), ("overload", lambda pace: 0.9)]
)
def test_the_simulation_notices_when_the_background_is_misjudged(rule, share, monkeypatch):
    monkeypatch.setattr(Pace, "background", property(share))
    with pytest.raises(Broken, match=rule):
        for seed in range(5):
            simulate_background(seed)

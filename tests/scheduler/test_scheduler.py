import gc
from random import Random
from unittest.mock import Mock

import pytest

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Dead, Kind, Outcome
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

NOW = 1e6
FAILURES = [
    Kind.TRANSIENT,
    Kind.BLOCKED,
    Kind.NO_ROUTE,
    Kind.PROXY_FAULT,
    Kind.LOCAL_FAULT,
    Kind.RECALLED,
]


def new_scheduler(**config):
    settings = Sources(given={"robots": False} | config).load()
    return Scheduler(settings, Scope(None), Mock(), Random(1))


def post_through_a_proxy(outcome):
    """The decision on a POST's first attempt, and whether the scheduler still holds the POST."""
    scheduler = new_scheduler(proxies={"urls": ["127.0.0.1:1", "127.0.0.1:2"]})
    domain = scheduler.hold("shop.example", {}, NOW)
    scheduler.load(domain, [Task(spec=Spec("http://shop.example/", method="POST"), id=1)], NOW)
    permit = scheduler.next(NOW)
    assert scheduler.acquire(permit, NOW) == 0
    scheduler.release(permit, outcome, NOW)
    return scheduler.decide(permit, outcome, NOW), domain.has_work


@pytest.mark.parametrize("status", [500, None])
@pytest.mark.parametrize("kind", FAILURES)
def test_a_post_that_was_sent_is_not_resent_whoever_is_blamed(kind, status):
    decision, kept = post_through_a_proxy(Outcome(kind, status, "reset: reset"))
    assert (decision.reason, kept) == ("unsafe", False)


@pytest.mark.parametrize("kind", FAILURES)
def test_a_post_that_never_left_is_sent_again(kind):
    decision, kept = post_through_a_proxy(Outcome(kind, error="refused: refused", sent=False))
    assert not isinstance(decision, Dead)
    assert kept or decision.due >= NOW


def test_a_released_domain_leaves_nothing_behind_however_long_it_was_to_wait():
    scheduler = new_scheduler()

    def hold_paused(name, seconds):
        domain = scheduler.hold(name, {}, NOW)
        task = Task(spec=Spec(f"http://{name}/"), id=1, pause_until=NOW + seconds)
        scheduler.load(domain, [task], NOW)
        assert scheduler.next(NOW) == NOW + 60
        return domain

    hold_paused("kept.example", 60)
    for number in range(1000):
        scheduler.let_go(hold_paused(f"released{number}.example", 3600))
    alive = [o for o in gc.get_objects() if type(o) is Domain and o.name.startswith("released")]
    assert alive == []
    assert len(scheduler._queues._heap) < 100
    assert isinstance(scheduler.next(NOW + 60), Permit)

"""Retry-After on a redirect."""

from email.utils import formatdate
from random import Random
from unittest.mock import Mock

import pytest
from sites import Reply, page, wait_until

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import Requeue, classify
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

NOW = 1e6


def redirected(wait, status=302, robots=False):
    """A scheduler whose first request has been redirected, the request, and the decision."""
    config = {"robots": robots, "defaults": {"rate": "unlimited", "max_pause": 100}}
    scheduler = Scheduler(Sources(given=config).load(), Scope(None), Mock(), Random(1))
    tasks = [Task(spec=Spec(f"http://shop.example/{number}"), id=number) for number in (1, 2)]
    scheduler.load(scheduler.hold("shop.example", {}, NOW), tasks, NOW)
    permit = scheduler.next(NOW)
    assert scheduler.acquire(permit, NOW) == 0
    outcome = classify(status, {"Location": "/moved", "Retry-After": wait}, None, NOW)
    scheduler.release(permit, outcome, NOW)
    return scheduler, permit.task, scheduler.decide(permit, outcome, NOW)


@pytest.mark.parametrize("wait", ["30", formatdate(NOW + 30, usegmt=True)])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_only_the_redirected_request_waits_and_it_uses_no_attempt(status, wait):
    scheduler, task, decision = redirected(wait, status)
    assert (decision, task.used, task.attempts) == (Requeue(NOW + 30), 0, ())
    assert task.url == "http://shop.example/moved"
    assert scheduler.next(NOW).task.id == 2


@pytest.mark.parametrize("wait", ["0", "-5", "soon", ""])
def test_a_wait_that_cannot_be_read_is_none(wait):
    assert redirected(wait)[0].next(NOW).task.url == "http://shop.example/moved"


def test_a_wait_beyond_max_pause_gives_up_that_request_alone():
    scheduler, _, decision = redirected("101")
    assert (decision.reason, "max_pause" in decision.explanation) == ("host_down", True)
    assert scheduler.next(NOW).task.id == 2


def test_a_redirect_of_robots_txt_waits_too():
    scheduler, _, _ = redirected("30", robots=True)
    assert scheduler.next(NOW) == NOW + 30
    assert scheduler.next(NOW + 30).task.url == "http://shop.example/moved"


def test_a_robots_txt_beyond_max_pause_does_not_allow_everything():
    scheduler, _, _ = redirected("101", robots=True)
    assert not isinstance(scheduler.next(NOW), Permit)
    assert scheduler.domains["shop.example"].origin("http://shop.example").state.robots is None


def test_the_wait_outlasts_a_kill(project, site):
    site.routes["/"] = Reply(302, headers={"Location": "/moved", "Retry-After": 3})
    site.routes["/moved"] = page()
    process = project.start("run", site.url(), "--job", "j")
    wait_until(lambda: site.hits and project.status()["retry_after_waits"])
    process.kill()
    process.wait()
    assert project.crawl("run", site.url(), "--job", "j").code == 0
    assert [hit.path for hit in site.hits] == ["/", "/moved"]
    assert site.hits[1].at - site.hits[0].at > 2.9

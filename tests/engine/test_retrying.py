"""Which failures are tried again, how often, and after what waits."""

from collections import Counter
from itertools import pairwise

import pytest
from project import paths_of, starting_with
from sites import HANG, Reply, numbered, page, wait_until

from crawler import Request

NO_BREAKER = {"breaker": {"consecutive": 999, "min_requests": 999}, "adaptive": False}


def test_by_default_server_errors_are_retried_and_client_errors_are_not(project, site):
    final, passing = ["/400", "/401", "/410", "/422"], ["/500", "/503", "/504", "/520"]
    site.routes["/"] = page(*final, *passing)
    site.routes["*"] = lambda hit: Reply(int(hit.path[1:])) if hit.visit < 3 else page()
    result = project.run(site.url(), {"defaults": NO_BREAKER})
    assert (paths_of(result.items), result.dead_letters) == (["/", *passing], {"terminal": 4})
    assert Counter(site.paths) == Counter(["/", *final, *passing * 3])


@pytest.mark.parametrize(("answer", "timeout"), [(HANG, 1), (Reply(502), 30)], ids=["hang", "502"])
def test_a_post_is_not_repeated_after_a_timeout_or_a_gateways_error(project, site, answer, timeout):
    site.routes["/pay"] = answer
    payment = Request(site.url("/pay"), form={"sum": 5}, timeout=timeout)
    result = project.run(starting_with(site.url(), payment))
    assert (site.paths.count("/pay"), result.dead_letters) == (1, {"unsafe": 1})


def test_each_retry_waits_longer_than_the_last(project, site):
    site.routes["/"] = lambda hit: Reply(500) if hit.visit < 4 else page()
    retry = {"max_attempts": 4, "base_delay": 0.15, "jitter": "none"}
    assert project.run(site.url(), {"defaults": {"retry": retry}}).item_count == 1
    waits = [after.at - before.at for before, after in pairwise(site.hits)]
    assert all(wait > least for wait, least in zip(waits, (0.14, 0.29, 0.59), strict=True))


def test_requests_that_fail_together_come_back_in_another_order(project, new_site):
    hosts = [f"127.0.1.{number}" for number in range(1, 31)]
    site = new_site(*hosts)
    site.routes["/"] = lambda hit: Reply(500) if hit.visit == 1 else page()
    spider = starting_with(*(site.url("/", host) for host in hosts))
    config = {"robots": False, "defaults": {"retry": {"base_delay": 2}}}
    assert project.run(spider, config).item_count == 30
    failed, back = ([hit.host for hit in site.hits if hit.visit == visit] for visit in (1, 2))
    # Equal waits would keep the order. Chance moves a host by ten places on average.
    assert max(abs(failed.index(host) - back.index(host)) for host in hosts) > 8


def test_many_broken_pages_in_flight_get_few_tries_and_cost_no_other_page(project, site):
    good, broken = numbered(90), [f"/broken/{number}" for number in range(20)]
    site.routes |= {"/": page(*good[:60], *broken, *good[60:])} | dict.fromkeys(broken, Reply(500))
    result = project.run(site.url(), {"defaults": {"concurrency": 8}})
    assert paths_of(result.items) == sorted(["/", *good])
    assert result.dead_letters == {"exhausted": 20}
    assert {site.paths.count(path) for path in broken} <= {3, 4}  # one may have served as a probe


def test_a_replay_sends_only_the_requests_of_its_letters(project, site):
    site.routes |= {"/": page(*numbered(6)), "/2": Reply(500), "/4": Reply(404)}
    project.run(site.url(), job="j")
    site.routes |= dict.fromkeys(["/2", "/4"], page("/", *numbered(6)))
    site.log.clear()
    project.crawl("dlq", "replay", "--all")
    result = project.run(site.url(), job="j")
    assert sorted(site.paths) == ["/2", "/4"]
    assert (paths_of(result.items), result.dead_letters) == (["/", *numbered(6)], {})


def test_a_resume_after_a_kill_fetches_only_what_was_not_done(project, site):
    done, stuck = numbered(40), ["/stuck/1", "/stuck/2"]
    site.routes |= {"/": page(*done, *stuck)} | dict.fromkeys(stuck, HANG)
    command = "run", site.url(), "--job", "j", "-o", "items.jsonl"
    process = project.start(*command)
    wait_until(lambda: len(site.hits) == 43 and project.status()["pages"] == 41)
    process.kill()
    process.wait()
    site.routes |= dict.fromkeys(stuck, page("/", *done))
    site.log.clear()
    assert project.crawl(*command).code == 0
    assert (sorted(site.paths), len(project.items())) == (stuck, 43)

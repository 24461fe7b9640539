"""The adaptive pace against models of sites, and the advice that comes of it."""

import math
from statistics import mean

import msgspec
import pytest
from pacing import DROP, HOST, PATIENT, Crawl, above, at_random, between, quota
from sites import Reply, numbered, page

from crawler.engine.journal.cpu import CpuMeter
from crawler.model.encoding import encode
from crawler.output.observe.advice import advise
from crawler.output.observe.status import Status, _domain
from crawler.scheduler.domain import decode_state

STATUSES = [429, 503, 403, DROP]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.4])
@pytest.mark.parametrize(("rate", "latency"), [(0.5, 0.1), (10, 1), (200, 0.02), (math.inf, 0.1)])
def test_random_refusals_leave_most_of_the_rate(rate, latency, share):
    configured = "unlimited" if rate == math.inf else rate
    crawl = Crawl(at_random(share), rate=configured, latency=latency, breaker=PATIENT)
    settled = crawl.run(requests=1500).elapsed  # a high share takes several cuts to measure
    assert crawl.run(requests=3000).figures(settled)[0] > 0.5 * min(rate, 16 / latency)


@pytest.mark.parametrize("status", [429, 503, DROP])
@pytest.mark.parametrize("rate", [2, 50])
def test_one_refusal_in_ten_costs_little_even_in_a_short_crawl(rate, status):
    crawls = [Crawl(at_random(0.1, seed), rate=rate, status=status) for seed in range(5)]
    assert mean(crawl.run(requests=900).figures()[0] for crawl in crawls) > 0.85 * rate


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize(
    ("rate", "capacity", "burst"),
    [
        (2, 0.5, 1),
        (2, 0.5, 5),
        (35, 30, 1),
        (35, 30, 5),
        (100, 5, 1),
        (100, 1, 5),
        ("unlimited", 30, 5),
    ],
)
def test_a_limit_is_found_and_never_taken_for_a_background(rate, capacity, burst, status):
    crawl = Crawl(above(capacity, burst), rate=rate, status=status, concurrency=8)
    sent, refused = crawl.run(requests=1000).figures()
    assert refused < 0.05
    assert sent * (1 - refused) > 0.85 * capacity
    assert (crawl.letters, crawl.domain.state.figures.background) == ({}, 0)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("rate", [2, 100])
def test_a_limit_of_one_a_second_is_used_in_the_first_minute(rate, status):
    crawl = Crawl(above(1, 1), rate=rate, status=status, concurrency=4).run(60)
    assert sum(not refused for _, refused in crawl.hits) > 42
    assert not crawl.kinds()["open"]


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("spread", [0.05, 0.9])
@pytest.mark.parametrize("connections", [1, 2, 5])
def test_a_limit_on_connections_cuts_the_concurrency_and_not_the_rate(connections, spread, status):
    crawl = Crawl(connections=connections, latency=0.2, spread=spread, rate=100, status=status)
    sent, refused = crawl.run(requests=1000).figures()
    assert refused < 0.05
    assert sent * (1 - refused) > 0.85 * connections / 0.2
    assert crawl.domain.slots in (connections, connections + 1)
    assert (crawl.domain.state.pace.rate, crawl.letters) == (None, {})


@pytest.mark.parametrize("limit", [{"connections": 2}, {"rules": (above(10),)}])
def test_the_configured_pace_comes_back_when_a_limit_is_lifted(limit):
    crawl = Crawl(rate=40, concurrency=6, latency=0.12)
    vars(crawl).update(limit)
    assert crawl.run(30).figures(10)[0] < 20
    crawl.rules, crawl.connections = (), math.inf
    assert crawl.run(100).figures(80)[0] == pytest.approx(40, rel=0.02)


def test_a_limit_that_falls_is_followed():
    crawl = Crawl(above(40), between(30, 999, above(8)), rate=100).run(120)
    sent, refused = crawl.figures(30)
    assert (refused < 0.05, sent > 7) == (True, True)


def test_a_quota_that_states_no_wait_is_found():
    crawl = Crawl(quota(100, 10), rate=50).run(requests=3000)
    sent, refused = crawl.figures()
    assert (refused < 0.05, sent > 8.5, crawl.letters) == (True, True, {})


def test_a_limit_that_asks_for_a_short_wait_is_found_too():
    crawl = Crawl(above(10), rate=100, status=429, headers={"Retry-After": "1"})
    sent, refused = crawl.run(requests=1000).figures()
    assert (refused < 0.05, sent > 8.5) == (True, True)


@pytest.mark.parametrize("status", [500, 404])
def test_other_errors_cut_nothing(status):
    assert not Crawl(at_random(0.1), rate=50, status=status).run(20).kinds()["cut"]


@pytest.mark.parametrize("status", STATUSES)
def test_the_rate_is_soon_back_after_an_outage(status):
    crawl = Crawl(between(5, 25, at_random(1)), rate=50, status=status).run(80)
    assert sum(refused for _, refused in crawl.hits) <= 15
    assert (crawl.figures(65)[0] > 49, crawl.letters) == (True, {})


@pytest.mark.parametrize("status", [503, 403, DROP])
def test_a_post_that_a_limit_refuses_is_not_resent_unless_with_429(status):
    crawl = Crawl(above(10), rate=100, status=status, method="POST").run(requests=300)
    assert crawl.letters
    assert max(count for (number, _), count in crawl.sends.items() if number > 3) == 1


@pytest.mark.parametrize("rule", [quota(30, 1), between(5, 8, at_random(1))])
def test_a_quota_or_an_outage_is_no_background(rule):
    assert not Crawl(rule, rate=100).run(60).domain.state.figures.background


@pytest.mark.parametrize("share", [0.02, 0.1, 0.2])
def test_an_overload_on_top_of_a_background_is_found(share):
    crawl = Crawl(between(40, 999, above(20)), at_random(share), rate=50, breaker=PATIENT)
    assert crawl.run(40).domain.state.pace.background
    sent, refused = crawl.run(140).figures(40)
    assert 10 < sent < 22
    assert refused < share + 0.1


def test_a_background_that_ends_is_forgotten():
    crawl = Crawl(between(0, 30, at_random(0.1)), between(40, 40.01, at_random(1)), rate=200)
    assert crawl.run(30).domain.state.pace.background
    assert not crawl.run(39.9).domain.state.pace.background
    assert crawl.run(40.2).domain.state.pace.rate < 200


def test_an_overload_cannot_hide_behind_a_background_of_the_same_share():
    crawl = Crawl(between(0, 30, at_random(0.2)), between(30, 999, above(40)), rate=50)
    assert crawl.run(100).figures(60)[1] < 0.03


def test_the_pace_is_the_same_after_a_restart_at_any_moment():
    steady, restarted = (Crawl(at_random(0.1), rate=50) for _ in range(2))
    for requests in range(10, 400, 10):
        state = restarted.run(requests=requests).domain.state
        state.pace = decode_state(encode(state)).pace
    assert restarted.hits == steady.run(requests=390).hits


def test_a_pace_of_format_1_goes_on():
    pace = decode_state('{"pace":{"rate":4,"cut_at":9,"cut_from":5,"plateau":4,"served":2}}').pace
    pace.on_refusal(10, 9.9, 4)
    assert 1 < pace.rate < 4


def test_a_pace_of_format_2_goes_on():
    sample = {"answers": 40, "refused": 4}
    stored = {
        **{"rate": 4, "cut_at": 9, "cut_from": 5, "plateau": 4.5, "raised_at": 9, "overloads": 1},
        "episode": {"began_from": 5, "heard_at": 9, "sample": sample},
        "trial": {"before": sample, "undo_to": None, "resume_at": 4, "expected": 0.1},
        "background": {"measured": sample, "evidence": 2.5, "wary": True},
    }
    crawl = Crawl(rate=10)
    crawl.domain.restore({"state": encode({"pace": stored})})
    assert crawl.domain.rate(crawl.now) == 4
    assert crawl.run(60).domain.rate(crawl.now) == 10


def advice_on(crawl, cpu_bound=0):
    domain = _domain(HOST, 0, crawl.domain.changes(crawl.now), crawl.now, running=False)
    limited_by = {"concurrency": crawl.counts["limit:concurrency"], "cpu": cpu_bound}
    status = Status(**dict.fromkeys(Status.__struct_fields__, ()))
    status.cache_hits, status.workers, status.cores = 0, 1, 2
    sentences, yaml = advise(
        msgspec.structs.replace(
            status, domains=[domain], requests={"ok": len(crawl.hits)}, limited_by=limited_by
        )
    )
    return " ".join(sentences), yaml.partition("{")[2].rstrip("}")


@pytest.mark.parametrize("seed", range(5))
def test_the_advice_does_not_take_a_background_for_a_limit(seed):
    text, entry = advice_on(Crawl(at_random(0.1, seed), rate=50).run(40))
    assert "whatever their rate" in text
    assert entry == "rate: 100/s"


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_advice_names_the_rate_that_a_site_takes(share):
    _, entry = advice_on(Crawl(above(30), at_random(share), rate=100).run(120))
    assert 16 < float(entry.removeprefix("rate: ").removesuffix("/s")) < 30


def test_the_advice_names_the_connections_that_a_site_takes():
    _, entry = advice_on(Crawl(connections=3, rate=100, latency=0.2).run(100))
    assert entry == "concurrency: 3"


def test_the_advice_gives_no_rate_to_paste_when_the_cause_is_unknown():
    text, entry = advice_on(Crawl(at_random(0.1), rate=50, adaptive=False).run(10))
    assert ("did not show" in text, entry) == (True, "")


@pytest.mark.parametrize(
    ("settings", "cpu_bound", "words", "wanted"),
    [
        ({"rate": 50, "concurrency": 4}, 0, "its `concurrency` of 4", "concurrency: 8"),
        ({"rate": "unlimited", "concurrency": 4}, 0, "its `concurrency` of 4", "concurrency: 8"),
        ({"rate": 50, "slots": 4}, 0, "-s concurrency=N", ""),
        ({"rate": "unlimited", "slots": 4}, 300, "--workers", ""),
        ({"rate": "unlimited", "concurrency": 4}, 300, "--workers", ""),
        ({"rate": 5, "concurrency": 4, "slots": 4}, 300, "our own limit", "rate: 10/s"),
    ],
)
def test_the_advice_names_the_one_limit_that_held_a_crawl_back(settings, cpu_bound, words, wanted):
    text, entry = advice_on(Crawl(latency=0.4, **settings).run(requests=300), cpu_bound)
    assert (words in text, text.count(" back"), entry) == (True, 1, wanted)


def test_only_a_whole_span_of_work_saturates_the_cpu():
    meter = CpuMeter(0, 0)
    readings = [(0.05, 0.05), (1, 0.3), (2, 1.25), (2.05, 1.25), (3, 1.3)]
    assert [meter.is_saturated(*one) for one in readings] == [False, False, True, True, False]


def test_the_report_names_a_domains_concurrency(project, site):
    site.routes |= {"/": page(*numbered(24)), "*": Reply(delay=0.1)}
    project.configure(defaults={"rate": "unlimited", "concurrency": 2})
    assert project.crawl("run", site.url()).code == 0
    project.crawl("report", "-o", "report.html")
    assert "{concurrency: 4}" in (project.folder / "report.html").read_text()

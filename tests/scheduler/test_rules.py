from random import Random
from statistics import mean

import pytest

from crawler.config.models import BreakerSettings, RetrySettings
from crawler.scheduler.health.breaker import RAMP, Breaker
from crawler.scheduler.pace.adaptive import Pace, Step
from crawler.scheduler.pace.bucket import Bucket
from crawler.scheduler.retry.backoff import backoff, wait_ranges
from crawler.scheduler.scope import is_private

SETTINGS = BreakerSettings(max_cooldown=50)


def test_a_bucket_allows_its_burst_and_then_its_rate():
    bucket, now, times = Bucket(), 100.0, []
    for _ in range(6):
        times.append(now := bucket.ready_at(now, 2))
        bucket.take(now, 2, 3)
    assert times == pytest.approx([100, 100, 100, 100.5, 101, 101.5], abs=0.01)


@pytest.mark.parametrize(
    ("settings", "ranges"),
    [
        ({"jitter": "none"}, [(1, 1), (2, 2), (4, 4), (5, 5)]),
        ({"jitter": "full"}, [(0, 1), (0, 2), (0, 4), (0, 5)]),
        ({"jitter": "equal"}, [(0.5, 1), (1, 2), (2, 4), (2.5, 5)]),
        ({"jitter": "decorrelated"}, [(1, 3), (1, 5), (1, 5), (1, 5)]),
        ({"jitter": "none", "schedule": ["30s", "2h"]}, [(30, 30), (7200, 7200)]),
    ],
)
def test_the_waits_of_each_kind_of_jitter(settings, ranges):
    assert list(wait_ranges(RetrySettings(max_delay=5, **settings))) == ranges


def test_the_cap_comes_before_the_jitter():
    chance = Random(1)
    assert 55 < mean(backoff(RetrySettings(), 5000, 0, chance) for _ in range(1000)) < 65


def test_the_breaker_opens_on_a_ratio_only_within_its_window():
    def state(step):
        breaker = Breaker()
        for number in range(12):
            if breaker.record(number * step, number % 3 == 0, SETTINGS):
                break
        return breaker.state

    assert (state(1), state(20)) == ("open", "closed")


def test_the_cooldown_doubles_to_its_cap_and_recovery_is_a_ramp():
    breaker, now, cooldowns = Breaker(), 0, []
    for _ in range(4):
        breaker.open(now, SETTINGS, 1800)
        cooldowns.append(breaker.ready_at(now) - now)
        breaker.ready_at(now := breaker.until)
    assert cooldowns == [15, 30, 50, 50]
    assert [breaker.probe_passed(now, SETTINGS) for _ in range(2)] == [False, True]
    assert [breaker.limit(now + share * RAMP, 100) for share in (0, 0.5, 1)] == [4, 20, 100]


def test_the_rate_is_cut_once_a_wave_and_climbs_back_to_no_more_than_the_limit():
    pace = Pace()
    steps = [pace.on_refusal(10, 9.9, 50) for _ in range(5)]
    assert (steps, pace.rate) == ([Step.CUT_RATE, *[Step.NONE] * 4], 40)
    now = 11
    while pace.rate:
        assert pace.rate < 50
        pace.on_success(now := now + 1 / pace.rate, now, 50, 4)
    assert (pace.rate, now < 60) == (None, True)


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.0.9",
        "[::1]",
        "[::ffff:10.0.0.1]",
        "0.0.0.0",
        "a.localhost",
    ],
)
def test_private_addresses_are_known(host):
    assert is_private(host)
    assert not is_private("shop.example")

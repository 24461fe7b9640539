"""The waits that sites state, in each spelling."""

import math
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict
from pacing import Crawl, between
from project import starting_with
from sites import Reply, numbered, page

from crawler import Request
from crawler.scheduler.outcomes import Kind, classify

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
SPENT = [
    {"RateLimit": '"pages";r=0;t=30'},
    {"RateLimit": '"a, b;r=9";r=0;t=30;pk=:cA==:, "day";r=70;t=9000'},
    {"RateLimit": "second;r=0;t=1, minute; r=0; t=30"},
    [("RateLimit", '"day";r=70;t=9000'), ("ratelimit", '"minute";r=0;t=30')],
    {"RateLimit": "limit=100, remaining=0, reset=30"},
    {"RateLimit-Remaining": "0", "RateLimit-Reset": "30"},
    {"RateLimit-Remaining": "0", "RateLimit-Reset": str(NOW + 30)},
    {"X-Rate-Limit-Remaining": "0", "X-Rate-Limit-Reset": str(NOW + 30)},
    {"x-ratelimit-remaining": "0.0", "x-ratelimit-reset": "1", "x-ratelimit-reset-after": "30"},
    *(
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}
        for reset in (
            *("30", "30.0", "30, 30", "30s", "0m30s", "30000ms"),
            *(f"{NOW + 30}", f"{NOW + 30}000", "2027-01-15T08:00:30Z"),
            formatdate(NOW + 30, usegmt=True),
        )
    ),
    {  # from a server whose clock is an hour behind
        "X-RateLimit-Remaining": "0",
        "X-RateLimit-Reset": str(NOW - 3570),
        "Date": formatdate(NOW - 3600, usegmt=True),
    },
]
NO_WAIT = [
    {"RateLimit": '"pages";r=1;t=30'},
    {"RateLimit": '"pages";r=0'},
    {"RateLimit": "limit=100, remaining=50, reset=30"},
    {"RateLimit-Policy": '"pages";q=0;w=30'},
    {"X-RateLimit-Remaining": "4999", "X-RateLimit-Reset": str(NOW + 30)},
    {"X-RateLimit-Remaining": "-1", "X-RateLimit-Reset": "-1"},
    {"X-RateLimit-Remaining": "many", "X-RateLimit-Reset": "30"},
    *(
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}
        for reset in ("0", "", "soon", "nan", "inf", str(NOW - 5))
    ),
]


def outcome_of(status, headers):
    return classify(status, CIMultiDict(headers), None, NOW)


@pytest.mark.parametrize("status", [429, 503, 403])
@pytest.mark.parametrize("headers", [*SPENT, {"Retry-After": "30"}, {"X-RateLimit-Reset": "30"}])
def test_a_refusal_that_states_a_wait_is_retried_after_it(status, headers):
    outcome = outcome_of(status, headers)
    assert (outcome.kind, outcome.retry_after) == (Kind.TRANSIENT, 30)


@pytest.mark.parametrize("status", [200, 302, 404])
@pytest.mark.parametrize("headers", SPENT)
def test_any_other_answer_can_say_that_nothing_remains(status, headers):
    outcome = outcome_of(status, headers)
    assert (outcome.kind, outcome.quota_wait) == (outcome_of(status, {}).kind, 30)


@pytest.mark.parametrize("status", [200, 403, 429])
@pytest.mark.parametrize("headers", NO_WAIT)
def test_a_quota_with_something_left_or_no_readable_end_is_no_wait(status, headers):
    assert outcome_of(status, headers) == outcome_of(status, {})


@pytest.mark.parametrize(
    "headers", [{"X-RateLimit-Reset": "30"}, {"Retry-After": "30"}, SPENT[0] | {"Age": "12"}]
)
def test_a_success_pauses_nothing_unless_our_own_quota_is_spent(headers):
    assert outcome_of(200, headers) == outcome_of(200, {})


@pytest.mark.parametrize(("status", "wait"), [(500, 30), (502, 30), (522, 30), (404, None)])
def test_any_server_error_can_ask_for_a_wait(status, wait):
    assert outcome_of(status, {"Retry-After": "30"}).retry_after == wait
    assert outcome_of(status, {"X-RateLimit-Reset": "30"}).retry_after is None


def test_retry_after_goes_before_a_quota():
    assert outcome_of(429, SPENT[0] | {"Retry-After": "7"}).retry_after == 7


@given(st.text(), st.text() | st.text("0123456789.:-+TZhmse"))
def test_any_headers_give_a_finite_wait_or_none(field, reset):
    wait = outcome_of(429, {"RateLimit": field, "X-RateLimit-Reset": reset}).retry_after
    assert wait is None or 0 < wait < math.inf


@pytest.mark.parametrize("status", [200, 403, 429])
def test_nothing_is_sent_during_a_stated_wait_and_no_page_is_lost(status):
    crawl = Crawl(between(5, 5.1, lambda now: True), rate=10, status=status, headers=SPENT[0])
    crawl.run(60)
    assert (crawl.figures(5.2, 35)[0], crawl.letters) == (0, {})
    assert crawl.figures(36)[0] == pytest.approx(10, rel=0.02)


def test_a_success_that_spends_the_quota_is_kept_and_pauses_the_domain(project, site):
    site.routes["/"] = page(*numbered(2), headers={"RateLimit": '"pages";r=0;t=1'})
    assert project.run(site.url()).item_count == 3
    assert sorted(site.paths) == ["/", "/0", "/1"]
    assert site.hits[1].at - site.hits[0].at > 0.9


def test_a_post_is_not_resent_after_a_403_that_states_a_wait(project, site):
    site.routes["/order"] = Reply(403, headers={"Retry-After": "0.1"})
    result = project.run(starting_with(site.url(), Request(site.url("/order"), method="POST")))
    assert (result.dead_letters, site.paths.count("/order")) == ({"unsafe": 1}, 1)

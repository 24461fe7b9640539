"""A 403 that is about its page, and one that is a limit."""

import pytest
from pacing import Crawl, above, at_random, between
from sites import Reply, numbered, page

from crawler import Spider

FORBIDDEN = {
    "one": lambda number: number == 50,
    "a run": lambda number: 50 <= number < 54,
    "every tenth": lambda number: number % 10 == 0,
    "every third": lambda number: number % 3 == 0,
}


@pytest.mark.parametrize("proxies", [0, 1, 3])
@pytest.mark.parametrize("pages", FORBIDDEN)
def test_a_forbidden_page_is_sent_once_through_each_identity_and_cuts_nothing(pages, proxies):
    crawl = Crawl(forbidden=FORBIDDEN[pages], rate=20, proxies=proxies).run(requests=1500)
    assert max(count for (number, _), count in crawl.sends.items() if number) == 1
    expected = dict.fromkeys(filter(FORBIDDEN[pages], range(1, 500)), "forbidden")
    assert {number: why for number, why in crawl.letters.items() if number < 500} == expected
    assert not crawl.kinds().keys() & {"cut", "limit"}


@pytest.mark.parametrize(
    ("pages", "most"), [("one", 1), ("every tenth", 120), ("every third", 120)]
)
def test_forbidden_pages_cost_few_probes(pages, most):
    crawl = Crawl(forbidden=FORBIDDEN[pages], rate=20).run(requests=1500)
    assert crawl.sends[0, "direct"] <= most


@pytest.mark.parametrize("proxies", [0, 1, 3, 10])
@pytest.mark.parametrize("rate", [10.5, 12, 25, 60])
def test_a_limit_costs_no_page_however_slightly_it_is_passed(rate, proxies):
    crawl = Crawl(above(10), rate=rate, status=403, proxies=proxies).run(requests=1500)
    assert (crawl.letters, crawl.figures()[1] < 0.05) == ({}, True)


def test_a_limit_costs_no_page_when_many_requests_are_in_flight():
    crawl = Crawl(above(300), rate=1000, status=403, latency=0.1, concurrency=64)
    assert not crawl.run(requests=2000).letters


def test_a_forbidden_page_behind_a_limit_ends_as_a_letter():
    crawl = Crawl(above(10), rate=50, status=403, forbidden=FORBIDDEN["one"], retry={})
    assert (list(crawl.run(60).letters), crawl.sends[50, "direct"]) == ([50], 5)


def test_a_403_is_about_its_page_again_once_the_limit_has_gone():
    rule, is_late = between(1, 2, at_random(1)), lambda number: number == 3000
    crawl = Crawl(rule, rate=20, status=403, forbidden=is_late).run(200)
    assert crawl.kinds()["limit"] == 1
    assert (crawl.letters, crawl.sends[3000, "direct"]) == ({3000: "forbidden"}, 1)


def test_a_callback_that_awaits_a_forbidden_page_is_answered(project, site):
    class Fetching(Spider):
        start_urls = (site.url(),)

        def parse(self, response):
            yield from response.follow_all(css="a", callback=self.one)

        async def one(self, response):
            await self.fetch(site.url(f"/secret{response.url.rpartition('/')[2]}"))

    site.routes |= {"/": page(*numbered(6)), "*": Reply(403)} | dict.fromkeys(numbered(6), page())
    assert sum(project.run(Fetching).dead_letters.values()) == 6
    assert sum(path.startswith("/secret") for path in site.paths) == 6

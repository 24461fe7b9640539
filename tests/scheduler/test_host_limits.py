"""Each host's own limits, as its server sees them. A slow machine only makes the waits longer."""

import asyncio

from project import paths_of, starting_with
from sites import Reply, numbered, page, redirect

ONE, TWO = "127.0.0.1", "127.0.0.2"


def hits_on(site, host):
    return [hit for hit in site.hits if hit.host == host]


def span(hits):
    return hits[-1].at - hits[0].at


def test_hosts_in_one_crawl_each_keep_their_own_rate(project, new_site):
    site, rates = new_site(ONE, TWO), {ONE: 10, TWO: 30}
    site.routes["/"] = lambda hit: page(*numbered(rates[hit.host] + 3))
    config = {"domains": {host: {"rate": rate} for host, rate in rates.items()}}
    result = project.run(starting_with(*(site.url("/", host) for host in rates)), config)
    assert result.item_count == 14 + 34
    assert [span(hits_on(site, host)) > 0.9 for host in rates] == [True, True]


def test_a_long_queue_for_a_slow_host_takes_nothing_from_a_fast_one(project, new_site):
    site = new_site(ONE, TWO)
    site.routes["/"] = page(*numbered(50))
    urls = [*map(site.url, numbered(1000)), site.url("/", TWO)]
    config = {"concurrency": 4, "robots": False, "domains": {ONE: {"rate": "1/h", "burst": 3}}}
    project.run(starting_with(*urls), config, max_items=3 + 51, max_time=60)
    assert (len(hits_on(site, ONE)), len(hits_on(site, TWO))) == (3, 51)


def test_a_host_that_answers_slowly_gets_all_of_its_concurrency(project, site):
    full = asyncio.Event()

    async def when_full(_):
        if site.most_at_once >= 8:
            full.set()
        await full.wait()
        return page(delay=0.02)

    site.routes |= {"/": page(*numbered(24)), "*": when_full}
    result = project.run(site.url(), {"defaults": {"concurrency": 8, "rate": 200}}, max_time=60)
    assert (result.item_count, site.most_at_once) == (25, 8)


def test_a_redirect_keeps_the_rate_and_robots_txt_of_the_host_that_it_leads_to(project, new_site):
    old, new = new_site(ONE), new_site(TWO)
    old.routes |= {"/": page(*numbered(13), "/closed"), "*": lambda h: redirect(new.url(h.path))}
    new.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    result = project.run(old.url(), {"domains": {TWO: {"rate": 10}}})
    assert paths_of(result.items) == sorted(["/", *numbered(13)])
    assert (sorted(new.paths), result.skipped["robots"]) == (sorted(numbered(13)), 1)
    assert span(new.log) > 0.9


def test_a_robots_txt_that_comes_at_the_second_try_is_obeyed(project, site):
    rules = Reply(body="User-agent: *\nDisallow: /closed")
    site.routes["/robots.txt"] = lambda hit: Reply(503) if hit.visit == 1 else rules
    result = project.run(starting_with(site.url("/closed"), site.url("/open")))
    assert [hit.path for hit in site.log] == ["/robots.txt", "/robots.txt", "/open"]
    assert result.skipped["robots"] == 1


def test_a_503_with_a_date_pauses_the_host_until_that_date(project, site):
    dates = {
        "Date": "Fri, 05 Jun 2020 12:00:00 GMT",
        "Retry-After": "Fri, 05 Jun 2020 12:00:01 GMT",
    }
    site.routes["/"] = page(*numbered(4))
    site.routes["/0"] = lambda hit: Reply(503, headers=dates) if hit.visit == 1 else page()
    assert project.run(site.url(), {"defaults": {"concurrency": 1}}).item_count == 5
    assert span(site.hits[site.paths.index("/0") :][:2]) > 0.95


def test_a_site_that_is_back_from_an_outage_does_not_get_the_full_rate_at_once(project, site):
    def answer(_):
        return Reply(500) if 5 < len(site.hits) <= 13 else page()

    site.routes |= {"/": page(*numbered(30)), "*": answer}
    # Retries do not count towards the breaker, so it must open after few first failures.
    limits = {"rate": 100, "concurrency": 1, "breaker": {"consecutive": 2, "cooldown": 0.02}}
    result = project.run(site.url(), {"defaults": limits})
    assert (result.item_count, result.dead_letters) == (31, {})
    assert span(site.hits[13:33]) > 1  # the full rate would need a fifth of that


def test_commands_on_one_store_share_a_hosts_rate_and_a_pause_that_one_was_given(project, site):
    def answer(hit):
        # By now each command has fetched a page, and has more to fetch.
        if hit.path == "/" and hit.visit < 3:
            return all_there()
        if len(site.hits) == 9:
            return Reply(429, headers={"Retry-After": 3})
        return page(*numbered(8))

    async def all_there():
        while site.paths.count("/") < 3:
            await asyncio.sleep(0.01)
        return page(*numbered(8))

    site.routes["*"] = answer
    project.configure(defaults={"rate": 10, "concurrency": 12})
    runs = [project.start("run", site.url(), "--job", job, "-o", f"{job}.jsonl") for job in "abc"]
    assert [run.wait(90) for run in runs] == [0, 0, 0]
    for job in "abc":
        assert paths_of(project.items(f"{job}.jsonl")) == ["/", *numbered(8)]
    paused = site.hits[8].at
    later = [hit for hit in site.hits if hit.at > paused + 2.9]
    assert len(later) >= len(site.hits[9:]) - 6  # the others may each send a few before they hear
    assert span(later) > (len(later) - 4) / 10

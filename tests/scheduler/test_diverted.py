"""Requests that temporary redirects bring to one page."""

from urllib.parse import quote

import pytest
from project import Walker, paths_of, starting_with
from sites import HANG, Reply, numbered, page, redirect, wait_until

from crawler import Download, Request
from crawler.model.spec import Spec
from crawler.model.stored_request import Hop
from crawler.model.task import Task
from crawler.scheduler.diversions import diverted_to

HOME = "http://a.example"
RUN = ("run", "spider.py", "--job", "j", "-o", "items.jsonl")
SPIDER = """
    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
"""


def after(path, *hops, method="GET"):
    hops = tuple(Hop(status, HOME + to, "GET") for status, to in hops)
    url = diverted_to(Task(spec=Spec(HOME + path, method=method), hops=hops))
    return url and url.removeprefix(HOME)


@pytest.mark.parametrize(
    ("path", "location", "url"),
    [
        ("/p/1", "/login?next=/p/1", "/login"),
        ("/p/1", "/login?z=1&next=%2Fp%2F1%2F&a=2", "/login?a=2&z=1"),
        ("/p/1", "/login?to=https%3A%2F%2Fa.example%2Fp%2F1", "/login"),
        ("/p/1", "/login?destination=p/1", "/login"),
        ("/p/1", "/login?back=%2Fauth%3Fnext%3D%252Fp%252F1", "/login"),
        ("/p?a=1&b=2", "/login?next=%2Fp%3Fa%3D1%26b%3D2", "/login"),
        ("/p?a=1&b=2", "/login?next=/p?a=1&b=2", "/login"),
        ("/caf%C3%A9%20x", "/login?next=%2Fcaf%25C3%25A9+x", "/login"),
        ("/", "/login?next=/", "/login"),
        ("/", "/login?next=http://a.example", "/login"),
        ("/", "/view?file=/a/&empty=", "/view?empty=&file=/a/"),
        ("/p/1", "/view?file=/p/10", "/view?file=/p/10"),
        ("/7", "/view?id=7", "/view?id=7"),
    ],
)
def test_a_parameter_that_holds_the_own_path_is_no_part_of_the_url(path, location, url):
    assert after(path, (302, location)) == url


def test_only_a_get_that_a_temporary_redirect_took_away_counts():
    assert after("/old", (301, "/p"), (307, "/in?next=/p"), (308, "/in/?next=/p")) == "/in/"
    assert after("/old", (301, "/a"), (308, "/b")) is None
    assert after("/old", (301, "/p"), (302, "/gate"), (302, "/p")) is None
    assert after("/buy", (303, "/thanks"), method="POST") is None


def divert(site, count, answer):
    site.routes |= {"/": page(*numbered(count))} | dict.fromkeys(numbered(count), answer)


def kept(project):
    return paths_of(project.letters("--reason", "diverted"))


@pytest.mark.parametrize(
    ("count", "status", "letters"), [(2, 302, 0), (3, 303, 3), (5, 307, 5), (5, 301, 0)]
)
def test_three_make_letters_and_the_page_is_still_delivered_once(
    project, site, count, status, letters
):
    divert(site, count, redirect("/login", status))
    result = project.run(site.url())
    assert paths_of(result.items) == ["/", "/login"]
    assert result.dead_letters == ({"diverted": letters} if letters else {})


def test_answers_that_are_no_duplicates_reach_their_callback_too(project, site):
    divert(site, 3, lambda hit: redirect(f"/login?next={quote(hit.path, safe='')}"))
    result = project.run(site.url())
    assert (result.item_count, result.dead_letters) == (4, {"diverted": 3})


def test_start_requests_and_downloads_count(project, site):
    divert(site, 3, redirect("/login"))
    unfiltered = Request(site.url("/1"), dont_filter=True)
    spider = starting_with(site.url("/0"), unfiltered, Download(site.url("/2"), path="file"))
    assert project.run(spider).dead_letters == {"diverted": 3}


@pytest.mark.parametrize("location", ["/closed", "http://127.0.0.2:{}/login"])
def test_a_login_that_may_not_be_fetched_counts(project, site, location):
    class AtHome(Walker):
        allowed_domains = ["127.0.0.1"]

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    divert(site, 3, redirect(location.format(site.port)))
    assert project.run(starting_with(site.url(), base=AtHome)).dead_letters == {"diverted": 3}
    assert sorted(site.paths) == ["/", *numbered(3)]


def test_a_request_that_is_dead_for_another_reason_has_one_letter(project, site):
    divert(site, 3, redirect("/login"))
    site.routes["/login"] = Reply(401)
    assert project.run(site.url()).dead_letters == {"terminal": 3}


@pytest.mark.parametrize("flags", [(), ("--cache",)])
def test_the_summary_names_the_page_and_a_replay_gets_past_it(project, site, flags):
    divert(site, 4, redirect("/login?token=hunter2"))
    project.spider(SPIDER, [site.url()])
    for ran in project.crawl(*RUN, *flags), project.crawl("status"):
        assert f"4 requests to {site.url('/login?token=***')}" in ran.err
        assert "hunter2" not in ran.err

    project.crawl("dlq", "replay", "1")
    project.crawl(*RUN, *flags)
    assert kept(project) == numbered(4)

    divert(site, 4, page())
    project.crawl("dlq", "replay", "--reason", "diverted")
    assert "/login" not in project.crawl(*RUN, *flags).err
    assert (set(paths_of(project.items())) >= set(numbered(4)), kept(project)) == (True, [])


def test_the_count_holds_across_a_kill(project, site):
    divert(site, 4, redirect("/login"))
    site.routes |= {"/2": HANG, "/3": HANG}
    project.spider(SPIDER, [site.url()])
    process = project.start(*RUN)
    wait_until(lambda: site.paths.count("/login") == 2 and project.status()["queued"] == 2)
    process.kill()
    process.wait()
    site.routes |= {"/2": redirect("/login"), "/3": page()}
    project.crawl(*RUN)
    assert kept(project) == numbered(3)


def test_a_fleet_keeps_each_request_once(project, new_site, new_redis):
    hosts = [f"127.0.0.{number}" for number in (1, 2, 3)]
    site = new_site(*hosts)
    starts = [site.url(path, host) for host in hosts for path in numbered(4)]
    site.routes |= {"*": redirect(site.url("/login")), "/login": page()}
    project.configure(store=new_redis().url)
    project.spider(SPIDER, starts)
    assert project.crawl(*RUN, "--workers", 2).code == 0
    assert sorted(letter["url"] for letter in project.letters()) == starts

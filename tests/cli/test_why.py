"""`crawl why` and `crawl skipped`."""

import pytest
from project import Walker, starting_with
from sites import Reply, page, redirect

from crawler import Request
from crawler.store import skips


def why(project, url):
    (answer,) = project.crawl("why", url, "--json").lines
    assert answer["explanation"]
    return answer["state"], answer["reason"], answer["referer"]


def test_each_state_is_told_for_any_spider_and_nothing_is_sent(project, site, either_store):
    class Own(Walker):
        allowed_domains = ("127.0.0.1",)

        async def start(self):
            yield Request(site.url(), dont_filter=True)
            yield Request(site.url("/later?b=2&a=1"), delay=600)

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /staff")
    site.routes["/"] = page("/a", "/gone", "/staff", "/old", "http://other.test/?token=hunter2")
    site.routes |= {"/gone": Reply(404), "/old": redirect("/a", 301)}
    project.run(Own, either_store, job="j", max_time=1.5)
    asked, home = len(site.log), site.url()
    assert {path: why(project, site.url(path)) for path in ("/", "/a#x", "/gone", "/staff")} == {
        "/": ("handled", None, None),
        "/a#x": ("handled", None, None),
        "/gone": ("dead", "terminal", home),
        "/staff": ("skipped", "robots", home),
    }
    assert why(project, site.url("/later?a=1&b=2"))[0] == "queued"
    assert why(project, site.url("/old")) == ("skipped", "copy", home)
    assert why(project, site.url("/never"))[0] == "unknown"
    listed = project.crawl("skipped").out
    assert ("other.test/?token=***" in listed, len(listed.splitlines())) == (True, 4)
    (one,) = project.crawl("skipped", "--reason", "robots", "--json").lines
    assert (one["url"], one["state"], len(site.log)) == (site.url("/staff"), "skipped", asked)


def test_a_link_that_was_skipped_and_later_fetched_is_handled(project, site):
    site.routes["/"] = Reply(body='<a href="/b" data-method="delete">x</a><a href="/a">a</a>')
    site.routes["/a"] = page("/b")
    project.crawl("run", site.url())
    assert (why(project, site.url("/b"))[0], project.crawl("skipped").out) == ("handled", "")


def test_a_link_that_is_no_url_is_listed_once(project, site):
    hrefs = "http://[broken/?a=1", "mailto:ann@example.org", "/a"
    site.routes["/"] = site.routes["/a"] = page(*hrefs)
    project.crawl("run", site.url())
    listed = project.crawl("skipped", "--reason", "invalid", "--json").lines
    assert [(one["url"], one["referer"]) for one in listed] == [(h, site.url()) for h in hrefs[:2]]
    assert why(project, site.url("/a"))[0] == "handled"


def test_a_link_that_waits_for_its_depth_is_queued(project, site):
    site.routes |= {"/": page("/a"), "/a": page("/b", "/c"), "/b": page("/d")}
    project.crawl("run", site.url(), "--job", "j", "--max-depth", 2, "--max-pages", 1)
    assert why(project, site.url("/a"))[0] == "queued"
    project.crawl("run", "--job", "j", "--max-depth", 2)
    assert why(project, site.url("/d")) == ("skipped", "depth", site.url("/b"))


def test_the_list_is_bounded_across_a_resume_and_the_counts_are_not(project, site, monkeypatch):
    monkeypatch.setattr(skips, "MOST_LISTED", 5)
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /no")
    site.routes["/"] = page(*(f"/no{n}" for n in range(8)), "/a")
    site.routes["/a"] = page(*(f"/no{n}" for n in range(8, 16)))
    for pages in 2, None:
        result = project.run(starting_with(site.url()), job="j", max_pages=pages)
    assert (result.skipped, len(project.crawl("skipped", "--json").lines)) == ({"robots": 16}, 5)
    assert why(project, site.url("/no15"))[:2] == ("skipped", "robots")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["why", "tea"], "not a valid URL"), (["skipped", "--reason", "veiw"], '"view"')],
)
def test_a_mistake_is_named(project, words, message):
    ran = project.crawl(*words)
    assert (ran.code, message in ran.err) == (2, True)

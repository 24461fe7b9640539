"""Links that a callback yields at once come to the same as a loop over them."""

import pytest
from project import Walker, starting_with
from sites import page

from crawler import Response


def in_a_loop(self, response):
    yield {"url": response.url}
    for request in response.follow_all(css="a", **self.options):  # noqa: UP028
        yield request


def delegated(self, response):
    yield from response.follow_all(css="a", **self.options)
    yield {"url": response.url}


async def at_once(self, response):
    yield response.follow_all(css="a", **self.options)
    yield {"url": response.url}


def returned(self, response):
    return [{"url": response.url}, response.follow_all(css="a", **self.options)]


@pytest.mark.parametrize("options", [{}, {"priority": 1}], ids=["plain", "with options"])
@pytest.mark.parametrize("parse", [in_a_loop, delegated, at_once, returned])
def test_each_link_is_fetched_or_counted(project, site, parse, options):
    site.routes["/"] = page("/a", "/b", "mailto:x@example.com")
    site.routes |= {"/a": page("/b", "/c", "/a"), "/b": page("/a", "/b"), "/c": page("/a")}
    spider = type("Follower", (Walker,), {"parse": parse, "options": options})
    result = project.run(starting_with(site.url(), base=spider))
    paths = ["/", "/a", "/b", "/c"]
    assert sorted(item["url"] for item in result.items) == [site.url(path) for path in paths]
    assert result.skipped == {"invalid": 1, "duplicate": 5}


def test_a_callback_sees_the_links_that_the_job_has_and_may_ask_for_them_again(project, site):
    class Again(Walker):
        def parse(self, response):
            yield {"links": len(list(response.follow_all(css="a")))}
            for request in response.follow_all(css="a"):
                request.dont_filter = response.url.endswith("/b")
                yield request

    site.routes |= {"/": page("/a", "/b"), "/a": page(), "/b": page("/a")}
    items = project.run(starting_with(site.url(), base=Again)).items
    assert sorted(item["links"] for item in items) == [0, 0, 1, 2]


def test_only_the_links_that_are_left_are_handed_over():
    links = Response.from_html("<a href=1><a href=2><a href=3>").follow_all(css="a")
    assert next(links).url == "https://example.com/1"
    rest, known = links.without({"https://example.com/1", "https://example.com/2"})
    assert ([one.url for one in rest], known, list(links)) == (["https://example.com/3"], 1, [])

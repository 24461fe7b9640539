"""Which way robots.txt and pages travel, and whose refusals are believed."""

import contextlib
import json

import pytest
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page, wait_until

from crawler import CrawlError, Response
from crawler.config.reloading import _reloaded
from crawler.config.settings import Sources
from crawler.model.errors import UsageError


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 451, 502])
def test_spent_proxies_cost_no_page_and_do_not_void_robots_txt(
    project, site, new_site, new_proxy, status
):
    site.routes |= {
        "/": page(*numbered(8)),
        "/robots.txt": Reply(body="User-agent: *\nDisallow: /7"),
    }
    spent = [new_site() for _ in range(1 if status in (404, 502) else 3)]
    for one in spent:
        one.routes = {"*": Reply(status)}
    proxies = [*(one.url() for one in spent), new_proxy().url]
    result = project.run(site.url(), {"proxies": {"urls": proxies}})
    assert (paths_of(result.items), result.dead_letters) == (["/", *numbered(7)], {})
    assert "/7" not in site.paths


def test_a_proxy_that_has_brought_a_page_is_believed(project, site, new_proxy):
    site.routes |= {"/": page("/a"), "/a": page("/b"), "/b": page("/c"), "/c": Reply(402)}
    result = project.run(site.url(), {"proxies": {"urls": [new_proxy().url, new_proxy().url]}})
    assert (result.dead_letters, site.paths.count("/c")) == ({"terminal": 1}, 1)


def test_robots_txt_goes_through_the_proxy_that_the_hook_gives_its_page(project, site, new_proxy):
    proxy, hooked = new_proxy(), []

    class Own(Walker):
        async def on_request(self, request):
            hooked.append(request.url)
            request.proxy = proxy.url
            return Response(request.url) if request.url.endswith("/kept") else None

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    site.routes["/"] = page("/closed")
    project.run(starting_with(site.url("/kept"), site.url(), base=Own))
    assert [(hit.path, hit.source) for hit in site.log] == [
        ("/robots.txt", proxy.source),
        ("/", proxy.source),
    ]
    assert hooked == [site.url("/kept"), site.url()]


def test_a_dead_proxy_of_the_hook_does_not_void_robots_txt(project, site, new_site, new_proxy):
    dead, good = new_site(), new_proxy()
    dead.refuse()
    proxies = iter([dead.url()])

    class Own(Walker):
        async def on_request(self, request):
            request.proxy = next(proxies, good.url)

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /")
    with contextlib.suppress(CrawlError):
        project.run(starting_with(site.url(), base=Own))
    assert site.paths == []


WHOLE = """\
defaults:
  rate: 10/m
domains:
  a.example:
    concurrency: 1
proxies:
  urls:
    - http://one.example:8080
"""


def reloaded(project, text):
    sources = Sources(path := project.write("config.yaml", WHOLE))
    old = sources.load()
    path.write_text(text)
    return _reloaded(sources, old, {path})


def test_a_config_that_is_cut_off_anywhere_is_refused(project):
    for length in range(len(WHOLE) - 1):
        with pytest.raises(UsageError):
            reloaded(project, WHOLE[:length])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("10/m", "20"),
        ("concurrency: 1", "concurrency: 9"),
        ("one.example", "two.example"),
        ("  urls:\n    - http://one.example:8080", "  urls: []"),
        ("8080\n", "8080\nconcurrency: 3"),
    ],
)
def test_an_edit_that_says_what_it_wants_applies(project, old, new):
    text = WHOLE.replace(old, new)
    assert (
        reloaded(project, text).config == Sources(project.write("other.yaml", text)).load().config
    )


def test_a_refused_edit_is_shown_when_quiet(project, site):
    site.routes["/"] = page(*numbered(999))
    project.write("config.yaml", json.dumps({"defaults": {"rate": 1}}))
    process = project.start("run", site.url(), "-q")
    wait_until(lambda: site.paths)
    project.write("config.yaml", "")
    assert wait_until(lambda: "`defaults.rate` is gone from the config" in process.log())

"""The domain key `ignore_params`."""

import itertools

import pytest
from project import paths_of
from sites import Reply, page, redirect

from crawler import CrawlError
from crawler.config.parameters import SESSIONS_AND_TRACKERS, IgnoredParameters

SID = {"defaults": {"ignore_params": ["sid"]}}


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("/a?b=1&PHPSESSID=x&a=%2f", "/a?b=1&a=%2f"),
        ("/a?UTM_Source=x&utm%5Fmedium", "/a"),
        ("/a;JSESSIONID=x;v=2/b;jsessionid=y?c=1", "/a;v=2/b?c=1"),
        ("/a?topic=1;PHPSESSID=x&gclid=1", "/a?topic=1"),
        (f"/a?sid={'f' * 32}", "/a"),
        ("/a?sid=12&q=utm_source=x&my_gclid=1", "/a?sid=12&q=utm_source=x&my_gclid=1"),
        ("/a?f[x]=1&f%5Bx%5D=2&fx=3", "/a?fx=3"),
    ],
)
def test_only_the_named_parameters_are_left_out(given, left):
    ignored = IgnoredParameters([*SESSIONS_AND_TRACKERS, "f[x]"])
    assert ignored.strip(f"http://a.example{given}") == f"http://a.example{left}"


def stamping(site, name="sid"):
    ids = itertools.count()
    site.routes["*"] = lambda _: page(*(f"{to}?{name}={next(ids)}" for to in ("/", "/a", "/b")))
    return ids


def test_the_site_spider_knows_session_ids_and_sends_them(project, site):
    stamping(site, "PHPSESSID")
    assert len(project.crawl("run", site.url(), "-o", "-", "--max-pages", 9).lines) == 3
    assert sorted(site.paths) == ["/", "/a?PHPSESSID=1", "/b?PHPSESSID=2"]


def test_a_spider_ignores_nothing_but_what_its_domain_names(project, site):
    stamping(site)
    other = {"domains": {"other.example": {"ignore_params": "sid"}}}
    assert project.run(site.url(), other, max_pages=9).item_count == 9
    own = {"domains": {"127.0.0.1": {"ignore_params": "S?D"}}}
    assert project.run(site.url(), own, max_pages=9).item_count == 3
    with pytest.raises(CrawlError, match="one parameter's name"):
        project.run(site.url(), {"defaults": {"ignore_params": "a,b"}})


def test_they_do_not_count_where_redirects_end(project, site, either_store):
    site.routes |= {"/": page("/a", "/r", "/own"), "/r": redirect("/a?sid=1", 301)}
    site.routes["/own"] = redirect("/own?sid=2")
    result = project.run(site.url(), SID | either_store)
    assert paths_of(result.items) == ["/", "/a", "/own?sid=2"]


def test_a_login_with_a_new_id_each_time_is_still_noticed(project, site):
    site.routes["/"] = page("/1", "/2", "/3")
    site.routes |= {f"/{n}": redirect(f"/login?sid={n}") for n in (1, 2, 3)}
    project.run(site.url(), SID, job="j")
    assert project.status()["dead_letters"] == {"diverted": 3}


@pytest.mark.parametrize("configs", [({}, SID), (SID, {})])
def test_a_job_resumed_with_other_parameters_repeats_no_item(project, site, either_store, configs):
    site.routes |= {"/": page("/a?sid=1"), "/a?sid=1": page("/b"), "/b": page("/a?sid=1")}
    project.run(site.url(), configs[0] | either_store, job="j", max_pages=2)
    result = project.run(site.url(), configs[1] | either_store, job="j")
    assert paths_of(result.items) == ["/", "/a?sid=1", "/b"]


def test_a_new_session_id_each_night_is_no_change(project, site, either_store):
    def night():
        options = {"job": "j", "again": True, "changes": "changes.jsonl"}
        changes = project.run(site.url(), SID | either_store, **options).changes
        return {kind: count for kind, count in changes.items() if count}

    stamping(site)
    assert [night(), night()] == [{"added": 3}, {}]
    usual, special = site.routes["*"], {"/a": Reply(500), "/b": page(title="new")}
    site.routes["*"] = lambda hit: special.get(hit.path[:2]) or usual(hit)
    assert night() == {"changed": 1, "unconfirmed": 1}
    (change,) = project.items("changes.jsonl")
    assert (change["key"], change["before"]) == ({"url": site.url("/b")}, {"title": "page"})

"""The same content under another URL gives one item. Equal content alone is not enough."""

import itertools

import pytest
from project import paths_of
from sites import Reply, page, redirect

from crawler import SiteSpider
from crawler.config.parameters import looks_random

TEXT = "The night shift prepares the store, signs the log and counts the crates of {} again."


def article(name, canonical=None, title=None, more=""):
    head = f'<link rel="canonical" href="{canonical}">' if canonical else ""
    return Reply(body=f"<title>{title or name}</title>{head}<body><p>{TEXT.format(name)}</p>{more}")


def found(project, site):
    return paths_of(project.run(SiteSpider(site.url()), job="j", max_pages=300).items)


@pytest.mark.parametrize("copy", ["/tea?ref=home", "/drinks/tea", "/t/7"])
def test_of_a_copy_and_its_canonical_page_the_latter_is_kept(project, site, copy):
    site.routes |= {"/": page(copy, "/tea"), copy: article("tea", "/tea")}
    site.routes["/tea"] = Reply(body=article("tea", "/tea").body, delay=0.2)
    assert found(project, site) == ["/", "/tea"]
    (why,) = project.crawl("why", site.url(copy), "--json").lines
    assert (why["reason"], site.url("/tea") in why["explanation"]) == ("copy", True)


def test_a_copy_may_differ_in_a_label(project, site):
    site.routes["/"] = page("/tea", "/drinks/tea")
    for path in "/tea", "/drinks/tea":
        site.routes[path] = article("tea", "/tea", more=f"<div>{len(path)}ms</div>")
    assert found(project, site) == ["/", "/tea"]


def test_a_copy_is_kept_if_its_canonical_page_never_comes(project, site):
    site.routes |= {"/": page("/a", "/gone"), "/a": article("tea", "/gone"), "/gone": Reply(404)}
    assert found(project, site) == ["/", "/a"]


@pytest.mark.parametrize("form", ["/p/{}", "/?post={}", "/?page={}"])
def test_a_careless_canonical_link_loses_no_page(project, site, form):
    paths = [form.format(n) for n in range(4)]
    menu = "".join(f'<a href="{path}">{"menu " * 3}{n}</a>' for n, path in enumerate(paths))
    for n, path in enumerate(["/", *paths]):
        site.routes[path] = article("tea", "/", "Shop", f"{menu}<b>only{n}</b>")
    assert found(project, site) == sorted(["/", *paths])


@pytest.mark.parametrize("form", ["/p/{}", "/item?id={}", "/item?size={}"])
def test_pages_that_are_merely_equal_are_all_kept(project, site, form):
    paths = [form.format(n) for n in range(30)]
    site.routes |= {"/": page(*paths), "*": article("soon")}
    assert found(project, site) == sorted(["/", *paths])


@pytest.mark.parametrize("query", ["page=1", "offset=0", "q="])
@pytest.mark.parametrize("is_equal", [True, False])
def test_a_first_page_is_a_copy_if_it_is_equal(project, site, query, is_equal):
    first = f"/list?{query}"
    site.routes |= {"/": page(first, "/list"), "/list": article("tea")}
    site.routes[first] = article("tea", more="" if is_equal else "<p>Sencha")
    assert found(project, site) == ["/", "/list", *[first] * (not is_equal)]


def test_a_filter_that_is_added_again_and_again_comes_to_an_end(project, site):
    def shop(hit):
        again = f"{hit.path}{'&' if '?' in hit.path else '?'}facet=green"
        return article("tea", more=f'<a href="{again}">Green</a>')

    site.routes["*"] = shop
    assert (found(project, site), site.paths) == (["/"], ["/", "/?facet=green"])


def test_a_copy_is_known_after_a_resume(project, site, either_store):
    site.routes |= {"/": article("tea", more='<a href="/home">x</a>')}
    site.routes["/home"] = article("tea", "/", more='<a href="/home">x</a>')
    project.crawl("run", site.url(), "--job", "j", "--max-pages", 1)
    assert paths_of(project.crawl("run", "--job", "j", "-o", "-").lines) == ["/"]


def test_www_gives_only_what_the_other_name_lacks(project, site, dns):
    dns.update(dict.fromkeys(["tea.test", "www.tea.test"], "127.0.0.1"))
    bare, www = (site.url("", host) for host in dns)
    site.routes["/"] = page(*(host + path for path in ("/same", "/other") for host in (www, bare)))
    site.routes["/same"] = article("tea", more='<a href="/deep">x</a>')
    site.routes["/other"] = lambda hit: article(hit.host, title="Other")
    items = project.run(SiteSpider(bare), {"allow_private": True}).items
    wanted = [bare + path for path in ("/", "/deep", "/other", "/same")]
    assert sorted(item["url"] for item in items) == [*wanted, f"{www}/other"]
    assert site.paths.count("/deep") == 1


def test_start_urls_that_end_at_one_page_give_it_once(project, site):
    site.routes |= {"/": redirect("/main", 301), "/main": page("/main", "/")}
    items = project.run(SiteSpider(site.url(), site.url("/main"))).items
    assert paths_of(items) == ["/main"]


def test_an_endless_path_ends_though_its_pages_quote_it_and_the_time(project, site):
    clock, names = itertools.count(), ["shop/", "help/", "news/", "jobs/"]
    anchors = "".join(f'<a href="{name}">{name}</a>' for name in names)
    site.routes["*"] = lambda hit: article(hit.path, title="Hm", more=f"{anchors}<i>{next(clock)}")
    site.routes["/"] = page(*names)
    found(project, site)
    assert len(site.paths) <= 1 + 4 + 16


def test_a_path_that_repeats_a_name_is_followed_while_its_pages_differ(project, site):
    paths = ["/" + "a/" * depth for depth in range(7)]
    for depth, path in enumerate(paths):
        site.routes[path] = article(f"level{depth}", title="A", more='<a href="a/">x</a>')
    site.routes["*"] = Reply(404)
    assert found(project, site) == paths


@pytest.mark.parametrize(
    ("value", "is_random"),
    [
        ("9f86d081884c7d659a2feaa0c55ad015", True),
        ("123e4567-e89b-12d3-a456-426614174000", True),
        ("ta0pt6dlmkuvp8n1qq6s6ls4t1", True),
        ("Zx8Kq2LmP0vBn7Rt_w4YhQ", True),
        ("lit3py55t21z5v55vlm25s55", True),
        ("opening-keynote-day-one", False),
        ("2024-06-12-track-b-room-4", False),
        ("IntroToWebAssemblyAndRust", False),
        ("internationalisation", False),
        ("a1b2c3", False),
    ],
)
def test_a_session_id_is_known_by_its_look(value, is_random):
    assert looks_random(value) == is_random

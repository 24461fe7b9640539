"""Links, redirects, headers and cookies that are legal or common, and easy to get wrong."""

import base64

import pytest
from project import paths_of
from sites import Reply, page, redirect


@pytest.mark.parametrize(
    ("links", "fetched"),
    [
        (["/id/xY", "/id/Xy", "/id?v=a", "/id?v=A"], ["/id/xY", "/id/Xy", "/id?v=a", "/id?v=A"]),
        (["", "#", "javascript:history.back()", "/last"], ["/last"]),
        (["\n  /two\r\n/lines\n"], ["/two/lines"]),
    ],
    ids=["letter case", "links to nowhere", "line breaks"],
)
def test_links_lead_to_the_pages_that_a_browser_would_open(project, site, links, fetched):
    site.routes["/"] = page(*links)
    result = project.run(site.url())
    assert sorted(site.paths) == paths_of(result.items) == sorted(["/", *fetched])


def test_the_escapes_in_a_location_are_sent_as_they_came(project, site):
    target = "/r%26d/a%2Fb?back=%2Fhome%3Fa%3D1"
    site.routes["/"] = redirect(target)
    assert paths_of(project.run(site.url()).items) == [target]
    assert site.paths == ["/", target]


def test_a_relative_base_starts_from_where_the_redirect_ended(project, site):
    site.routes["/"] = redirect("/docs/v2/intro")
    site.routes["/docs/v2/intro"] = Reply(body='<base href="../all/"><a href="index">Index</a>')
    project.run(site.url())
    assert site.paths == ["/", "/docs/v2/intro", "/docs/all/index"]


def test_a_header_of_many_kilobytes_is_read(project, site):
    site.routes["/"] = page(title="read", headers={"Link": "</a.css>; rel=preload, " * 1500})
    assert [item["title"] for item in project.run(site.url()).items] == ["read"]


def test_a_page_that_breaks_off_inside_a_tag_keeps_its_links(project, site):
    site.routes["/"] = Reply(body=page("/next", title="cut").body + "<meta")
    assert [item["title"] for item in project.run(site.url()).items] == ["cut", "page"]


@pytest.mark.parametrize(
    ("expires", "sent"),
    [
        ("Sat, 01 Aug 2093 10:00:00 GMT+0200 (CEST)", {"other=a+b/c=", "cart=new"}),
        ("Friday, 02-Jan-70 00:00:00 GMT", {"other=a+b/c="}),
    ],
    ids=["future", "past"],
)
def test_a_later_cookie_replaces_or_deletes_only_the_one_of_its_name(project, site, expires, sent):
    cookies = [("Set-Cookie", "cart=old"), ("Set-Cookie", "other=a+b/c=")]
    site.routes["/"] = page("/change", headers=cookies)
    site.routes["/change"] = page("/look", headers={"Set-Cookie": f"cart=new; expires={expires}"})
    project.run(site.url())
    before, after = (set(hit.headers["Cookie"].split("; ")) for hit in site.hits[1:])
    assert (before, after) == ({"cart=old", "other=a+b/c="}, sent)


def test_a_login_in_the_start_url_follows_a_redirect_within_its_origin(project, site):
    site.routes |= {"/": page("/before"), "/before": redirect(site.url("/after"), 301)}
    ran = project.crawl("run", site.url().replace("//", "//ann:hunter2@"), "-o", "-")
    assert [item["url"] for item in ran.lines] == [site.url(), site.url("/after")]
    login = "Basic " + base64.b64encode(b"ann:hunter2").decode()
    assert [hit.headers.get("Authorization") for hit in site.hits] == [login] * 3

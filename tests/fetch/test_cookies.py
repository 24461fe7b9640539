"""Cookies' dates, and bytes that are not UTF-8 in what we send back."""

from datetime import UTC, datetime

import pytest
from sites import Reply, page

from crawler.fetch.cookies.rfc6265 import parse_cookie_date, parse_set_cookie

ODD = b"caf\xe9\xff \xc3\xa9".decode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("Tue, 03 Mar 2099 08:04:05 GMT", "2099-03-03 08:04:05"),
        ("Tue, 03 Mar 2099 08:04:05 GMT-0500 (EST)", "2099-03-03 08:04:05"),
        ("Tuesday, 03-MARCH-69 8:4:5 PST", "2069-03-03 08:04:05"),
        ("Thu, 01-Jan-70 00:00:01 GMT", "1970-01-01 00:00:01"),
        ("Mon, 01-Jan-0001 00:00:00 GMT", "2001-01-01 00:00:00"),
        ("Tue Mar  3 08:04:05 2099", "2099-03-03 08:04:05"),
        ('"08:04:05am 2099/mar/3rd"', "2099-03-03 08:04:05"),
        ("1 Jan 1601 00:00:00", "1601-01-01 00:00:00"),
        ("1 Jan 1600 00:00:00", None),
        ("30 Feb 2099 00:00:00", None),
        ("3 Mar 2099 24:00:00", None),
        ("3 Mar 2099 08:04:60", None),
        ("3 Mar 2099 08:04:055", None),
        ("3 Mar 20999 08:04:05", None),
        ("3 Mar 2099", None),
        ("2099-03-03T08:04:05Z", None),
        ("\u0663 Mar 2099 08:04:05", None),
        ("", None),
    ],
)
def test_a_date_is_read_as_rfc_6265_says(text, date):
    seconds = date and datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()
    assert parse_cookie_date(text) == seconds


@pytest.mark.parametrize(
    ("attributes", "expires"),
    [
        ("Max-Age=5; Expires=1 Jan 1970 00:00:01", 105),
        ("Max-Age=soon; Expires=1 Jan 1970 00:00:01", 1),
        ("Max-Age=5; Max-Age=7; Max-Age=", 107),
        ("Expires=1 Jan 1970 00:00:01; Expires=never", 1),
        ("Max-Age=-" + "9" * 5000, 100 - 1e18),
        ("Expires=never", None),
    ],
    ids=range(6),
)
def test_the_last_lifetime_that_can_be_read_counts(attributes, expires):
    assert parse_set_cookie(f"a=1; {attributes}", "a.example", "/", 100).expires == expires


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_cookie_that_is_not_utf_8_goes_back_unchanged_after_a_resume_too(
    project, site, new_redis, store
):
    if store == "redis":
        project.configure(store=new_redis().url)
    site.routes["/"] = page("/a", headers={"Set-Cookie": f"{ODD}={ODD}"})
    site.routes["/a"] = page("/b")
    project.crawl("run", site.url(), "--job", "j", "--max-pages", 2)
    assert site.paths == ["/", "/a"]
    project.crawl("run", site.url(), "--job", "j")
    assert [hit.headers["Cookie"] for hit in site.hits[1:]] == [f"{ODD}={ODD}"] * 2


def test_validators_that_are_not_utf_8_go_back_unchanged(project, site):
    site.routes["/"] = Reply(body="hello", headers={"ETag": f'"{ODD}"', "Last-Modified": ODD})
    for _ in range(2):
        project.crawl("run", site.url(), "--revalidate")
    headers = site.hits[1].headers
    assert (headers["If-None-Match"], headers["If-Modified-Since"]) == (f'"{ODD}"', ODD)

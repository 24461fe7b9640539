"""Which cookies are kept and for how long, and bytes that are not UTF-8 in what we send back."""

import json
from datetime import UTC, datetime

import pytest
from sites import Reply, page

from crawler.fetch.cookies.jar import Jar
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
        ("Max-Age=-" + "9" * 5000, 100),
        ("Max-Age=" + "9" * 5000, 100 + 400 * 86400),
        ("Expires=1 Jan 2099 00:00:00", 400 * 86400),
        ("Expires=never", None),
    ],
    ids=range(8),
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


SHOP = "https://shop.example"


async def open_jar(stored=None, host="shop.example"):
    """A jar's cookies for one host, over `stored`, which stands for the job's namespaces."""
    stored = {} if stored is None else stored

    async def load(names):
        return [dict(stored.get(name, {})) for name in names]

    def save(name, key, value):
        namespace = stored.setdefault(name, {})
        namespace.pop(key, None) if value is None else namespace.update({key: value})

    return await Jar(load, save).open(host, "direct")


def sent(held, path="/", now=0):
    return held.header(SHOP + path, {}, {}, now)


async def test_a_host_only_cookie_and_a_domain_cookie_are_two_after_a_resume_too():
    held = await open_jar(stored := {})
    held.take(["id=wide; Domain=shop.example", "id=own"], f"{SHOP}/", 0)
    held = await open_jar(stored)
    assert sent(held) == "id=wide; id=own"
    held.take(["id=; Max-Age=0"], f"{SHOP}/", 0)
    assert sent(await open_jar(stored)) == "id=wide"


@pytest.mark.parametrize(
    ("header", "after"),
    [
        ("id=new; Domain=shop.example", "id=new"),
        ("id=; Domain=shop.example; Max-Age=0", ""),
        ("id=own", "id=old; id=own"),
        ("id=; Max-Age=0", "id=old"),
    ],
)
async def test_a_domain_cookie_that_a_released_version_stored_is_still_that_cookie(header, after):
    old = {"name": "id", "value": "old", "domain": "shop.example", "host_only": False}
    stored = {"cookies:shop.example": {'["direct","/","id"]': json.dumps(old)}}
    held = await open_jar(stored)
    assert sent(held) == "id=old"
    held.take([header], f"{SHOP}/", 0)
    assert sent(held) == sent(await open_jar(stored)) == after


@pytest.mark.parametrize(("login", "path"), [("", "/{}/"), ("; HttpOnly", "/")])
async def test_the_cookie_that_was_used_longest_ago_is_evicted(login, path):
    held = await open_jar(stored := {})
    held.take([f"login=k7{login}"], f"{SHOP}/", 0)
    for n in range(1, 300):
        assert "login=k7" in sent(held, path.format(n), n)
        held.take([f"seen{n}=1"], SHOP + path.format(n), n + 0.5)
    names = {cookie.name for cookie in (await open_jar(stored)).all(300)}
    assert names == {"login", *(f"seen{n}" for n in range(121, 300))}


@pytest.mark.parametrize(
    ("date", "expires", "lifetime"),
    [
        ("1 Jan 1980 10:00:00", "1 Jan 1980 11:00:00", 3600),
        ("1 Jan 2060 10:00:00", "1 Jan 2060 09:00:00", -3600),
        ("1 Jan 2030 00:00:01", "1 Jan 2030 00:00:01", 0),
        ("today", "1 Jan 2030 00:01:00", 60),
    ],
)
def test_expires_goes_by_the_servers_clock(date, expires, lifetime):
    now = parse_cookie_date("1 Jan 2030 00:00:00")
    cookie = parse_set_cookie(f"a=1; Expires={expires}", "a.example", "/", now, date)
    assert cookie.expires - now == lifetime


def test_a_site_whose_clock_is_wrong_keeps_its_login_in_the_cache_too(project, site):
    cookie = "id=k7; Expires=Tue, 01 Jan 1980 11:00:00 GMT"
    headers = {"Date": "Tue, 01 Jan 1980 10:00:00 GMT", "Set-Cookie": cookie}
    site.routes["/"] = page(headers=headers)
    for path in "/a", "/b":
        project.spider(f"def parse(self, r): yield r.follow({path!r})", [site.url()])
        project.crawl("run", "spider.py", "--cache")
    assert site.paths == ["/", "/a", "/b"]
    assert [hit.headers["Cookie"] for hit in site.hits[1:]] == ["id=k7"] * 2


@pytest.mark.parametrize(
    ("header", "is_kept"),
    [
        ("__Secure-a=1; Secure; Domain=shop.example", True),
        ("__secure-a=1", False),
        ("__Host-a=1; Secure; Path=/", True),
        ("__Host-a=1; Secure", False),
        ("__Host-a=1; Secure; Path=/; Domain=shop.example", False),
        ("=__Host-a; Secure; Path=/", False),
    ],
)
def test_a_prefix_binds_a_cookie(header, is_kept):
    assert bool(parse_set_cookie(header, "shop.example", "/", 0)) == is_kept


async def test_plain_http_neither_sets_nor_replaces_a_secure_cookie():
    held = await open_jar()
    held.take(["id=k7; Secure"], f"{SHOP}/", 0)
    held.take(["id=guest", "other=1; Secure", "plain=1"], "http://shop.example/", 0)
    assert sent(held) == "id=k7; plain=1"
    held.take(["id=guest"], f"{SHOP}/", 0)
    assert sent(held) == "id=guest; plain=1"

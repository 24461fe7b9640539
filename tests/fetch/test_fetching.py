import gzip
import zlib

import brotli
import pytest
from project import Walker, paths_of, starting_with
from sites import DROP, HANG, Reply, most_in_any, numbered, page, redirect

from crawler import CrawlError, Request
from crawler.fetch.decoding import zstd

HTML = "<title>Café</title>".encode()


def test_a_site_is_crawled_once_over(project, site):
    site.routes["/"] = page("/a", "/a#top", "b?y=2&x=1", "/b?x=1&y=2", "/%61", "mailto:a@b.example")
    site.routes["/a"] = page("/", "/c")
    result = project.run(site.url())
    assert sorted(site.paths) == paths_of(result.items) == ["/", "/a", "/b?y=2&x=1", "/c"]
    assert result.finished
    assert result.skipped["invalid"] == 1
    assert site.hits[0].headers["User-Agent"].startswith("crawler/")
    assert site.hits[1].headers["Referer"] == site.url()


def test_the_rate_and_concurrency_of_a_domain_hold(project, site):
    site.routes |= {"/": page(*numbered(40)), "*": page(delay=0.1)}
    project.run(site.url(), {"defaults": {"rate": 20, "concurrency": 2}})
    assert len(site.hits) == 41
    assert site.most_at_once <= 2
    assert most_in_any(site.log, 1) <= 23


def test_an_entry_shares_one_limit_among_its_subdomains(project, site, dns):
    dns |= {"a.shop.test": "127.0.0.1", "b.shop.test": "127.0.0.1"}
    site.routes["*"] = page(delay=0.02)
    urls = [site.url(path, host) for host in dns for path in numbered(8)]
    project.run(starting_with(*urls), {"domains": {"shop.test": {"concurrency": 1}}})
    assert (len(site.hits), site.most_at_once) == (16, 1)


def test_higher_priorities_go_first_even_past_a_long_queue(project, site):
    class Eager(Walker):
        def parse(self, response):
            if response.url.endswith("/0"):
                yield response.follow("/urgent", priority=5)

    site.routes["*"] = page(delay=0.01)
    requests = [Request(site.url(path)) for path in numbered(150)]
    spider = starting_with(*requests, Request(site.url("/first"), priority=9), base=Eager)
    project.run(spider, {"defaults": {"concurrency": 1}})
    assert site.paths[0] == "/first"
    assert site.paths.index("/urgent") < 60


def test_depth_and_other_sites_are_counted_skips(project, new_site):
    class Home(Walker):
        allowed_domains = ["127.0.0.1"]

    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes |= {"/": page("/1", site.url("/away", "127.0.0.2")), "/1": page("/2")}
    result = project.run(starting_with(site.url(), base=Home), max_depth=1)
    assert site.paths == ["/", "/1"]
    assert result.skipped == {"offsite": 1, "depth": 1}


def test_max_pages_is_exact_and_the_job_goes_on_from_there(project, site):
    site.routes["/"] = page(*numbered(30))
    first = project.run(site.url(), job="j", max_pages=7)
    assert (first.pages, first.finished, len(site.hits)) == (7, False, 7)
    assert project.run(site.url(), job="j").pages == len(site.hits) == 31


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_aiohttp_never_sends_a_request_again_by_itself(project, site, method):
    site.routes["/drop"] = DROP
    request = Request(site.url("/drop"), method=method, retry={"max_attempts": 1})
    project.run(starting_with(site.url(), request))
    assert site.paths.count("/drop") == 1


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(HTML, mtime=0)),
        ("X-Gzip", gzip.compress(HTML, mtime=0) + b"\n"),
        ("gzip", gzip.compress(HTML[:9], mtime=0) + gzip.compress(HTML[9:], mtime=0)),
        ("deflate", zlib.compress(HTML)),
        ("deflate", raw_deflate(HTML)),
        ("br", brotli.compress(HTML)),
        ("zstd", zstd.compress(HTML)),
        ("deflate, br", brotli.compress(zlib.compress(HTML))),
        ("identity", HTML),
        ("utf-8", HTML),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_content_coding_is_undone(project, site, coding, body):
    site.routes["/"] = Reply(body=body, headers={"Content-Encoding": coding})
    assert project.run(site.url()).items[0]["title"] == "Café"


@pytest.mark.parametrize(
    ("kind", "body", "title"),
    [
        ("text/html; charset=iso-8859-1", b"<title>\x80 5</title>", "€ 5"),
        ("text/html", '<meta charset="shift_jis"><title>①日本</title>'.encode("cp932"), "①日本"),
        ("text/html; charset=gb2312", "<title>镕</title>".encode("gbk"), "镕"),
        ("text/html; charset=latin1", "<title>é</title>".encode("utf-8-sig"), "é"),
        ("text/html", "<title>é</title>".encode("utf-16"), "é"),
        ("text/html; charset=nonsense", HTML, "Café"),
    ],
)
def test_page_encodings_are_read_as_browsers_read_them(project, site, kind, body, title):
    site.routes["/"] = Reply(body=body, headers={"Content-Type": kind})
    assert project.run(site.url()).items[0]["title"] == title


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort",
        Reply(body=gzip.compress(HTML * 99)[:-12], headers={"Content-Encoding": "gzip"}),
        Reply(body=brotli.compress(HTML * 99)[:-3], headers={"Content-Encoding": "br"}),
        b"not http at all\r\n\r\n",
        DROP,
        HANG,
        Reply(408),
        Reply(429),
        Reply(502),
    ],
    ids=["cut", "cut gzip", "cut br", "garbage", "drop", "hang", "408", "429", "502"],
)
def test_a_transient_failure_is_retried(project, site, answer):
    site.routes["/"] = lambda hit: answer if hit.visit == 1 else page(title="whole")
    result = project.run(site.url(), {"defaults": {"timeout": 1}})
    assert [item["title"] for item in result.items] == ["whole"]
    assert site.paths == ["/", "/"]


def test_size_is_limited_after_decompression(project, site):
    bomb = Reply(body=gzip.compress(b" " * 2**24), headers={"Content-Encoding": "gzip"})
    site.routes |= {"/": page("/bomb", "/big"), "/bomb": bomb, "/big": Reply(body=b" " * 200_000)}
    result = project.run(site.url(), {"defaults": {"max_body": "100KB"}})
    assert result.dead_letters == {"too_large": 2}


def test_urls_are_sent_as_a_browser_would(project, site):
    links = [
        "/a%2Fb?q=%2F%7e&z=1&a=2",
        "/sp ace/é?x=é",
        "\\back\\slash",
        " /tab\tbed ",
        "/x/../y//z",
    ]
    site.routes["/"] = page(*links, "http://[broken", "/old")
    latin = Reply(
        body=b'<a href="/\xe9?q=\xe9">', headers={"Content-Type": "text/html; charset=latin1"}
    )
    site.routes["/old"] = latin
    project.run(site.url())
    assert set(site.paths) - {"/", "/old"} == {
        "/a%2Fb?q=%2F%7e&z=1&a=2",
        "/sp%20ace/%C3%A9?x=%C3%A9",
        "/back/slash",
        "/tabbed",
        "/y//z",
        "/%C3%A9?q=%E9",
    }


@pytest.mark.parametrize("cookie", ["a=x/y==", 'a="quoted"', 'a={"k":[1,2]}', "a[b]=1 2", "a="])
def test_cookies_go_back_byte_for_byte_and_outlast_the_run(project, site, cookie):
    site.routes["/"] = page("/next", headers={"Set-Cookie": f"{cookie}; Path=/; SameSite=Lax"})
    project.run(site.url(), job="j", max_pages=1)
    project.run(site.url(), job="j")
    assert site.hits[1].headers["Cookie"] == cookie


def test_a_redirect_passes_a_cookie_gate_and_keeps_its_history(project, site):
    class Historian(Walker):
        def parse(self, response):
            yield {"history": response.history, "asked": response.request.url, "url": response.url}

    site.routes["/"] = lambda hit: page() if "Cookie" in hit.headers else redirect("/gate")
    site.routes["/gate"] = redirect("/#top", **{"Set-Cookie": "ok=1"})
    (item,) = project.run(starting_with(site.url(), base=Historian)).items
    assert item == {
        "history": [site.url(), site.url("/gate")],
        "asked": site.url(),
        "url": site.url(),
    }


def test_redirects_to_one_page_give_it_once_and_loops_end(project, site):
    site.routes["/"] = page("/x", "/y", "/loop", "/bytes", "/ftp")
    site.routes |= {"/x": redirect("/end"), "/y": redirect("/end"), "/loop": redirect("/loop")}
    site.routes |= {"/bytes": redirect("/caf\udce9"), "/ftp": redirect("file:///etc/passwd")}
    result = project.run(site.url())
    assert paths_of(result.items) == ["/", "/caf%E9", "/end"]
    assert result.dead_letters == {"redirect_loop": 1, "terminal": 1}
    assert site.paths.count("/loop") == 21


def test_credentials_and_bodies_stay_behind_on_a_redirect(project, new_site):
    home, abroad = new_site(), new_site()
    home.routes |= {"/": redirect("/same", 307), "/same": redirect(abroad.url(), 303)}
    headers = {"Authorization": "Bearer 1", "X-Api-Key": "2", "X-Plain": "3"}
    project.run(starting_with(Request(home.url(), form={"a": 1}, headers=headers)))
    same, (other,) = home.hits[1], abroad.hits
    assert (same.method, same.body, same.headers["Authorization"]) == ("POST", b"a=1", "Bearer 1")
    assert (other.method, other.body, other.headers["X-Plain"]) == ("GET", b"", "3")
    assert not {"Authorization", "X-Api-Key", "Content-Type"} & set(other.headers)


def test_robots_txt_is_obeyed_through_a_bom_and_a_redirect(project, site):
    rules = "\ufeffUser-agent: crawler\r\nDisallow: /no\r\nAllow: /no/yes\r\n"
    site.routes |= {"/robots.txt": redirect("/rules"), "/rules": Reply(body=rules)}
    site.routes |= {"/": page("/no", "/no/yes", "/via"), "/via": redirect("/no/more")}
    result = project.run(site.url())
    assert sorted(site.paths) == ["/", "/no/yes", "/rules", "/via"]
    assert result.skipped["robots"] == 2


def test_pages_wait_while_robots_txt_fails(project, site):
    site.routes["/robots.txt"] = lambda hit: Reply(503 if hit.visit < 3 else 404)
    project.run(site.url())
    assert [hit.path for hit in site.log] == ["/robots.txt"] * 3 + ["/"]


def test_an_origin_whose_robots_txt_stays_down_is_given_up_alone(project, new_site):
    down, up = new_site(), new_site()
    down.routes["/robots.txt"] = Reply(500)
    config = {"defaults": {"breaker": {"give_up_after": 0.3}}}
    result = project.run(starting_with(down.url(), up.url()), config)
    assert (result.pages, result.dead_letters, down.hits) == (1, {"host_down": 1}, [])


def test_crawl_delay_lowers_the_rate(project, site):
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nCrawl-delay: 0.25\n")
    site.routes["/"] = page(*numbered(5))
    project.run(site.url(), {"defaults": {"rate": 100, "burst": 10}})
    assert site.hits[-1].at - site.hits[0].at > 1


def test_a_public_site_cannot_lead_to_a_private_address(project, new_site, dns, monkeypatch):
    monkeypatch.setattr("crawler.scheduler.scope.is_private", lambda host: host == "127.0.0.2")
    site = new_site("127.0.0.1", "127.0.0.2")
    dns |= {"public.test": "127.0.0.1", "inside.test": "127.0.0.2"}
    inside = [site.url("/name", "inside.test"), site.url("/address", "127.0.0.2")]
    site.routes |= {"/": page(*inside, "/via"), "/via": redirect(site.url("/hop", "inside.test"))}
    start = site.url("/", "public.test")
    assert project.run(start).skipped["private"] == 3
    assert {hit.host for hit in site.log} == {"public.test"}
    assert project.run(start, {"allow_private": True}).pages == 4


def test_a_mistyped_host_ends_with_its_cause(project, dns):
    with pytest.raises(CrawlError, match=r"DNS lookup of shpo\.test failed"):
        project.run("http://shpo.test/")


def test_a_bad_certificate_gets_one_try_and_is_named(project, tls_site):
    (project.folder / "config.yaml").unlink()
    ran = project.crawl("run", tls_site.url())
    assert ran.code == 1
    assert "TLS certificate is not valid" in ran.err
    (letter,) = project.letters()
    assert [attempt["error"][:4] for attempt in letter["attempts"]] == ["tls:"]

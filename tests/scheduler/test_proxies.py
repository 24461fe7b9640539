import base64
from collections import Counter

import pytest
from programs import free_port
from project import Walker, environment, starting_with
from sites import Reply, most_in_any, numbered, page, redirect, wait_until

from crawler import CrawlError, Request

KINDS = ["http", "socks5"]


def through(*proxies, **settings):
    return {"proxies": {"urls": [proxy.url for proxy in proxies], **settings}}


@pytest.mark.parametrize("kind", KINDS)
def test_real_proxies_carry_http_and_https(project, site, tls_site, new_proxy, kind):
    proxy = new_proxy(kind)
    site.routes["/"] = page(tls_site.url())
    project.configure(proxies={"urls": ["${PROXY}"]})
    project.spider("def parse(self, r): yield from r.follow_all(css='a')", [site.url()])
    ran = project.crawl("run", "spider.py", env=environment(PROXY=proxy.url, **tls_site.trust))
    assert ran.code == 0
    assert [hit.source for hit in site.log + tls_site.log] == [proxy.source] * 4
    assert not any("Proxy-Authorization" in hit.headers for hit in site.log + tls_site.log)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("secure", [False, True])
def test_wrong_credentials_end_the_run_and_are_never_shown(
    project, site, tls_site, new_proxy, kind, secure
):
    wrong = new_proxy(kind, password="right").url.replace("right", "hunter2")
    target = tls_site if secure else site
    ran = project.crawl("run", target.url(), "-v", "-s", f"proxies.urls=[{wrong}]")
    assert (ran.code, "rejects our credentials" in ran.err, target.log) == (1, True, [])
    assert "hunter2" not in ran.err + ran.out + project.stored_bytes().decode("latin-1")


def test_a_password_is_nowhere_after_a_troubled_crawl(project, site, new_proxy):
    dead = f"http://user:hunter2-secret@127.0.0.1:{free_port()}"
    project.configure(proxies={"urls": [new_proxy().url, new_proxy("socks5").url, dead]})
    nowhere = f"https://127.0.0.1:{free_port()}/"
    site.routes |= {"/": page("/403", "/500", nowhere), "*": lambda hit: Reply(int(hit.path[1:]))}
    project.spider("def parse(self, r): yield from r.follow_all(css='a')", [site.url()])
    commands = [["run", "spider.py", "-v"], ["dlq", "show", 1, 2, 3], ["status"], ["report"]]
    commands += [["check", site.url()], ["proxies", "check", site.url()]]
    runs = [project.crawl(*words) for words in commands]
    assert [ran.code for ran in runs] == [0] * 6
    everything = "".join(ran.out + ran.err for ran in runs).encode() + project.stored_bytes()
    assert b"hunter2" not in everything
    assert base64.b64encode(b"user:hunter2-secret") not in everything
    assert [line.split()[1] for line in runs[-1].out.splitlines()[1:]] == ["ok", "ok", "dead"]


def test_a_banned_proxy_rests_across_a_restart_and_the_limit_spans_all(project, site, new_proxy):
    proxies = [new_proxy(kind) for kind in (*KINDS, "http")]
    site.routes["/"] = page(*numbered(40))
    site.routes["*"] = lambda hit: Reply(403) if hit.source == proxies[0].source else page()
    config = through(*proxies) | {"defaults": {"rate": 25, "concurrency": 1}}
    project.run(site.url(), config, job="j", max_pages=20)
    result = project.run(site.url(), config, job="j")
    assert (result.item_count, result.dead_letters) == (41, {})
    assert sum(hit.status == 403 for hit in site.hits) == 1
    shares = Counter(hit.source for hit in site.hits)
    assert min(shares[proxy.source] for proxy in proxies[1:]) > 15
    assert most_in_any(site.log, 1) <= 28


def test_a_proxy_rests_when_it_fails_where_others_get_through(project, site, new_proxy):
    bad, good = new_proxy(), new_proxy()
    site.routes["/"] = page(*numbered(40))
    site.routes["*"] = lambda hit: Reply(502) if hit.source == bad.source else page()
    result = project.run(site.url(), through(bad, good) | {"defaults": {"rate": 25}})
    assert (result.item_count, result.dead_letters) == (41, {})
    assert project.status()["domains"][0]["resting"] == 1
    assert sum(hit.status == 502 for hit in site.hits) < 8


def test_flaky_pages_rest_no_proxy(project, site, new_proxy):
    flaky = numbered(30)[::4]
    site.routes["/"] = page(*numbered(30))
    site.routes["*"] = lambda hit: Reply(500) if hit.path in flaky and hit.visit == 1 else page()
    config = through(new_proxy(), new_proxy())
    config["defaults"] = {"concurrency": 1, "retry": {"base_delay": 1, "jitter": "none"}}
    assert project.run(site.url(), config).item_count == 31
    assert project.status()["domains"][0]["resting"] == 0


@pytest.mark.parametrize("count", [0, 1, 3])
def test_forbidden_pages_do_not_use_up_the_pool(project, site, new_proxy, count):
    secrets = [f"/secret{n}" for n in range(4)]
    links = [link for n, secret in enumerate(secrets) for link in (secret, f"/a{n}", f"/b{n}")]
    site.routes |= {"/": page(*links)} | dict.fromkeys(secrets, Reply(403))
    result = project.run(site.url(), through(*(new_proxy() for _ in range(count))))
    assert (result.item_count, result.dead_letters) == (9, {"forbidden": 4})
    refusals = Counter((hit.path, hit.source) for hit in site.hits if hit.status == 403)
    assert set(refusals.values()) == {1}
    assert project.status()["domains"][0]["resting"] == 0


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_wall_stops_the_knocking(project, site, new_proxy, count):
    site.routes["*"] = lambda hit: page(*numbered(300)) if len(site.hits) < 10 else Reply(403)
    config = through(*(new_proxy() for _ in range(count)))
    config["defaults"] = {"rate": 50, "breaker": {"cooldown": 0.5, "give_up_after": 1.5}}
    result = project.run(site.url(), config)
    assert sum(hit.status == 403 for hit in site.hits) < 25
    assert result.pages + sum(result.dead_letters.values()) == 301


def test_each_identity_has_its_own_cookies_and_headers(project, site, new_proxy):
    first, second = new_proxy(), new_proxy("socks5")
    site.routes["*"] = lambda hit: page(*numbered(8), headers={"Set-Cookie": f"me={hit.source}"})
    config = {"proxies": {"urls": [{"url": first.url, "headers": {"X-Who": "first"}}, second.url]}}
    config["domains"] = {"127.0.0.1": {"concurrency": 1, "cookies": {"currency": "EUR"}}}
    project.run(site.url(), config)
    for hit in site.hits[2:]:
        assert hit.headers["Cookie"] == f"me={hit.source}; currency=EUR"
        assert ("X-Who" in hit.headers) == (hit.source == first.source)


def test_a_spider_can_name_a_block_that_comes_as_200(project, site, new_proxy):
    class Wary(Walker):
        def is_blocked(self, response):
            return "captcha" in response.text

    good, bad = new_proxy(), new_proxy()
    site.routes["*"] = lambda hit: page(*numbered(6), title="captcha" * (hit.source == bad.source))
    result = project.run(starting_with(site.url(), base=Wary), through(good, bad))
    assert [item["title"] for item in result.items] == [None] * 7


def test_a_session_waits_for_its_own_identity(project, site, new_proxy):
    site.routes |= {
        "/": page(*numbered(5)),
        "/2": lambda hit: Reply(403 if hit.visit == 1 else 200),
    }
    config = through(new_proxy(), new_proxy(), cooldown=1)
    result = project.run(starting_with(Request(site.url(), session="ann")), config)
    assert result.item_count == 6
    assert len({hit.source for hit in site.hits}) == 1
    refused, served = (hit for hit in site.hits if hit.path == "/2")
    assert served.at - refused.at > 0.9


def test_a_rotating_gateway_never_rests(project, site, new_proxy):
    site.routes |= {
        "/": lambda hit: page("/no") if hit.visit == 3 else Reply(403),
        "/no": Reply(403),
    }
    result = project.run(site.url(), through(new_proxy("socks5"), rotating=True))
    assert (result.item_count, result.dead_letters) == (1, {"forbidden": 1})
    assert site.paths == ["/"] * 3 + ["/no"] * 3


def test_a_domain_can_have_its_own_proxies_or_none(project, new_site, new_proxy):
    site, shared, own = new_site("127.0.0.1", "127.0.0.2", "127.0.0.3"), new_proxy(), new_proxy()
    domains = {"127.0.0.2": {"proxies": "none"}, "127.0.0.3": through(own)}
    spider = starting_with(*(site.url("/", f"127.0.0.{n}") for n in (1, 2, 3)))
    project.run(spider, through(shared) | {"domains": domains})
    sources = {hit.host: hit.source for hit in site.log}
    assert sources == {
        "127.0.0.1": shared.source,
        "127.0.0.2": "127.0.0.1",
        "127.0.0.3": own.source,
    }


def test_the_crawl_waits_while_every_proxy_is_dead(project, site, new_proxy):
    proxy = new_proxy()
    site.routes["/"] = page(*numbered(30))
    project.configure(defaults={"rate": 20}, **through(proxy))
    process = project.start("run", site.url(), "-o", "items.jsonl")
    wait_until(lambda: len(site.hits) > 3)
    proxy.stop()
    wait_until(lambda: "every proxy is dead" in process.log())
    proxy.start()
    assert (process.wait(60), len(project.items())) == (0, 31)
    assert {hit.source for hit in site.log} == {proxy.source}


def test_an_empty_list_is_never_a_direct_crawl(project, site):
    project.write("list.txt", "# none yet\n")
    with pytest.raises(CrawlError, match="lists no proxy"):
        project.run(site.url(), {"proxies": {"file": "list.txt"}})
    assert site.log == []


def test_a_cookie_gate_opens_through_several_proxies(project, site, new_proxy):
    site.routes["/"] = lambda hit: page() if "Cookie" in hit.headers else redirect("/gate")
    site.routes["/gate"] = redirect("/", **{"Set-Cookie": "ok=1"})
    assert project.run(site.url(), through(new_proxy(), new_proxy())).item_count == 1
    assert site.paths == ["/", "/gate", "/"]


def test_a_probe_takes_no_login_through_another_identity(project, site, new_proxy):
    site.routes["/secret"] = Reply(403)
    login = {"session": "ann", "cookies": {"sid": "1"}, "headers": {"Authorization": "x"}}
    spider = starting_with(Request(site.url(), **login), Request(site.url("/secret"), delay=0.5))
    project.run(spider, through(*(new_proxy() for _ in range(3))))
    first, probe = (hit for hit in site.hits if hit.path == "/")
    assert probe.source != first.source
    assert not {"Cookie", "Authorization"} & set(probe.headers)


def test_a_sites_own_407_is_not_the_proxys(project, site, new_proxy):
    site.routes["/order"] = Reply(407)
    spider = starting_with(site.url(), Request(site.url("/order"), method="POST"))
    assert project.run(spider, through(new_proxy())).dead_letters == {"terminal": 1}
    assert site.paths.count("/order") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_dead_host_behind_a_proxy_ends_with_its_cause(project, new_proxy, kind):
    with pytest.raises(CrawlError, match=r"never answered.*cannot reach the site"):
        project.run(f"http://127.0.0.1:{free_port()}/", through(new_proxy(kind)))

"""What the machine brings: its proxy variables, its addresses and its terminal's encoding."""

import asyncio
import errno
import os
import socket

import pytest
from aiohttp.abc import AbstractResolver
from programs import free_port
from project import environment, starting_with
from sites import Reply, page

from crawler import CrawlError
from crawler.config.conflicts import conflicts
from crawler.config.settings import Sources
from crawler.fetch.transport.http1 import resolver

ON = {"proxies": {"from_environment": True}}


def test_each_scheme_takes_its_variable_and_no_proxy_goes_direct(
    project, site, tls_site, new_site, new_proxy, monkeypatch
):
    plain, secure, exempt = new_proxy("http"), new_proxy("socks5"), new_site("127.0.0.2")
    monkeypatch.setenv("http_proxy", plain.url)
    monkeypatch.setenv("HTTPS_PROXY", secure.url)
    monkeypatch.setenv("NO_PROXY", "a.test, 127.0.0.2")
    spider = starting_with(site.url(), tls_site.url(), exempt.url())
    assert project.run(spider, ON | {"defaults": {"tls": {"verify": "ca.pem"}}}).item_count == 3
    sources = [{hit.source for hit in one.log} for one in (site, tls_site, exempt)]
    assert sources == [{plain.source}, {secure.source}, {"127.0.0.1"}]
    assert b"hunter2" not in project.stored_bytes()


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("shop.test", "www.shop.test", True),
        (".Shop.test", "shop.test", True),
        ("<local>,*.shop.test", "www.shop.test", True),
        ("shop.test:8080", "shop.test", True),
        ("shop.test", "myshop.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("::1", "[::1]", True),
        ("[::1]:80", "[::1]", True),
        ("*", "shop.test", True),
        ("", "shop.test", False),
    ],
)
def test_no_proxy_is_read_in_its_usual_forms(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (not Sources(given=ON).load().route(host).proxies) is is_direct


def test_a_list_wins_over_the_environment_and_a_domain_over_both(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "b.test,api.a.test")
    shared = {"urls": ["127.0.0.1:2"], "from_environment": True}
    settings = Sources(given={"proxies": shared, "domains": {"a.test": ON}}).load()
    assert [settings.route(host).proxies[0].port for host in ("a.test", "b.test")] == [1, 2]
    assert "NO_PROXY names api.a.test" in next(conflicts(settings))


def test_a_bad_variable_is_named_but_not_shown(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "ftp://user:hunter2@127.0.0.1:1")
    assert not Sources().load().proxies
    with pytest.raises(CrawlError, match="HTTP_PROXY") as raised:
        Sources(given=ON).load()
    assert "hunter2" not in str(raised.value)


def test_unused_variables_are_mentioned_once(project, site):
    env = environment(HTTP_PROXY=f"http://user:hunter2@127.0.0.1:{free_port()}")
    ran = project.crawl("run", site.url(), env=env)
    assert (ran.code, ran.err.count("HTTP_PROXY is set but not used")) == (0, 1)
    assert "hunter2" not in ran.err
    decided = project.crawl("check", "-s", "proxies.from_environment=false", env=env)
    assert "HTTP_PROXY" not in decided.err


def test_a_program_hears_of_unused_variables_once(project, site, monkeypatch, caplog):
    monkeypatch.setenv("all_proxy", f"127.0.0.1:{free_port()}")
    assert [project.run(site.url()).item_count for _ in range(2)] == [1, 1]
    assert caplog.text.count("all_proxy is set but not used") == 1


@pytest.fixture
def failing_connects(monkeypatch):
    """Takes a test of a socket. Those that pass it get EADDRNOTAVAIL when they connect."""
    real = socket.socket.connect

    def install(fails):
        def connect(self, address):
            if fails(self):
                raise OSError(errno.EADDRNOTAVAIL, os.strerror(errno.EADDRNOTAVAIL))
            return real(self, address)

        monkeypatch.setattr(socket.socket, "connect", connect)

    return install


@pytest.fixture
def no_ipv6(failing_connects):
    failing_connects(lambda one: one.family == socket.AF_INET6)


@pytest.mark.parametrize("host", ["[::1]", "six.test"])
def test_an_ipv6_host_is_given_up_on_a_machine_without_ipv6(project, site, dns, no_ipv6, host):
    dns["six.test"] = "::1"
    result = project.run(starting_with(site.url(), site.url(host=host)))
    assert (result.item_count, result.dead_letters) == (1, {"host_down": 1})
    assert "no IPv6" in project.letters()[0]["explanation"]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_an_ipv6_proxy_is_dead_on_a_machine_without_ipv6(
    project, site, no_ipv6, scheme, monkeypatch
):
    # uvloop would connect to a SOCKS proxy without Python's sockets.
    monkeypatch.setattr("crawler.embedding.run_on_fastest_loop", asyncio.run)
    config = {"proxies": {"urls": [f"{scheme}://[::1]:{free_port()}"], "cooldown": 0.05}}
    with pytest.raises(CrawlError, match="no IPv6"):
        project.run(site.url(), config)


def test_unusable_addresses_do_not_hide_why_the_others_fail(project, no_ipv6, monkeypatch, caplog):
    class Both(AbstractResolver):
        async def resolve(self, host, port=0, family=0):
            return [{"host": one, "port": port} for one in ("::1", "::1", "127.0.0.1")]

        async def close(self):
            pass

    monkeypatch.setattr(resolver, "system_resolver", Both)
    with pytest.raises(CrawlError):
        project.run(f"http://both.test:{free_port()}/")
    assert "connection refused" in caplog.text


def test_running_out_of_ports_still_uses_no_attempt(project, site, failing_connects):
    shortages = [True]
    failing_connects(lambda one: one.type == socket.SOCK_STREAM and shortages and shortages.pop())
    result = project.run(site.url(), {"defaults": {"retry": {"max_attempts": 1}}})
    assert (result.item_count, shortages) == (1, [])


def test_no_command_fails_on_text_that_stdout_cannot_encode(project, site):
    site.routes |= {
        "/": page(title="café 日本", headers={"Content-Type": "text/html;charset=utf-8"})
    }
    site.routes["/404"] = Reply(404)
    project.configure(user_agent="café 日本")
    body = "def parse(self, r):\n    print(r.text)\n    raise ValueError('café 日本')"
    project.spider(body, [site.url(), site.url("/404")])
    env = environment(PYTHONIOENCODING="ascii")
    assert "caf\\xe9" in project.crawl("run", "spider.py", env=env).out
    for words in ["check"], ["dlq", "list"], ["dlq", "show", 1, 2]:
        ran = project.crawl(*words, env=env)
        assert (ran.code, "caf\\xe9" in ran.out) == (0, True), words
    for words in ["status"], ["jobs"], ["report", "-o", "-"]:
        assert project.crawl(*words, env=env).code == 0, words

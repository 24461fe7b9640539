import asyncio
import time

import pytest
from multidict import CIMultiDict

from crawler.config.models import DomainSettings
from crawler.config.proxy_list import parse_proxy
from crawler.fetch.client import Client
from crawler.fetch.cookies.jar import Jar
from crawler.fetch.transport.protocol import RawRequest
from crawler.model import urls
from crawler.scheduler.outcomes import Kind
from crawler.scheduler.proxies.identities import Identity


def status(code):
    return b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % code


def post(reply, url="http://127.0.0.1:{}/", proxy=None, headers=(), stall=0):
    """One POST. The site or proxy is a server that sends `reply(received)` and hangs up."""

    async def serve(reader, writer):
        received = await reader.read(9999)
        await asyncio.sleep(0.02)
        writer.write(reply(received))
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            port = server.sockets[0].getsockname()[1]
            target = url.format(port)
            identity = Identity("one", proxy and parse_proxy(f"{proxy}://127.0.0.1:{port}"))
            limits = DomainSettings(connect_timeout=0.4)
            where, fields = urls.locate(target), CIMultiDict(headers)
            request = RawRequest("POST", target, *where, fields, b"", identity, False, limits, 0.4)
            request.is_first_contact = True
            client = Client(1)
            asyncio.get_running_loop().call_soon(time.sleep, stall)
            try:
                return await client.fetch(request)
            finally:
                await client.close()

    return asyncio.run(main())


def relay(tunnel, code):
    return lambda received: status(tunnel if received.startswith(b"CONNECT") else code)


def test_a_proxy_without_tunnels_is_not_blamed_for_the_sites_error():
    assert post(relay(501, 500), proxy="http").status == 500


@pytest.mark.parametrize(
    ("tunnel", "code", "kind", "sent"),
    [
        (502, 500, Kind.NO_ROUTE, True),
        (501, 407, Kind.PROXY_FAULT, True),
        (407, 407, Kind.PROXY_FAULT, False),
    ],
)
def test_what_is_blamed_on_a_proxy_says_whether_it_may_have_been_sent(tunnel, code, kind, sent):
    outcome = post(relay(tunnel, code), proxy="http")
    assert (outcome.kind, outcome.sent) == (kind, sent)


@pytest.mark.parametrize("proxy", [None, "http"])
def test_a_stall_of_ours_counts_against_no_deadline(proxy):
    assert post(lambda _: status(200), proxy=proxy, stall=0.6).status == 200


@pytest.mark.parametrize("error", [ValueError, KeyError, RuntimeError])
@pytest.mark.parametrize("proxy", [None, "http"])
def test_a_bug_in_the_transport_is_raised(monkeypatch, error, proxy):
    def broken(*_):
        raise error

    monkeypatch.setattr("crawler.fetch.transport.http1.pool._destination", broken)
    with pytest.raises(error):
        post(lambda _: status(200), proxy=proxy)


@pytest.mark.parametrize(
    "request_",
    [
        {"headers": {"X": "a\r\nb"}},
        {"url": "http://a%3Ab:c@127.0.0.1:{}/"},
        {"url": f"https://{'a' * 70}.test/", "proxy": "http"},
        {"url": f"http://{'a.' * 200}test/", "proxy": "socks5"},
    ],
)
def test_a_request_that_cannot_be_written_fails_alone(request_):
    outcome = post(lambda _: status(200), **request_)
    assert (outcome.kind, outcome.sent) == (Kind.TERMINAL, False)


@pytest.mark.parametrize("proxy", [None, "http", "socks4", "socks5"])
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"\x05",
        b"\x05\x00\x05\x00\x00\x09",
        b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\nzz\r\n",
        b"HTTP/1.1 200 X\r\nContent-Length: " + b"0" * 5000 + b"9\r\n\r\na",
    ],
    ids=range(5),
)
def test_whatever_a_peer_sends_is_an_outcome(proxy, reply):
    url = "https://127.0.0.1:{}/" if proxy else "http://127.0.0.1:{}/"
    assert post(lambda _: reply, url, proxy).kind in (
        Kind.TRANSIENT,
        Kind.NO_ROUTE,
        Kind.PROXY_FAULT,
    )


def test_cookies_outlive_a_reload_until_they_are_committed_and_then_follow_the_job():
    job, noted, url = {}, [], "http://www.shop.test/"

    async def load(names):
        return [dict(job.get(name, {})) for name in names]

    async def reloaded(jar):
        jar.forget(["img.shop.test"])
        return (await jar.open("www.shop.test", "me")).header(url, {}, {}, 0)

    async def main():
        jar = Jar(load, lambda *change: noted.append(change))
        login = await jar.open("www.shop.test", "me")
        assert await reloaded(jar) == ""
        login.take(["id=1; Domain=shop.test"], url, 0)
        assert (await jar.open("www.shop.test", "me")).header(url, {}, {}, 0) == "id=1"
        assert await reloaded(jar) == "id=1"
        for namespace, key, value in noted:
            job.setdefault(namespace, {})[key] = value
        assert await reloaded(jar) == "id=1"
        del job["cookies:shop.test"]  # another process logged out
        assert await reloaded(jar) == ""

    asyncio.run(main())

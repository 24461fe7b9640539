"""HTTP/2 against a scripted site, for the faults, and against nginx."""

import asyncio
import contextlib
import gzip
import socket
import ssl
import struct
import subprocess
import sys
from collections import Counter
from random import Random

import programs
import pytest
from http2_sites import (
    CANCEL,
    HTTP_1_1_REQUIRED,
    INTERNAL_ERROR,
    MAX_STREAMS,
    PING,
    REFUSED_STREAM,
    Http2Site,
    answer,
    body,
    frame,
    goaway,
    head,
    reset,
    settings,
)
from multidict import CIMultiDict
from project import paths_of, starting_with
from sites import Reply, numbered, page, redirect, wait_until

from crawler import CrawlError, Download, Request, Spider
from crawler.config.models import DomainSettings
from crawler.config.proxy_list import parse_proxy
from crawler.fetch.client import Client
from crawler.fetch.transport.http1.parser import ResponseParser
from crawler.fetch.transport.protocol import Fault, RawRequest
from crawler.model import urls
from crawler.scheduler.outcomes import Kind
from crawler.scheduler.proxies.identities import Identity

KEYS = {"http2": True, "tls": {"verify": "ca.pem"}}
CONFIG = {"robots": False, "defaults": KEYS}


@pytest.fixture
def certificate(project, authority):
    authority.cert_pem.write_to_path("ca.pem")
    issued = authority.issue_cert("127.0.0.1", "site.test")
    issued.private_key_and_cert_chain_pem.write_to_path("site.pem")
    return project.folder / "site.pem"


@pytest.fixture
def new_h2(certificate):
    sites = []

    def start(protocols=("h2", "http/1.1"), version=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        context.set_alpn_protocols(protocols)
        context.maximum_version = version
        sites.append(Http2Site(context))
        return sites[-1]

    yield start
    for site in sites:
        site.close()


@pytest.fixture
def h2(new_h2):
    return new_h2()


@pytest.fixture
async def client():
    async with contextlib.aclosing(Http2Client(16)) as client:
        yield client


class Http2Client(Client):
    aclose = Client.close

    def get(self, url, method="GET", headers=(), proxy=None, acquire=lambda: 0, **fields):
        identity, limits = Identity("one", proxy and parse_proxy(proxy)), DomainSettings(**KEYS)
        where, headers = urls.locate(url), CIMultiDict(headers)
        request = RawRequest(method, url, *where, headers, b"", identity, False, limits, 20)
        for name, value in fields.items():
            setattr(request, name, value)
        return self.fetch(request, acquire)


def in_groups_of(count):
    """A script that answers none until so many requests wait."""
    barrier = asyncio.Barrier(count)

    async def script(asked):
        await barrier.wait()
        return answer(asked.stream, asked.path.encode())

    return script


def only_failure(project, url, config):
    """The explanation of its dead letter."""
    with pytest.raises(CrawlError, match="every request failed") as raised:
        project.run(url, config)
    return str(raised.value)


def connections(site):
    return [asked.connection for asked in site.asked]


async def test_requests_that_leave_together_share_one_connection_which_is_kept(h2, client):
    h2.script = in_groups_of(8)
    for _ in range(2):
        answers = await asyncio.gather(*(client.get(h2.url(path)) for path in numbered(8)))
        assert [one.body.decode() for one in answers] == numbered(8)
    assert connections(h2) == [1] * 16


async def test_the_servers_limit_on_streams_holds_from_the_first_request(h2, client):
    h2.greeting, h2.script = settings({MAX_STREAMS: 2}), in_groups_of(5)
    answers = await asyncio.gather(*(client.get(h2.url(path)) for path in numbered(5)))
    assert [one.status for one in answers] == [200] * 5
    assert max(Counter(connections(h2)).values()) == 2


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (settings({MAX_STREAMS: 0}), "refused"),
        (settings() + goaway(0), "refused"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "protocol"),
        (b"", "timeout"),
    ],
    ids=range(4),
)
async def test_a_server_that_starts_badly_is_sent_no_request(h2, client, greeting, cause):
    h2.greeting = greeting
    outcome = await client.get(h2.url(), timeout=20 if greeting else 0.1)
    assert (outcome.kind, outcome.cause, outcome.sent) == (Kind.TRANSIENT, cause, False)
    assert h2.asked == []


async def test_a_request_has_the_headers_of_http1_without_those_of_a_connection(h2, client):
    given = {"Host": "other.test", "Connection": "close", "TE": "gzip", "X-Own": " é "}
    url = h2.url("/a%2Fb?c=[d]").replace("//", "//me:secret@")
    assert (await client.get(url, "POST", given, body=b"abc")).status == 200
    assert h2.asked[0].fields == [
        (":method", "POST"),
        (":scheme", "https"),
        (":authority", "other.test"),
        (":path", "/a%2Fb?c=[d]"),
        ("x-own", "é"),
        ("content-length", "3"),
        ("authorization", "Basic bWU6c2VjcmV0"),
    ]
    assert h2.asked[0].body == b"abc"


@pytest.mark.parametrize("headers", [{"X": "a\r\nb"}, {":path": "/other"}])
async def test_a_request_that_cannot_be_written_fails_alone(h2, client, headers):
    bad, good = await asyncio.gather(client.get(h2.url(), headers=headers), client.get(h2.url()))
    assert (bad.kind, bad.sent, good.status, len(h2.asked)) == (Kind.TERMINAL, False, 200, 1)


@pytest.mark.parametrize("fields", [{"repeatable": False}, {"rotating": True}])
async def test_some_requests_get_a_connection_to_themselves(h2, client, fields):
    await client.get(h2.url())
    h2.script = in_groups_of(2)
    await asyncio.gather(client.get(h2.url(), **fields), client.get(h2.url(), **fields))
    assert sorted(connections(h2)) == [1, 2, 3]


async def test_a_connection_that_has_timed_out_gets_no_more_requests(h2, client):
    await client.get(h2.url())
    h2.script = lambda asked: asked.connection > 1 and answer(asked.stream)
    waiting = asyncio.create_task(client.get(h2.url()))
    assert (await client.get(h2.url(), timeout=0.1)).cause == "timeout"
    assert (await client.get(h2.url())).status == 200
    h2._loop.call_soon_threadsafe(h2.asked[0].writer.write, answer(3) + answer(5))
    assert (await waiting).status == 200


async def test_an_unwanted_body_is_cancelled_and_the_connection_stays(h2, client):
    h2.script = lambda asked: head(asked.stream) + body(asked.stream, b"x", asked.visit > 1)
    assert (await client.get(h2.url(), wants_body=lambda _: False)).body == b""
    assert (await client.get(h2.url())).body == b"x"
    assert (h2.resets, connections(h2)) == ([(1, CANCEL)], [1, 1])


async def test_a_request_whose_connection_ends_while_it_awaits_its_token_is_recalled(h2, client):
    h2.script = lambda asked: goaway(1) + answer(1)
    first = asyncio.create_task(client.get(h2.url()))
    await asyncio.sleep(0)
    outcome = await client.get(h2.url(), acquire=lambda: 0 if first.done() else 0.001)
    assert (outcome.kind, outcome.sent, len(h2.asked)) == (Kind.RECALLED, False, 1)


async def test_answers_that_came_before_a_reset_are_not_lost_by_writing(h2, client):
    async def answer_and_reset():
        writer, at_once = h2.asked[0].writer, struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
        writer.write(goaway(1) + answer(1, b"whole"))
        writer.transport.abort()
        await writer.wait_closed()

    def acquire():  # all of it happens while our loop is busy
        asyncio.run_coroutine_threadsafe(answer_and_reset(), h2._loop).result()
        return 0

    h2.script = lambda _: None
    first = asyncio.create_task(client.get(h2.url()))
    await asyncio.to_thread(wait_until, lambda: h2.asked)
    second = await client.get(h2.url(), acquire=acquire)
    assert ((await first).body, second.kind, second.sent) == (b"whole", Kind.RECALLED, False)


@pytest.mark.parametrize(("start", "cause"), [(b"", "reset"), (head(1), "body")], ids=range(2))
async def test_a_connection_that_is_closed_never_ends_an_answer(h2, client, start, cause):
    h2.script = lambda asked: asked.writer.write(start) or asked.writer.close()
    outcome = await client.get(h2.url())
    assert (outcome.kind, outcome.cause, outcome.sent) == (Kind.TRANSIENT, cause, True)


async def test_a_flood_costs_its_connection_and_the_next_request_gets_another(h2, client):
    h2.script = lambda asked: answer(1) if asked.visit > 1 else frame(PING, 0, bytes(8)) * 10**5
    assert "floods" in (await client.get(h2.url())).words
    assert (await client.get(h2.url())).status == 200


async def test_the_address_guard_holds_for_a_connection_that_is_open(h2, client, dns):
    dns["site.test"] = "127.0.0.1"
    url, h2.script = h2.url(host="site.test"), in_groups_of(2)
    assert (await client.get(url, public_only=True)).kind is Kind.PRIVATE
    trusted = asyncio.create_task(client.get(url))
    await asyncio.to_thread(wait_until, lambda: h2.asked)
    assert (await client.get(url, public_only=True)).kind is Kind.PRIVATE
    assert ((await client.get(url)).private, (await trusted).private) == (True, True)
    assert connections(h2) == [1, 1]


@pytest.mark.parametrize("kind", ["http", "socks5"])
@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])  # in 1.2 the server speaks at once
async def test_each_proxy_has_its_own_connection(new_h2, client, new_proxy, kind, version):
    site, proxies = new_h2(version=ssl.TLSVersion[version]), [new_proxy(kind), new_proxy(kind)]
    site.script = in_groups_of(4)
    await asyncio.gather(*(client.get(site.url(), proxy=one.url) for one in proxies * 2))
    sources = {(one.connection, one.writer.get_extra_info("peername")[0]) for one in site.asked}
    assert sorted(source for _, source in sources) == [one.source for one in proxies]
    assert not [one for one in site.asked if "proxy-authorization" in one.headers]


async def test_http1_is_spoken_without_agreement_without_tls_and_for_an_upgrade(
    new_h2, site, client
):
    old, new = new_h2(["http/1.1"]), new_h2()
    answers = await asyncio.gather(
        *(client.get(one.url()) for one in (old, old, old, site)),
        client.get(new.url(), headers={"Upgrade": "websocket"}, takes_over=lambda *_: False),
    )
    assert [one.status for one in answers] == [200] * 5
    assert (len(old.hits), len(site.hits), len(new.hits), new.asked) == (3, 1, 1, [])


def test_a_routine_goaway_uses_no_attempt(project, h2):
    h2.script = lambda asked: asked.stream == 1 and goaway(1) + answer(1)
    spider = starting_with(*map(h2.url, numbered(6)))
    config = {"robots": False, "defaults": KEYS | {"retry": {"max_attempts": 1}}}
    assert paths_of(project.run(spider, config).items) == numbered(6)
    assert sorted(one.path for one in h2.asked if one.stream == 1) == numbered(6)


@pytest.mark.parametrize(
    ("failure", "sendings", "reasons"),
    [
        (reset(1, REFUSED_STREAM), 2, []),
        (goaway(0), 2, []),
        (reset(1, INTERNAL_ERROR), 1, ["unsafe"]),
        (goaway(1, INTERNAL_ERROR), 1, ["unsafe"]),
        (reset(1, HTTP_1_1_REQUIRED), 1, ["unsafe"]),
    ],
    ids=range(5),
)
def test_a_post_is_sent_again_only_if_it_was_not_processed(project, h2, failure, sendings, reasons):
    def script(asked):
        is_failing = asked.method == "POST" and asked.visit == 1
        asked.writer.write(failure if is_failing else answer(1))
        asked.writer.close()

    h2.script = script

    class Ordering(Spider):
        start_urls = [h2.url("/form")]

        def parse(self, response):
            yield Request(h2.url("/order"), form={"n": "1"})

    result = project.run(Ordering, CONFIG)
    assert (len(h2.asked) - 1, h2.hits) == (sendings, [])
    assert list(result.dead_letters) == reasons


@pytest.mark.parametrize("refusal", [lambda _: goaway(0), lambda n: reset(n, REFUSED_STREAM)])
def test_a_site_that_refuses_every_stream_is_asked_only_as_often_as_allowed(project, h2, refusal):
    h2.script = lambda asked: refusal(asked.stream)
    failure = only_failure(project, h2.url(), CONFIG)
    assert (len(h2.asked), "did not take the request" in failure) == (3, True)


@pytest.mark.parametrize("demand", [reset(1, HTTP_1_1_REQUIRED), goaway(0, HTTP_1_1_REQUIRED)])
def test_a_site_that_asks_for_http1_gets_it_from_then_on(project, h2, demand):
    h2.script, h2.routes["/"] = lambda _: demand, page("/next")
    assert paths_of(project.run(h2.url(), CONFIG).items) == ["/", "/next"]
    assert (len(h2.asked), h2.paths) == (1, ["/", "/next"])


@pytest.mark.parametrize("refusal", [Reply(505), Reply(426), settings(), b""], ids=range(4))
def test_a_site_that_refuses_http1_gets_a_letter_that_names_the_key(project, new_h2, refusal):
    site = new_h2(["h2"])
    site.routes = {"*": refusal}
    failure = only_failure(project, site.url(), {"defaults": KEYS | {"http2": False}})
    assert "`http2: true`" in failure
    assert paths_of(project.run(site.url(), {"defaults": KEYS}).items) == ["/"]


def test_a_site_that_agrees_to_http1_and_hangs_up_does_not(project, h2):
    h2.routes = {"*": b""}
    failure = only_failure(project, h2.url(), {"defaults": KEYS | {"http2": False}})
    assert "http2" not in failure


def test_frames_are_never_taken_for_a_page_with_no_status_line():
    with pytest.raises(Fault) as raised:
        ResponseParser(may_lack_head=True).feed(settings({MAX_STREAMS: 100}) + goaway(0, 1))
    assert "`http2: true`" in raised.value.words


def test_a_missing_extra_is_named_before_any_request(project, h2, monkeypatch):
    monkeypatch.setitem(sys.modules, "jh2", None)
    with pytest.raises(CrawlError, match="needs the extra `http2`: pip install jh2"):
        project.run(h2.url(), CONFIG)
    assert (h2.asked, h2.log) == ([], [])


def test_a_crawl_without_the_key_neither_offers_nor_imports_it(project, h2):
    project.configure(defaults=KEYS | {"http2": False})
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); "
    code += "from crawler.cli.main import main; main()"
    ran = subprocess.run([sys.executable, "-c", code, "run", h2.url()], capture_output=True)
    assert (h2.paths, h2.asked, b"transport.http1" in ran.stdout) == (["/"], [], True)
    assert b"http2" not in ran.stdout
    assert b"jh2" not in ran.stdout


@pytest.fixture
def nginx(project, site, servers, certificate):
    """In front of `site`. It ends a connection after ten requests, and serves only HTTP/2."""
    rules = f"""
        ssl_certificate {certificate}; ssl_certificate_key {certificate}; keepalive_requests 10;
        http2_max_concurrent_streams 4; client_max_body_size 0; proxy_buffering off;
        gzip on; gzip_min_length 1; if ($server_protocol != HTTP/2.0) {{ return 505; }}
    """
    upstream = site.url("")
    servers.append(
        programs.nginx_server(project.folder / "nginx", upstream, "", rules, "ssl http2")
    )
    return servers[-1]


def test_nginx_is_asked_once_for_each_page_and_its_archive_replays(project, site, nginx):
    site.routes["/"] = redirect("/all", **{"Set-Cookie": "id=1"})
    site.routes["/all"] = page(*numbered(60))
    config = {"defaults": KEYS | {"concurrency": 16, "retry": {"max_attempts": 1}}}
    items = project.run(nginx.url, config, archive="site.warc.gz").items
    assert sorted(site.paths) == sorted(["/", *paths_of(items)])
    assert (len(items), {hit.headers.get("Cookie") for hit in site.hits[1:]}) == (61, {"id=1"})
    nginx.stop()
    replayed = project.run(nginx.url, config, replay="site.warc.gz").items
    assert sorted(replayed, key=str) == sorted(items, key=str)


async def test_bodies_larger_than_the_windows_pass_both_ways(site, nginx, client):
    data = Random(1).randbytes(9 * 2**20)
    site.routes["/"] = lambda hit: Reply(body=hit.body[::-1], headers={"Content-Type": "a/b"})
    assert (await client.get(nginx.url, "PUT", body=data)).body == data[::-1]


async def test_a_length_from_before_compression_is_accepted_as_over_http1(h2, client):
    headers = [("content-encoding", "gzip"), ("content-length", "999")]
    h2.script = lambda _: answer(1, gzip.compress(b"x" * 999), headers=headers)
    assert (await client.get(h2.url())).body == b"x" * 999


def test_a_download_that_is_cut_off_goes_on_with_a_range(project, site, nginx):
    data, headers = Random(1).randbytes(600_000), {"ETag": '"1"', "Content-Type": "a/b"}

    def serve(hit):
        if hit.visit == 1:
            return Reply(body=data, headers=headers).encode()[:300_000]
        start = int(hit.headers["Range"].strip("bytes=-"))
        extent = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        return Reply(206, data[start:], headers | extent)

    site.routes["/file.bin"] = serve
    project.run(starting_with(Download(f"{nginx.url}file.bin", path="file.bin")), CONFIG)
    assert (project.folder / "downloads/file.bin").read_bytes() == data
    assert [hit.status for hit in site.hits] == [None, 206]

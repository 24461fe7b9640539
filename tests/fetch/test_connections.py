"""What happens on a connection: sloppy answers, resets and reuse, on both event loops."""

import asyncio
import contextlib
import gzip
import socket
import ssl
import struct
import threading
import time

import pytest
import uvloop
from answers import BODY, CLEAN, LENGTH, PAST_A_LIMIT, SLOPPY, answer
from multidict import CIMultiDict
from project import paths_of, starting_with
from sites import page

from crawler import CrawlError, Request
from crawler.config.models import DomainSettings
from crawler.fetch.client import Client
from crawler.fetch.download import Part
from crawler.fetch.transport.protocol import RawRequest
from crawler.model import urls
from crawler.scheduler.proxies.identities import Identity

both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@contextlib.contextmanager
def serving(handle, tls=None):
    """Gives the URL of a server that calls `handle(socket)` for each connection in turn."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                peer = listener.accept()[0]
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peer = tls.wrap_socket(peer, server_side=True) if tls else peer
                with peer, contextlib.suppress(OSError):
                    handle(peer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{listener.getsockname()[1]}/"
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


async def fetch(url, times=1, pause=0, **options):
    client, limits, results = Client(1), DomainSettings(), []
    where, identity = urls.locate(url), Identity("direct", None)
    request = RawRequest(
        "GET", url, *where, CIMultiDict(), b"", identity, False, limits, 9, **options
    )
    for _ in range(times):
        results.append(await client.fetch(request))
        await asyncio.sleep(pause)
    await client.close()
    return results


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request, authority, monkeypatch):
    if not request.param:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
    return context


def test_sloppy_answers_are_pages_and_those_past_a_limit_are_letters_after_one_request(
    project, site
):
    answers = {f"/{n}": data for n, data in enumerate([*SLOPPY.values(), *PAST_A_LIMIT.values()])}
    site.routes |= answers | {"/": page(*answers)}
    ran = project.crawl("run", site.url(), "-o", "-", "-s", "defaults.concurrency=1")
    assert sorted(site.paths) == sorted(["/", *answers])
    assert [item["text"] for item in ran.lines].count("hello") == len(SLOPPY)
    letters = sorted(project.letters(), key=lambda letter: letter["url"])
    for letter, limit in zip(letters, PAST_A_LIMIT, strict=True):
        assert letter["reason"] == "too_large" and limit in letter["explanation"]


def test_a_robots_txt_past_a_limit_does_not_allow_everything(project, site):
    site.routes["/robots.txt"] = PAST_A_LIMIT["more than 1,000 headers"]
    with pytest.raises(CrawlError, match="more than 1,000 headers"):
        project.run(site.url())
    assert [hit.path for hit in site.log] == ["/robots.txt"]


@both_loops
@pytest.mark.parametrize(
    ("packets", "connections"),
    [
        ([CLEAN["a length"]], 1),
        ([CLEAN["chunks"]], 1),
        ([SLOPPY["a length twice"]], 2),
        ([SLOPPY["a second answer"]], 2),
        ([answer(LENGTH), answer(LENGTH, first=b"HTTP/1.1 500 X")], 2),
    ],
)
def test_only_a_connection_with_clean_answers_is_used_again(run, packets, connections):
    peers = []

    def handle(peer):
        peers.append(peer)
        while peer.recv(9999):
            for packet in packets:
                peer.sendall(packet)
                time.sleep(0.005)

    with serving(handle) as url:
        responses = run(fetch(url, times=2, pause=0.1))
    assert [(each.status, each.body) for each in responses] == [(200, BODY)] * 2
    assert len(peers) == connections


@pytest.mark.parametrize(("keep_alive", "connections"), [(60, 1), (0, 3)])
def test_a_connection_that_has_been_idle_for_too_long_is_closed(
    monkeypatch, keep_alive, connections
):
    monkeypatch.setattr("crawler.fetch.transport.http1.idle._KEEP_ALIVE", keep_alive)
    peers = []

    def handle(peer):  # the next connection is accepted only when this one has ended
        peers.append(peer)
        while peer.recv(9999):
            peer.sendall(answer(LENGTH))

    with serving(handle) as url:
        responses = asyncio.run(fetch(url, times=3))
    assert [each.body for each in responses] == [BODY] * 3
    assert len(peers) == connections


@both_loops
@pytest.mark.parametrize("is_download", [False, True])
@pytest.mark.parametrize("delay", [0, 0.03])
def test_a_body_without_a_length_that_ends_in_a_reset_is_cut_off(
    run, tls, is_download, delay, tmp_path
):
    def handle(peer):
        peer.recv(9999)
        peer.sendall(answer())
        time.sleep(0.03)
        peer.sendall(BODY)
        if delay:
            time.sleep(delay)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def with_stalls():
        """While we stall, the last bytes and the reset arrive, and are then seen together."""
        fetching = asyncio.ensure_future(
            fetch(url, part=Part(tmp_path / "f", lambda _: "f") if is_download else None)
        )
        while not (delay or fetching.done()):
            time.sleep(0.01)
            await asyncio.sleep(0)
        return await fetching

    with serving(handle, tls) as url:
        [outcome] = run(with_stalls())
    assert outcome.error == "body: the body was cut off"
    assert not (tmp_path / "f").exists()


@both_loops
def test_a_large_body_without_a_length_that_ends_in_a_close_is_whole(run, tls):
    def handle(peer):
        peer.recv(9999)
        peer.sendall(answer(body=BODY * 500_000))

    with serving(handle, tls) as url:
        assert run(fetch(url))[0].body == BODY * 500_000


def test_a_reset_after_a_whole_body_takes_nothing_away(tls):
    def handle(peer):
        peer.recv(9999)
        peer.sendall(answer(LENGTH))
        time.sleep(0.02)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with serving(handle, tls) as url:
        assert uvloop.run(fetch(url))[0].body == BODY


@pytest.mark.parametrize(("length", "is_whole"), [(1200, True), (1199, False)])
def test_a_length_may_be_that_of_the_body_before_compression(site, length, is_whole):
    lines = b"Content-Encoding: gzip", b"Content-Length: %d" % length
    site.routes["/"] = answer(*lines, body=gzip.compress(BODY * 100))
    [result] = asyncio.run(fetch(site.url()))
    assert result.body == BODY * 100 if is_whole else "cut off" in result.error


def test_an_unsafe_request_never_gets_a_connection_that_was_used_before(project):
    def handle(peer):
        """It closes an idle connection at the worst time: as the next request comes."""
        peer.recv(9999)
        peer.sendall(answer(LENGTH))
        peer.settimeout(0.1)
        peer.recv(9999)

    with serving(handle) as url:
        posts = [Request(f"{url}{n}", method="POST", body=b"x") for n in range(3)]
        spider = starting_with(*posts, Request(f"{url}3", idempotent=False))
        project.run(spider, {"defaults": {"concurrency": 1}}, output="items.jsonl")
    assert paths_of(project.items()) == ["/0", "/1", "/2", "/3"]

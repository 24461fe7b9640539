"""WebSockets and event streams, between a real browser and a real server."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web
from programs import need_browser
from project import starting_with
from streaming import serving

from crawler import Render, Request, Spider
from crawler.extensions.render import streams

PROSE = "<article>" + "A sentence of a real page. " * 10 + "</article>"
PAGES = {
    "talk": """document.cookie = "user=ann; path=/";
        const socket = new WebSocket("/talk", ["v2", "v1"]), heard = [];
        socket.binaryType = "arraybuffer";
        socket.onopen = () =>
            ["é", new Blob(["b"]), new Uint8Array([0, 255])].map(m => socket.send(m));
        socket.onmessage = ({data}) =>
            heard.push(data.byteLength ? new Uint8Array(data).join("+") : data);
        socket.onclose = ({code, reason}) => show([socket.protocol, ...heard, code, reason])""",
    "events": """const source = new EventSource("/events");
        source.onerror = () => show("error");
        source.addEventListener("score", ({data, lastEventId}) => show([data, lastEventId]))""",
    "fetched": """fetch("/events").then(async ({body}) => { let all = "";
        for await (const piece of body.pipeThrough(new TextDecoderStream()))
            if ((all += piece).includes("nil")) show("streamed") })""",
    "foreign": """new EventSource(location.origin.replace("0.1", "0.2") + "/events")
        .onerror = () => show("refused by CORS")""",
    "busy": """show("partly"); document.body.ariaBusy = true;
        new EventSource("/late").onmessage = ({data}) =>
            (show(data), document.body.ariaBusy = false)""",
    "down": 'new WebSocket("/down")',
    "order": """const socket = new WebSocket("/orders" + location.search);
        socket.onopen = () => location.search == "?listens" || socket.send("one kettle");
        socket.onmessage = () => fetch("/down")""",
    "flood": 'new WebSocket("/flood")',
    "optional": 'show("whole"); new WebSocket("/down"); new EventSource("/silent")',
}


class Server:
    def __init__(self):
        self.seen, self.open, self.ordered = [], 0, []

    async def handle(self, request):
        self.seen.append((request.path, request.remote))
        if code := PAGES.get(
            request.path.removeprefix("/page/").strip("/") * ("page" in request.path)
        ):
            show = "const show = text => document.querySelector('p').textContent = text;"
            prose = PROSE * ("optional" in request.path)
            html = f"<meta charset=utf-8><p>Connecting…</p>{prose}<script>{show}{code}</script>"
            return web.Response(text=html, content_type="text/html")
        if request.path in ("/down", "/robots.txt"):
            return web.Response(status=503 if request.path == "/down" else 404)
        self.open += 1
        try:
            return await getattr(self, request.path[1:])(request)
        finally:
            self.open -= 1

    async def talk(self, request):
        await (socket := web.WebSocketResponse(protocols=["v1"])).prepare(request)
        await socket.ping()
        await socket.send_str(
            request.cookies["user"] + str(request.headers["Origin"] == str(request.url.origin()))
        )
        for _ in range(3):
            data = (await socket.receive()).data
            await (socket.send_str if isinstance(data, str) else socket.send_bytes)(data)
        await socket.close(code=4000, message=b"bye")
        return socket

    async def orders(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        if request.query_string != "listens":
            await socket.receive_str()
        self.ordered.append(request.query_string)
        await socket.send_str("taken")
        await socket.receive()
        return socket

    async def flood(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        with suppress(OSError):
            for _ in range(200):
                await socket.send_str("more")
        await socket.receive()
        return socket

    async def events(self, request):
        await (answer := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(
            request
        )
        for piece in b": hi\r\nevent: score\r\nid: 7\r\nda", b"ta: one\r", b"\ndata: nil\r\n\r\n":
            await answer.write(piece)
            await asyncio.sleep(0.1)
        await asyncio.sleep(600)

    async def late(self, request):
        await (answer := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(
            request
        )
        await asyncio.sleep(4)
        await answer.write(b"data: at last\n\n")
        await asyncio.sleep(600)

    async def silent(self, request):
        await asyncio.sleep(600)


@pytest.fixture
def server():
    need_browser()
    server = Server()
    with serving(server.handle) as server.url:
        yield server


class Shown(Spider):
    def parse(self, response):
        yield {response.url.rpartition("/")[2]: response.css("p::text").get()}


def crawl(project, server, names, config, base=Shown):
    requests = (
        Request(f"{server.url}/page/{name}", render=Render(), dont_filter=True) for name in names
    )
    result = project.run(starting_with(*requests, base=base), config)
    return result, {name: text for item in result.items for name, text in item.items()}


def test_streams_feed_their_pages_through_the_proxy(project, server, new_proxy):
    proxy, names = new_proxy(), ["talk", "events", "fetched", "foreign", "busy"]
    _, shown = crawl(project, server, names, {"proxies": {"urls": [proxy.url]}})
    assert shown == {
        "talk": "v1,annTrue,é,98,0+255,4000,bye",
        "events": "one\nnil,7",
        "fetched": "streamed",
        "busy": "at last",
        "foreign": "refused by CORS",
    }
    assert {source for _, source in server.seen} == {proxy.source}


def test_a_page_whose_stream_fails_or_floods_is_kept_as_a_letter(project, server, monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECEIVED", 100)
    config = {"defaults": {"retry": {"max_attempts": 1}}}
    result, shown = crawl(project, server, ["down", "flood", "talk"], config)
    assert (list(shown), result.dead_letters) == (["talk"], {"render": 2})
    whys = str(project.letters())
    assert "/down did not open" in whys and "more than 100 messages" in whys


def test_a_page_that_has_sent_a_message_is_tried_again_only_if_that_is_safe(project, server):
    url = f"{server.url}/page/order?"
    spider = starting_with(
        *(url + name for name in ("orders", "listens")),
        Request(url + "idempotent", idempotent=True),
        url.replace("127.0.0.1", "localhost") + "safe",
        f"{server.url}/page/talk",
        base=Shown,
    )
    retry = {"max_attempts": 2}
    defaults = {"render": True, "retry": retry, "breaker": {"consecutive": 99, "min_requests": 99}}
    config = {"defaults": defaults, "domains": {"localhost": {"safe_posts": True}}}
    assert project.run(spider, config).dead_letters == {"unsafe": 1, "render": 3}
    assert Counter(server.ordered) == {"orders": 1, "listens": 2, "idempotent": 2, "safe": 2}


def test_streams_end_with_their_page_and_are_no_failure_of_the_site(project, server, caplog):
    class Watching(Shown):
        async def parse(self, response):
            while server.open:
                await asyncio.sleep(0.01)
            yield {str(len(server.seen)): response.css("p::text").get()}

    config = {
        "defaults": {"timeout": 8, "breaker": {"consecutive": 1}},
        "browser": {"pages": 1},
    }
    result, _ = crawl(project, server, ["optional", "events"], config, Watching)
    assert sorted(text for item in result.items for text in item.values()) == [
        "one\nnil,7",
        "whole",
    ]
    assert [path for path, _ in server.seen].count("/down") == 1
    assert "breaker" not in caplog.text and "probing" not in caplog.text


def test_a_socket_passes_the_address_guard(project, server, monkeypatch):
    monkeypatch.setattr("crawler.scheduler.scope.is_private", lambda host: host == "127.0.0.2")
    code = (
        'new WebSocket(location.origin.replace("0.1", "0.2") + "/talk").onerror = () => show("no")'
    )
    monkeypatch.setitem(PAGES, "guarded", code)
    assert crawl(project, server, ["guarded"], {})[1] == {"guarded": "no"}
    assert "/talk" not in dict(server.seen)

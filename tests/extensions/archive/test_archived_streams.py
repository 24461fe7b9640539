"""Rendered pages that are fed by calls and streams replay as they were, or are dead letters."""

import asyncio
import gzip
from pathlib import Path

import pytest
from aiohttp import web
from programs import need_browser
from project import starting_with
from streaming import serving

from crawler import Request, Spider
from crawler.extensions.archive.writing import ArchiveFile
from crawler.model.errors import CrawlError

NAME = "site.warc.gz"
# With so much text, a page is not failed for being empty.
PAGE = "<p>None</p><article>" + "A sentence of a real page. " * 20 + "</article><script>%s</script>"
SHOW = "const show = text => document.querySelector('p').textContent = text;"
ASK = """const socket = new WebSocket("/socket%s");
    socket.onopen = () => socket.send(%s); socket.onmessage = ({data}) => show(data)"""
SCRIPTS = {
    "owl": ASK % ("", "'owl'"),
    "elk": ASK % ("", "'elk'"),
    "events": "new EventSource('/events').onmessage = ({data}) => show(data)",
    "worker": "new Worker('/worker/events').onmessage = ({data}) => show(data)",
    "brief": "new Worker('/worker/brief').onmessage = ({data}) => show(data)",
    "routed": """fetch("/call", {headers: {"X-Id": location.hash.slice(2)}})
        .then(answer => answer.text()).then(show)""",
    "strays": ASK % ("", "'' + Math.random()"),
    "elsewhere": ASK % ('?" + Math.random() + "', "'ant'"),
}


async def handle(request):
    if request.path == "/socket":
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            await socket.send_str(f"price of {message.data}")
        return socket
    if request.path == "/events":
        answer = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await answer.prepare(request)
        await answer.write(b"data: news\n\n")
        await asyncio.Event().wait()
    if request.path == "/brief":
        return web.Response(text="data: all\n\n", content_type="text/event-stream")
    if request.path.startswith("/worker/"):
        listen = "new EventSource('%s').onmessage = ({data}) => postMessage(data)"
        return web.Response(text=listen % request.path[7:], content_type="text/javascript")
    if request.path == "/call":
        return web.Response(text=f"item {request.headers['X-Id']}")
    if script := SCRIPTS.get(request.path.removeprefix("/page/")):
        return web.Response(text=PAGE % (SHOW + script), content_type="text/html")
    return web.Response(status=404)


@pytest.fixture
def url():
    need_browser()
    with serving(handle) as origin:
        yield f"{origin}/page/"


class Shown(Spider):
    def parse(self, response):
        yield {"page": response.url.partition("/page/")[2], "text": response.css("p::text").get()}


def test_each_page_has_its_own_calls_and_streams_or_is_a_letter(project, url):
    whole = {"owl": "price of owl", "elk": "price of elk", "events": "news"}
    whole |= {"routed#/1": "item 1", "routed#/2": "item 2"}
    requests = (Request(url + name, render=True) for name in [*whole, "strays", "elsewhere"])
    spider, config = starting_with(*requests, base=Shown), {"retry": {"max_attempts": 1}}
    assert len(project.run(spider, archive=NAME).items) == 7
    assert b"price of owl" in gzip.decompress(Path(NAME).read_bytes())

    result = project.run(spider, {"defaults": config}, replay=NAME)
    assert {item["page"]: item["text"] for item in result.items} == whole
    assert result.dead_letters == {"render": 2}


def test_a_workers_open_stream_holds_no_slot_and_does_not_fail_the_replay(project, url):
    requests = (Request(url + name, render=True) for name in ("worker", "brief"))
    spider = starting_with(*requests, base=Shown)
    config = {"defaults": {"concurrency": 1, "retry": {"max_attempts": 1}}}
    for options in {"archive": NAME}, {"replay": NAME}:
        items = project.run(spider, config, **options).items
        assert {item["page"]: item["text"] for item in items} == {"worker": "None", "brief": "all"}


def test_a_page_is_not_kept_if_the_disk_had_no_room_for_its_stream(project, url, monkeypatch):
    def refuse(file, records):
        raise CrawlError("the disk is full")

    spider = starting_with(Request(url + "events", render=True), base=Shown)
    monkeypatch.setattr(ArchiveFile, "add_at_once", refuse)
    with pytest.raises(CrawlError, match="the disk is full"):
        project.run(spider, archive=NAME, job="j")
    status = project.status()
    assert (status["items"], status["queued"]) == (0, 1)

"""The renderer, in a real browser, with a network that is made up."""

import asyncio
import shutil

import programs
import pytest
import pytest_asyncio
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.models import BrowserSettings
from crawler.fetch.transport import RawResponse
from crawler.task import RenderSpec

pytest.importorskip("playwright")

from crawler.render.renderer import Renderer
from crawler.render.visit import RenderFailed, Visit

pytestmark = pytest.mark.asyncio(loop_scope="module")

SITE = "http://shop.test"
SHOW = "const show = text => document.querySelector('p').textContent = text;"
GET = "const get = (...args) => fetch(...args).then(answer => answer.text());"


def answer(body="", status=200, kind="text/html", headers=()):
    body = body.encode() if isinstance(body, str) else body
    return RawResponse(
        status, CIMultiDictProxy(CIMultiDict([("Content-Type", kind), *headers])), body
    )


def script(body):
    return answer(body, kind="text/javascript")


def after(seconds, response, *, on_wire):
    async def route(request):
        request.is_on_wire = on_wire
        await asyncio.sleep(seconds)
        return response

    return route


class Network:
    def __init__(self, routes=None):
        self.routes, self.requests, self.open, self.cookies = routes or {}, [], 0, []

    @property
    def paths(self):
        return [request.url.removeprefix(SITE) for request in self.requests]

    async def send(self, request):
        self.requests.append(request)
        route = self.routes.get(request.url.removeprefix(SITE).partition("?")[0], answer("data"))
        self.open += 1
        try:
            return await route(request) if callable(route) else route
        finally:
            self.open -= 1

    async def sync_cookies(self, cookies):
        self.cookies.append({each["name"]: each["value"] for each in await cookies.get()})


def visit(code="", network=None, *, document=None, html="", timeout=20, act=None, **options):
    page = f"<!doctype html><body><p>loading</p>{html}<script>{SHOW}{GET}{code}</script>"
    owner = options.pop("owner", "direct")
    document, network = document or answer(page), network or Network()
    spec = RenderSpec(**options)
    return Visit(SITE + "/", document, owner, "crawler/1", timeout, spec, network, act)


def shown(rendered):
    return rendered.html.partition("<p>")[2].partition("</p>")[0]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def renderer():
    programs.need(shutil.which("chromium") or shutil.which("google-chrome"), "chromium")
    renderer = Renderer(BrowserSettings())
    yield renderer
    await renderer.close()


@pytest.fixture
def text(renderer):
    async def render(*args, **options):
        return shown(await renderer.render(visit(*args, **options)))

    return render


async def test_a_page_gets_its_scripts_and_calls_from_our_network_alone(renderer):
    packed = answer("price", headers=[("Content-Encoding", "gzip"), ("Content-Length", "2")])
    app = script("get('/api', {method: 'POST', body: 'é'}).then(text => show(text))")
    network = Network({"/app.js": app, "/api": packed})
    html = "<img src=/photo.jpg><script defer src=/app.js></script>"
    rendered = await renderer.render(visit("", network, html=html))
    assert (rendered.url, shown(rendered), rendered.screenshot) == (SITE + "/", "price", None)
    assert rendered.html.startswith("<!DOCTYPE html><html>")
    assert [(each.kind, each.method, each.body) for each in network.requests] == [
        ("script", "GET", b""),
        ("xhr", "POST", "é".encode()),
    ]


@pytest.mark.parametrize(
    "code",
    [
        "setTimeout(() => show('done'), 2500)",
        "setTimeout(() => get('/a').then(() => setTimeout(show, 900, 'done')), 900)",
        "let n = 0; (function draw() { ++n < 20 ? requestAnimationFrame(draw) : show('done') })()",
        "requestIdleCallback(() => show('done'))",
        "const t = Date.now(); setInterval(() => new Date() - t > 2000 && show('done'), 50)",
        "const t = Date.now(); while (Date.now() < t + 200); show('done')",
        "show('done'); setTimeout(() => show('logged out'), 60000)",
        "show('done'); (function spin() { setTimeout(spin) })()",
        "show('done'); (async () => { for (;;) await new Promise(wake => setTimeout(wake)) })()",
        "alert(1); show(confirm('sure?') || 'done'); onbeforeunload = () => 'stay'",
        "new IntersectionObserver(() => show('done')).observe(document.body)",
        "indexedDB.open('shop').onsuccess = () => show('done')",
        "setTimeout(() => import('/module.js'), 300); window.late = setTimeout(show, 900, 'late')",
    ],
)
async def test_a_page_is_read_when_its_work_is_done(text, code):
    module = script("clearTimeout(late); if (!/late/.test(document.all[3].innerText)) show('done')")
    assert await text(code, Network({"/module.js": after(0.2, module, on_wire=False)})) == "done"


async def test_a_hang_costs_only_its_own_page(text):
    hung, sound = await asyncio.gather(
        text("while (true) {}", timeout=2), text("show('done')"), return_exceptions=True
    )
    assert isinstance(hung, RenderFailed)
    assert (str(hung), sound) == ("the page did not settle within 2s", "done")
    assert await text("show('next')") == "next"

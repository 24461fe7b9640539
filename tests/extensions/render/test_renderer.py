"""The renderer, in a real browser, with a network that is made up."""

import asyncio
import shutil
import struct
from contextlib import suppress
from types import SimpleNamespace

import programs
import pytest
import pytest_asyncio
from multidict import CIMultiDict, CIMultiDictProxy

from crawler import Response
from crawler.config.models import BrowserSettings
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.spec import RenderSpec

pytest.importorskip("playwright")

import psutil

from crawler.extensions.render import settling, tabs, traffic
from crawler.extensions.render.chromium import Chromium
from crawler.extensions.render.renderer import Renderer
from crawler.extensions.render.visit import RenderFailed, Visit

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
        request.attempt = SimpleNamespace(is_on_wire=on_wire)
        await asyncio.sleep(seconds)
        return response

    return route


class Network:
    def __init__(self, routes=None):
        self.routes, self.requests, self.open, self.cookies = routes or {}, [], 0, []
        self.storage = {}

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

    async def stored(self, origin):
        return self.storage.get(origin, {})

    async def store(self, origin, changes):
        self.storage[origin] = self.storage.get(origin, {}) | changes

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


HOST = """customElements.define("x-card", class extends HTMLElement {
  connectedCallback() { this.attachShadow({mode: this.getAttribute("mode")}).innerHTML =
    "<style>b{}</style>1 <slot name=a></slot> <slot>fallback</slot> <a href=/in>&lt;4&gt;</a>" }
});"""


@pytest.mark.parametrize(
    ("html", "code", "expected"),
    [
        ("<x-card mode=open>3<b slot=a>2</b><i slot=none>no</i></x-card>", HOST, "1 2 3 <4>"),
        ("<x-card mode=closed></x-card>", HOST, "1 fallback <4>"),
        ("<div><template shadowrootmode=closed>1 <slot></slot></template>2</div>", "", "1 2"),
        (
            "<x-a style=display:block></x-a><x-a></x-a>",
            "for (const each of document.querySelectorAll('x-a')) {"
            "const root = each.attachShadow({mode: 'open'});"
            "setTimeout(() => root.append(1), 900)}",
            "1 1",
        ),
        ("""<iframe srcdoc="1<iframe srcdoc=2></iframe>"></iframe>3""", "", "1 2 3"),
        ("<iframe sandbox srcdoc=1></iframe><iframe src='data:text/html,2'></iframe>", "", "1 2"),
        (
            """<iframe srcdoc="<script>setTimeout(() => document.body.append(1), 3000)</script>">
            </iframe>""",
            "",
            "1",
        ),
        (  # as Stencil does, which imitates shadow roots
            "<x-card mode=open></x-card><x-a id=a> 5</x-a>",
            HOST + "Object.defineProperty(a, 'childNodes', {value: []}); function Node() {}",
            "1 fallback <4> 5",
        ),
        (
            "<x-card mode=open></x-card><form>5<input name=childNodes><input name=attributes>",
            HOST,
            "1 fallback <4> 5",
        ),
        ("<iframe hidden srcdoc=no></iframe><iframe src=/page></iframe>1", "", "1"),
    ],
)
async def test_the_page_is_what_a_reader_sees(renderer, html, code, expected):
    rendered = await renderer.render(visit(f"show(''); {code}", html=html))
    assert Response.from_html(rendered.html).visible_text() == expected


async def test_wait_for_and_links_reach_into_shadow_roots_and_frames(renderer):
    html = """<x-card mode=closed><script type=application/ld+json slot=no>{"a": "<"}</script>
        </x-card><iframe srcdoc="<base href=/docs/><a href=one>one</a>"></iframe>"""
    rendered = await renderer.render(visit(HOST, html=html, wait_for="a[href='/in']"))
    page = Response.from_html(rendered.html, SITE)
    assert [one.url for one in page.follow_all(css="a")] == [f"{SITE}/in", f"{SITE}/docs/one"]
    assert page.json_ld() == [{"a": "<"}]


@pytest.mark.parametrize(
    "code",
    [
        "new SharedWorker('/shared.js').port.onmessage = event => show(event.data)",
        "navigator.serviceWorker.register('/sw.js').then(() => show('data'))",
        "show('serviceWorker' in navigator ? 'asked in vain' : 'data')",
        "const peer = new RTCPeerConnection(); peer.createDataChannel('').send(1);"
        "peer.onicecandidate = () => (peer.close(), show('data')); peer.setLocalDescription()",
        "document.startViewTransition(() => {}).finished.then(() => show('data'))",
    ],
)
async def test_a_feature_that_is_turned_off_stops_no_script(renderer, code):
    shared = script(
        f"{GET} onconnect = ({{ports: [port]}}) => get('/a').then(t => port.postMessage(t))"
    )
    secure = visit(code, Network({"https://shop.test/shared.js": shared}))
    secure.url = "https://shop.test/"
    assert shown(await renderer.render(secure)) == "data"


async def test_a_page_that_an_error_has_left_empty_fails(text):
    with pytest.raises(RenderFailed, match=r"its script stopped with .*missing is not defined"):
        await text("missing(); show('done')")
    assert await text("show('done'); missing()") == "done"


@pytest.mark.parametrize(
    "html", ["<canvas></canvas>", "<img src=/spinach.jpg>", "<iframe src=/map></iframe>"]
)
async def test_a_page_with_no_text_may_be_a_picture(text, html):
    assert await text("show('')", html=html) == ""


async def test_a_page_that_only_says_that_it_is_loading_is_waited_for_and_fails(text):
    with pytest.raises(RenderFailed, match=r"says that it is loading.*wait_for"):
        await text(html="<nav>Home</nav><h1>Prices</h1>In euros", timeout=4)
    assert await text(html="word " * 60) == "loading"
    assert await text("setTimeout(show, 5400, 'late')") == "late"
    slow = script("setTimeout(postMessage, 1200, 'computed')")
    code = "show(''); new Worker('/slow.js').onmessage = event => show(event.data)"
    assert await text(code, Network({"/slow.js": slow})) == "computed"


async def test_a_first_long_poll_fails_only_a_page_that_waits_for_it(renderer):
    def article(code):
        network = Network({"/poll": after(60, None, on_wire=True)})
        return visit(f"{code}; get('/poll')", network, html="word " * 50, timeout=5)

    whole, waiting = await asyncio.gather(
        *map(renderer.render, map(article, ["show('done')", ""])), return_exceptions=True
    )
    assert shown(whole) == "done" and "/poll was taken for a long poll" in whole.doubt
    assert "/poll is still open" in str(waiting)


async def test_a_hang_costs_only_its_own_page(text):
    hung, sound = await asyncio.gather(
        text("while (true) {}", timeout=2), text("show('done')"), return_exceptions=True
    )
    assert isinstance(hung, RenderFailed)
    assert (str(hung), sound) == ("the page did not settle within 2s", "done")
    assert await text("show('next')") == "next"


@pytest.mark.parametrize("screenshot", [False, True])
async def test_a_page_learns_of_its_layout_whether_or_not_it_is_drawn(text, screenshot):
    html = """<style>@keyframes fade {to {opacity: 0}} #near {animation: fade 2s; height: 9px}
        </style><div id=near></div><div id=far style='margin-top: 3000px; width: 50px'></div>"""
    code = """const seen = [], note = fact => { seen.push(fact); show(seen.sort()) };
        const views = new IntersectionObserver(entries => entries.forEach(
            entry => note(entry.target.id + ' ' + entry.isIntersecting)), {rootMargin: '10% 0px'});
        views.observe(near); views.observe(far);
        new ResizeObserver(([entry]) => note(entry.contentRect.width)).observe(far);
        near.onanimationend = event => note(event.animationName);"""
    assert await text(code, html=html, screenshot=screenshot) == "50,fade,far false,near true"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html", "<p>café €</p>".encode()),
        ("text/html; charset=latin-1", "<p>café €</p>".encode("cp1252")),
        ("text/html", "<meta charset=iso-8859-15><p>café €</p>".encode("iso-8859-15")),
        ("", "<p>café €</p>".encode("utf-16")),
    ],
)
async def test_the_document_keeps_its_encoding_and_is_not_fetched_again(text, kind, body):
    network = Network()
    odd = [("Content-Disposition", "attachment"), ("X-Name", "caf\udce9"), ("X-Empty", "")]
    assert await text("", network, document=answer(body, 404, kind, odd)) == "café €"
    assert network.paths == []


async def test_time_in_our_queues_counts_for_neither_the_timeout_nor_the_pages_clock(text):
    code = """const began = Date.now(); setTimeout(() => window.isLate = true, 300);
        get('/api', {signal: AbortSignal.timeout(300)})
            .then(text => show(window.isLate || Date.now() - began > 300 ? 'late' : text))"""
    network = Network({"/api": after(3.5, answer("price"), on_wire=False)})
    assert await text(code, network, timeout=3) == "price"


@pytest.mark.parametrize(
    "moment",
    [
        "work()",
        "onload = work",
        "get('/first').then(work)",
        "import('/first.js').then(work)",
        "(async () => { for (let n = 0; n < 30; n++) await timed('/' + n); work() })()",
    ],
)
@pytest.mark.parametrize(
    "fetching",
    [
        "timed('/api').then(show)",
        "setTimeout(() => window.isLate = true, 300); import('/api.js')",
    ],
)
async def test_the_clock_waits_for_a_request_that_follows_long_work(text, moment, fetching):
    # The work outlasts our last look at the traffic. An event's time stamp is the real time.
    code = f"""const timed = url => get(url, {{signal: AbortSignal.timeout(300)}});
        const real = () => new Event('').timeStamp;
        function work() {{ for (const end = real() + 200; real() < end; ); {fetching} }}
        {moment}"""
    routes = {
        "/first.js": script(""),
        "/api": after(0.2, answer("price"), on_wire=False),
        "/api.js": after(0.2, script("show(window.isLate ? 'late' : 'price')"), on_wire=False),
    }
    assert await text(code, Network(routes)) == "price"


async def test_a_timer_can_end_a_loop_of_requests(text):
    code = """let isOver = false; setTimeout(() => isOver = true, 500);
        (async () => { for (let n = 0; !isOver; n++) await get('/' + n); show('done') })()"""
    network = Network()
    assert await text(code, network) == "done"
    assert len(network.requests) < 200


async def test_a_slow_call_is_waited_for(text):
    network = Network({"/api": after(2, answer("price"), on_wire=True)})
    assert await text("get('/api').then(show)", network) == "price"


@pytest.mark.parametrize(
    "code",
    [
        "setInterval(() => fetch('/news?_=' + Date.now()), 10)",
        "(async () => { for (;;) await get('/news') })()",
        "new EventSource('/endless')",
        "setTimeout(() => location.assign('/'), 3000)",
    ],
)
async def test_a_page_that_never_rests_settles(text, code):
    network = Network({"/endless": after(60, None, on_wire=True)})
    network.routes["/"] = visit(f"show('done'); {code}").document
    assert await text(f"show('done'); {code}", network, timeout=6) == "done"
    assert 1 <= len(network.requests) <= traffic.MAX_REPEATS
    assert network.open == 0


async def test_a_call_that_takes_most_of_the_timeout_is_no_long_poll(text):
    network = Network({"/api": after(3.6, answer("price"), on_wire=True)})
    assert await text("get('/api').then(show)", network, timeout=6) == "price"


async def test_a_call_that_never_ends_fails_the_page_unless_wait_for_is_met(text):
    network = Network({"/endless": after(60, None, on_wire=True)})
    with pytest.raises(RenderFailed, match=r"/endless is still open.*wait_for"):
        await text("get('/endless')", network, timeout=3)
    code = "show('done'); get('/endless')"
    assert await text(code, network, timeout=3, wait_for="p") == "done"


async def test_a_long_poll_is_known_by_its_next_round(text):
    network = Network({"/news": after(5, answer("news"), on_wire=True)})
    code = "(async () => { for (let n = 0; ; n++) show(await get('/news?after=' + n)) })()"
    assert await text(code, network, timeout=8) == "news"
    assert network.paths == ["/news?after=0", "/news?after=1"]


async def test_calls_that_differ_in_a_long_id_are_not_repeats(text):
    code = """const ids = [...Array(20).keys()].map(n => 1234567800 + n);
        Promise.all(ids.map(id => get('/price/' + id))).then(all => show(all.length))"""
    assert await text(code) == "20"


async def test_a_blank_page_whose_call_is_unanswered_is_not_handed_over(text):
    network = Network({"/api": after(60, None, on_wire=True)})
    with pytest.raises(RenderFailed, match="did not settle"):
        await text("show(''); get('/api').then(show)", network, timeout=2, wait_for="p")


async def test_requests_of_frames_and_workers_and_redirects_reach_their_own_visit(text):
    def network():
        return Network(
            {
                "/worker.js": script("fetch('/from-worker').then(() => postMessage('done'))"),
                "/old": answer(status=302, headers=[("Location", "/new")]),
                "http://other.test/": answer("<iframe src=/inner></iframe>"),
                "http://other.test/inner": answer("<script>fetch('/from-frame')</script>"),
            }
        )

    code = "get('/old'); new Worker('/worker.js').onmessage = event => show(event.data)"
    html, networks = "<iframe src=http://other.test/></iframe>", [network(), network()]
    assert await asyncio.gather(*(text(code, each, html=html) for each in networks)) == ["done"] * 2
    for each in networks:
        assert sorted(each.paths) == sorted(
            [*each.routes, "/new", "/from-worker", "http://other.test/from-frame"]
        )
        assert {request.headers["User-Agent"] for request in each.requests} == {"crawler/1"}


async def test_a_page_may_move_on_unless_the_answer_is_204(renderer):
    network = Network({"/next": answer("<p>next</p>"), "/away": answer(status=204)})
    moved = await renderer.render(visit("setTimeout(() => location = '/next', 500)", network))
    assert (moved.url, shown(moved)) == (SITE + "/next", "next")
    stayed = await renderer.render(visit("show('here'); location = '/away'", network))
    assert (stayed.url, shown(stayed)) == (SITE + "/", "here")
    assert [request.is_navigation for request in network.requests] == [True, True]


async def test_popups_and_downloads_do_no_harm(text):
    download = answer("x", headers=[("Content-Disposition", "attachment")])
    network = Network({"/file": download})
    code = "open('/popup'); Object.assign(document.createElement('a'),"
    code += " {href: '/popup', target: '_blank'}).click();"
    code += "onload = () => location = '/file'; show(navigator.userAgent)"
    assert await text(code, network) == "crawler/1"
    assert network.paths == ["/file"]


@pytest.mark.parametrize("leaving", ["navigator.sendBeacon('/bye')", "while (true) {}"])
async def test_nothing_of_a_page_runs_on_into_the_next(text, leaving):
    code = f"show(name = sessionStorage.a = 'old'); onpagehide = () => {{ {leaving} }}"
    await text(code, owner="one")
    network = Network()
    assert await text("show(name + sessionStorage.length)", network, owner="one") == "0"
    assert network.paths == []


async def test_only_pages_of_one_owner_share_cookies_and_storage(text, monkeypatch):
    cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    network = Network({"/login": answer(headers=cookies)})
    await text("show(localStorage.user = 'ann'); get('/login')", network, owner="ann")
    assert network.cookies == [{}, {"a": "1", "b": "2"}]
    code = "show(localStorage.user + ' ' + document.cookie)"
    assert await text(code, network, owner="ann") == "ann a=1; b=2"
    monkeypatch.setattr(tabs, "MAX_CONTEXTS", 1)
    assert await text(code, owner="bob") == "undefined "
    assert await text(code, network, owner="ann") == "ann ", "the job has kept her storage"


DATABASE = """
    const done = request => new Promise(wake => request.onsuccess = () => wake(request.result));
    async function open(name) {
        const opening = indexedDB.open(name, 3);
        opening.onupgradeneeded = () => {
            opening.result.createObjectStore("users", {keyPath: "id"}).createIndex("by", "name");
            opening.result.createObjectStore("plain") };
        const writing = (await done(opening)).transaction(["users", "plain"], "readwrite");
        return [writing.objectStore("users"), writing.objectStore("plain")] }"""


async def test_a_small_database_is_kept_with_the_job_and_comes_back_whole(text):
    network = Network()
    code = """(async () => {
        const others = {login: undefined, large: "x".repeat(70000), odd: new Blob([])};
        for (const [name, other] of Object.entries(others)) {
            const [users, plain] = await open(name);
            users.put({id: 7, name: "ann", until: new Date(5), key: Uint8Array.of(1, 2)});
            await done(plain.put([other, null], ["a", 1])) }
        show("in") })()"""
    assert await text(DATABASE + code, network, owner="before") == "in"
    assert len(network.storage[SITE]) == 1
    code = """open("login").then(async ([users, plain]) => {
        const {id, until, key} = await done(users.index("by").get("ann"));
        show([id, until.getTime(), key.byteLength, ...(await done(plain.get(["a", 1]))).map(String)]
    )})"""
    assert await text(DATABASE + code, network, owner="after") == "7,5,2,undefined,null"


async def test_wait_for_outlasts_settling_and_fails_the_page_if_unmet(text):
    code = "setTimeout(() => show('a'), 4900); setTimeout(() => show('<b>'), 5300);"
    code += "setTimeout(() => document.body.className = 'ready', 5300)"
    assert await text(code, wait_for=".ready") == "&lt;b&gt;"
    with pytest.raises(RenderFailed, match=r"nothing matched '\.ready' within 2s"):
        await text(wait_for=".ready", timeout=2)
    with pytest.raises(RenderFailed, match="not a CSS selector"):
        await text(wait_for="p[")


@pytest.mark.parametrize(("scroll", "loaded"), [(2, "2"), (9, "3")])
async def test_scrolling_stops_at_its_count_or_when_nothing_more_loads(text, scroll, loaded):
    html = "<div id=list style='height: 2000px'></div><hr id=end><div style='height: 900px'></div>"
    code = """let n = 0; new IntersectionObserver(async ([entry]) => {
        if (!entry.isIntersecting || n == 3) return;
        await get('/more'); show(++n); list.style.height = 2000 + 4000 * n + 'px' }).observe(end)"""
    assert await text(code, html=html, scroll=scroll) == loaded


async def test_a_screenshot_shows_the_whole_page(renderer):
    html = "<div style='height: 2000px'></div>"
    png = (await renderer.render(visit("show(alert(1))", html=html, screenshot=True))).screenshot
    width, height = struct.unpack(">II", png[16:24])
    assert (png[1:4], width, height > 2000) == (b"PNG", 1280, True)


async def test_the_page_settles_after_act(text):
    async def act(page):
        await page.click("button")
        await page.wait_for_selector("text=data")
        await page.click("button")

    code = (
        "let n = 0; more.onclick = () => setTimeout(() => get('/a').then(t => show(t + ++n)), 300)"
    )
    assert await text(code, html="<button id=more>more</button>", act=act) == "data2"


async def test_an_error_of_act_passes_through(text):
    with pytest.raises(Exception, match="nothing is not defined") as caught:
        await text(act=lambda page: page.evaluate("nothing"))
    assert not isinstance(caught.value, RenderFailed)


async def test_a_page_past_a_limit_fails(text, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_REQUESTS", 5)
    monkeypatch.setattr(settling, "MAX_ELEMENTS", 100)
    monkeypatch.setattr(settling, "MAX_HTML_LENGTH", 1000)
    with pytest.raises(RenderFailed, match="more than 5 requests"):
        await text("for (let n = 0; n < 9; n++) fetch('/' + n)")
    with pytest.raises(RenderFailed, match="more than 100 elements"):
        await text("document.body.innerHTML = '<br>'.repeat(200)")
    with pytest.raises(RenderFailed, match="longer than 1,000 characters"):
        await text("show('x'.repeat(2000))")


async def test_a_request_that_the_page_needs_fails_it_and_cookies_are_still_synced(text):
    async def fail(request):
        raise RenderFailed("its call failed")

    network = Network({"/api": fail})
    with pytest.raises(RenderFailed, match="its call failed"):
        await text("document.cookie = 'c=3'; get('/api')", network, owner="failing")
    assert network.cookies == [{}, {"c": "3"}]


async def test_cancelling_a_page_withdraws_its_requests(text):
    async def cancel(request):
        rendering.cancel()
        await asyncio.sleep(60)

    network = Network({"/api": cancel})
    rendering = asyncio.create_task(text("get('/api')", network))
    await asyncio.wait([rendering])
    assert (rendering.cancelled(), network.open) == (True, 0)


@pytest.mark.parametrize("victim", ["--type=renderer", "--remote-debugging-pipe"])
async def test_a_killed_process_costs_only_the_page_that_was_open(renderer, text, victim):
    async def kill(request):
        browser = psutil.Process(renderer._browsers[-1]._chromium._process.pid)
        for process in [browser, *browser.children(recursive=True)]:
            with suppress(psutil.Error):
                if victim in " ".join(process.cmdline()):
                    process.kill()
        await asyncio.sleep(60)

    with pytest.raises(RenderFailed, match=r"crashed|browser|closed"):
        await text("get('/api')", Network({"/api": kill}))
    assert await text("show('next')") == "next"


async def test_a_browser_that_has_grown_is_replaced_and_its_pages_finish(text, monkeypatch):
    async def grow(request):
        with monkeypatch.context() as patch:
            patch.setattr(Chromium, "has_grown", lambda self: True)
            return answer(await text("show(localStorage.length)"))

    network = Network({"/api": grow})
    assert await text("localStorage.a = 1; get('/api').then(show)", network) == "0"

"""Published front-end packages, whose rendered text is held against plain Playwright's."""

import mimetypes
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from programs import Server, free_port, need, need_browser
from project import paths_of
from sites import Reply

from crawler import Spider

PACKAGES = (
    "docsify@4.13.1",
    "vue@3.5.13",
    "vue-router@4.5.0",
    "@shoelace-style/shoelace@2.20.1",
    "rapidoc@9.3.8",
    "@ionic/core@8.8.21",
)
NAMES = ("install", "usage", "faq")


def npm(folder, *words):
    need(shutil.which("npm"), "npm")
    return subprocess.check_output(["npm", "--silent", *words], cwd=folder, text=True)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder with each package as it was published, under its name."""
    folder = tmp_path_factory.mktemp("npm")
    for archive in npm(folder, "pack", *PACKAGES).split():
        (place := folder / archive.rpartition("-")[0]).mkdir()
        subprocess.run(
            ["tar", "xf", folder / archive, "--strip-components=1"], cwd=place, check=True
        )
    return folder


@pytest.fixture
def app(site, packages):
    def serve(hit):
        path = packages / urlsplit(hit.path).path.lstrip("/")
        kind = f"{mimetypes.guess_type(path)[0]}; charset=utf-8"
        headers = {"Content-Type": kind, "Cache-Control": "max-age=600"}
        return Reply(200, path.read_bytes(), headers) if path.is_file() else Reply(404)

    site.routes["*"] = serve
    return site


def shown_by_playwright(awaited):
    """For each URL, the words that the browser has laid out once a text of it is there."""
    from playwright.sync_api import sync_playwright

    from crawler.extensions.render.chromium import QUIET_FLAGS

    flags = [*QUIET_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_browser(), args=flags)
        for url, text in awaited.items():
            (page := browser.new_page()).goto(url, wait_until="networkidle")
            page.get_by_text(text).first.wait_for()
            session = page.context.new_cdp_session(page)
            snapshot = session.send("DOMSnapshot.captureSnapshot", {"computedStyles": []})
            nodes, layout = (snapshot["documents"][0][part] for part in ("nodes", "layout"))
            texts = (
                nodes["nodeValue"][n] for n in layout["nodeIndex"] if nodes["nodeType"][n] == 3
            )
            yield url, re.findall(r"\w+", " ".join(snapshot["strings"][each] for each in texts))
            page.close()


class Reader(Spider):
    allowed_domains = ("127.0.0.1",)

    def parse(self, response):
        yield {"url": response.url, "text": response.visible_text()}
        yield from response.follow_all(css="a")


def check(project, awaited):
    """A crawl from the first URL gives just these pages, each with all that Playwright shows."""
    need_browser()
    spider = type("Started", (Reader,), {"start_urls": [next(iter(awaited))]})
    result = project.run(spider, {"defaults": {"render": True}})
    assert paths_of(result.items) == paths_of({"url": url} for url in awaited)
    assert not result.dead_letters
    ours = {item["url"]: item["text"] for item in result.items}
    for url, words in shown_by_playwright(awaited):
        at = 0
        for word in words:  # in the same order
            at = ours[url].find(word, at)
            assert at >= 0, (url, word, ours[url])
        assert awaited[url] in ours[url]


def test_docsify_gives_each_page_of_a_manual_once(project, app):
    app.routes["/"] = Reply(
        body="""<div id="app"></div>
        <script>$docsify = {loadSidebar: true, subMaxLevel: 2, nativeEmoji: true}</script>
        <script src="/docsify/lib/docsify.min.js"></script>"""
    )
    app.routes["/_sidebar.md"] = Reply(body="".join(f"- [{name}]({name}.md)\n" for name in NAMES))
    for name in ("README", *NAMES):
        text = f"# {name}\n\nAll about {name}.\n\n## More\n\nSee [there](usage.md#more)."
        app.routes[f"/{name}.md"] = Reply(body=text)
    pages = {app.url(f"/#/{name}"): f"All about {name}" for name in NAMES}
    check(project, {app.url(): "All about README"} | pages)


def test_vue_routers_pages_may_differ_in_their_query(project, app):
    app.routes["/"] = Reply(
        body="""<div id="app"><router-link to="/item?id=1">one</router-link>
        <router-link to="/item?id=2#price">two</router-link>
        <router-link to="/old">old</router-link>
        <router-view></router-view></div>
        <script src="/vue/dist/vue.global.prod.js"></script>
        <script src="/vue-router/dist/vue-router.global.prod.js"></script><script>
        const routes = [
          {path: "/", component: {template: "<h1>Welcome home</h1>"}},
          {path: "/old", redirect: "/"},
          {path: "/item", component: {template: "<h1>Item {{$route.query.id}}</h1>"}},
        ];
        const history = VueRouter.createWebHashHistory();
        Vue.createApp({}).use(VueRouter.createRouter({history, routes})).mount("#app");
        </script>"""
    )
    items = {app.url(f"/#/item?id={number}"): f"Item {number}" for number in (1, 2)}
    check(project, {app.url(): "Welcome home"} | items)


def test_shoelaces_components_show_their_text(project, app):
    app.routes["/"] = Reply(
        body="""<script type="module" src="/shoelace-style-shoelace/cdn/shoelace-autoloader.js">
        </script><sl-card><span slot="footer">Footer last</span>Body between
        <b slot="header">Header first</b></sl-card>
        <sl-details summary="Delivery times" open>Two days</sl-details>
        <sl-input label="Your name" help-text="As on your card"></sl-input>
        <sl-format-bytes value="2000000"></sl-format-bytes>"""
    )
    check(project, {app.url(): "As on your card"})


def test_ionics_routes_and_imitated_shadow_roots(project, app):
    app.routes["/"] = Reply(
        body="""<script type="module" src="/ionic-core/dist/ionic/ionic.esm.js"></script>
        <ion-app><ion-router><ion-route url="/" component="ion-home"></ion-route>
        <ion-route url="/tea" component="ion-tea"></ion-route></ion-router><ion-nav></ion-nav>
        </ion-app><script>
        const define = (name, html) => customElements.define(name, class extends HTMLElement {
          connectedCallback() { this.innerHTML = html } });
        define("ion-home", '<ion-item href="#/tea"><ion-label>Go to tea</ion-label></ion-item>');
        define("ion-tea", '<ion-input label="Cups" helper-text="At most nine"></ion-input>');
        </script>"""
    )
    check(project, {app.url(): "Go to tea", app.url("/#/tea"): "At most nine"})


def test_rapidoc_shows_its_api(project, app):
    app.routes["/api.json"] = Reply(
        body="""{"openapi": "3.0.0", "info": {"title": "Kettles", "version": "1"}, "paths":
        {"/boil": {"get": {"summary": "Boil the water",
        "responses": {"200": {"description": "Hot"}}}}}}"""
    )
    app.routes["/"] = Reply(
        body="""<script type="module" src="/rapidoc/dist/rapidoc-min.js"></script>
        <rapi-doc spec-url="/api.json" load-fonts="false"></rapi-doc>"""
    )
    check(project, {app.url(): "Boil the water"})


SCORES = """
const page = `<h1>Scores</h1><p>Connecting</p><script src="/socket.io/socket.io.js"></script>
<script>io({transports: %s}).emit("ask", score => document.querySelector("p").textContent = score)
</script>`;
const server = require("http").createServer((request, answer) =>
  answer.writeHead(request.url == "/" ? 200 : 404, {"Content-Type": "text/html"}).end(page));
require("socket.io")(server).on("connection", socket =>
  socket.on("ask", reply => setTimeout(reply, 1500, "Kettles 2, Pots 1")));
server.listen(%d, "127.0.0.1");
"""


@pytest.mark.parametrize("transports", [["websocket"], ["polling", "websocket"]], ids=" ".join)
def test_socket_io_feeds_its_page(project, transports):
    npm(project.folder, "install", "--prefix", ".", "--ignore-scripts", "socket.io@4.8.1")
    port = free_port()
    server = Server(port, "node", project.write("scores.js", SCORES % (transports, port)))
    try:
        check(project, {f"http://127.0.0.1:{port}/": "Kettles 2, Pots 1"})
    finally:
        server.stop()

"""How a spider asks for rendering, and which pages need it."""

import pytest

from crawler import Download, Render, Request, Response, Spider
from crawler.model.encoding import encode
from crawler.model.task import Task
from crawler.spider.empty_shell import is_empty_shell
from crawler.spider.request import from_spec, to_spec

URL = "https://shop.example/"


class Clicking(Spider):
    async def click(self, page):
        await page.click("button")

    async def yields(self, page):
        yield {}


SPIDER = Clicking()


def stored(request):
    return Task.claimed(
        "d", 1, encode(Task(spec=to_spec(request, request.url, None, SPIDER)).stored()), 0, False
    ).spec


@pytest.mark.parametrize(
    "render",
    [
        None,
        True,
        False,
        Render(),
        Render(wait_for="p", scroll=2, act=SPIDER.click, screenshot=True),
    ],
)
def test_render_comes_back_from_the_job_however_the_request_was_made(render):
    page = Response.from_html('<a href="/a">a</a><form><input name="q"></form>')
    for request in (
        Request(URL, render=render).replace(priority=1),
        page.follow("/a").replace(render=render),
        page.follow("/a", render=render),
        *page.follow_all(css="a", render=render),
        page.form({"q": "x"}, render=render),
    ):
        assert from_spec(stored(request), SPIDER).render == render


def test_a_request_that_acts_is_not_repeatable_unless_it_says_so():
    assert not stored(Request(URL, render=Render(act="click"))).repeatable
    assert stored(Request(URL, render=Render(act="click"), idempotent=True)).repeatable


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Request(URL, render="auto"), "config.yaml"),
        (lambda: Request(URL, render=Render), "True, False or Render"),
        (lambda: Request(URL, meta={"playwright": True}), "render=True"),
        (lambda: Download(URL, render=True), "cannot be rendered"),
        (lambda: Render(wait_for=3), "CSS selector"),
        (lambda: Render(wait_for="p::text"), "picks an element"),
        (lambda: Render(scroll=True), "most times"),
        (lambda: Render(scroll=-1), "most times"),
        (lambda: Render(screenshot="page.png"), "response.screenshot"),
        (lambda: Render(act=["click"]), "method of the spider"),
        (lambda: Request(URL, render=Render(act=lambda page: None)), "not a method"),
        (lambda: Request(URL, render=Render(act="clack")), "not a method"),
        (lambda: Request(URL, render=Render(act=SPIDER.yields)), "cannot yield"),
    ],
)
def test_a_mistake_in_render_is_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        stored(make())


def test_a_plain_page_has_no_screenshot_and_its_own_empty_list_of_calls():
    one, other = Response(URL), Response(URL)
    one.calls.append(other)
    assert (one.calls, other.calls, other.screenshot) == ([other], [], None)


APP = '<script type="module" src="/assets/index-4f2a.js"></script>'
GTAG = '<script async src="https://tags.example/gtag/js"></script><script>gtag("js")</script>'
MENU = "<nav>" + '<a href="/x">Another department</a>' * 40 + "</nav>"
COOKIES = '<div class="CookieBar">' + "We value your privacy. " * 20 + "</div>"
PROSE = "<p>" + "A sentence of a real page. " * 20 + "</p>"
SHELLS = {
    "react": f'<noscript>{"Please allow scripts. " * 20}</noscript><div id="root"></div>{APP}',
    "vue": f'<h1>Shop</h1><p>Since 1990</p><div id="app"></div>{APP}',
    "angular": '<app-root><p>Loading…</p></app-root><script src="main.js"></script>',
    "next": f'<div id="__next"><div class="spinner"><img src="s.gif"></div></div>{APP}',
    "svelte": '<div style="display: contents"><script>import("/start.js")</script></div>',
    "with a menu and a banner": f"{MENU}{COOKIES}<main></main><footer>© Shop</footer>{GTAG}{APP}",
    "with a heading": '<h1>Books</h1><ul id="list"></ul><script>fetch("/api")</script>',
    "with a logo": f'<img src="/static/logo.svg">{APP}',
    "with a picture in its mount": f'<div id="app"><img src="/a1f.png"></div>{APP}',
    "with a search box": f'<input name="q"><div id="results"></div>{APP}',
    "streamed": f'{PROSE}<!--$?--><template id="B:0"></template>Wait<!--/$--><div hidden id="S:0">',
    "with a large bundle": f'<script>{"analytics();" * 20000}</script><div id="x"></div>',
}
WHOLE = {
    "short, with analytics": f'<h1>Thanks</h1><p>It is on its way.</p><div id="ad"></div>{GTAG}',
    "short, with a script": f'<h1>Dune</h1><p>£9</p><div id="modal"></div>{APP}',
    "short, with a portal": f'<h1>Dune</h1><p>£9</p><div id="modal-root"></div>{APP}',
    "a heading and toasts": f'<h1>Sold</h1><div id="toasts"></div><div id="fb-root"></div>{APP}',
    "a form": f'<form><input name="q" placeholder="Title"><button>Find</button></form>{APP}',
    "a picture with a caption": f'<div id="app"><img src="1.png"><p>Dune</p></div>{APP}',
    "about streaming": f'{PROSE}<code>&lt;template id="B:0"&gt;</code>{APP}',
    "a heading alone": f"<h1>Page 7</h1>{APP}",
    "empty, with analytics": f'<div id="root"></div>{GTAG}',
    "empty, with data": '<div id="root"></div><script type="application/ld+json">{}</script>',
    "rendered by its server": f'<div id="__next"><h1>Dune</h1><p>£9</p></div>{APP}',
    "a picture": f'<img src="comic.png">{APP}',
    "links": f'<a href="/1">1</a><a href="/2">2</a>{APP}',
    "with a widget": f'{PROSE}<div id="app"></div>{APP}',
    "in a wrapper": f'<div class="has-menu">{PROSE * 3}</div>{APP}',
    "in many wrappers": APP + '<div class="menu">' * 1900 + PROSE * 3,
    "large": f"{APP}{PROSE * 2000}",
    "after a large head": f"<style>{'a{b:c}' * 20000}</style>{APP}{PROSE}",
}


@pytest.mark.parametrize("name", [*SHELLS, *WHOLE])
def test_a_shell_is_told_from_a_whole_page(name):
    page = Response.from_html(f"<!doctype html><title>Shop</title><body>{(SHELLS | WHOLE)[name]}")
    assert is_empty_shell(page) == (name in SHELLS)


def test_only_html_is_a_shell():
    headers = {"Content-Type": "text/plain"}
    assert not is_empty_shell(Response(URL, headers=headers, body=SHELLS["react"].encode()))

"""What the engine does with a rendered page's requests, cookies and failures."""

import asyncio

import pytest
from multidict import CIMultiDict
from programs import need_browser
from project import paths_of, starting_with
from sites import HANG, Reply, page, wait_until

from crawler import CrawlError, Render, Request, Response, Retry, Spider
from crawler.extensions.render import network
from crawler.extensions.render.http_cache import HttpCache
from crawler.extensions.render.visit import SubRequest


def scripted(code, *links):
    return Reply(body=page(*links).body + f"<p>Text</p><script>{code}</script>")


def test_a_page_is_whole_or_kept_whatever_its_requests_meet(project, new_site, monkeypatch):
    need_browser()
    monkeypatch.setattr(network, "OTHER_DOMAIN_WAIT", 1)
    monkeypatch.setattr("crawler.scheduler.scope.is_private", lambda host: host == "127.0.0.3")
    site, other, private = (new_site(f"127.0.0.{n}") for n in (1, 2, 3))
    other.routes |= {
        "/slow": HANG,
        "/broken": Reply(500),
        "/hop": Reply(302, "", {"Location": private.url()}),
    }
    targets = [*map(other.url, ["/slow", "/broken", "/hop"]), private.url(), "/closed", "/missing"]
    site.routes |= {
        "/robots.txt": Reply(body="User-agent: *\nDisallow: /closed"),
        "/": page("/others", "/half", "/moves", "/known"),
        "/others": scripted(f"{targets}.map(url => fetch(url, {{mode: 'no-cors'}}))"),
        "/missing": Reply(403),
        "/half": scripted("fetch('/api')"),
        "/api": Reply(500),
        "/moves": scripted("location = '/known'"),
    }
    defaults = {"render": True, "retry": {"max_attempts": 2}, "headers": {"X-Token": "ours"}}
    result = project.run(site.url(), {"defaults": defaults})
    assert paths_of(result.items) == ["/", "/known", "/others"]
    assert result.dead_letters == {"render": 1}
    assert [(one["url"], len(one["attempts"])) for one in project.letters()] == [
        (site.url("/half"), 2)
    ]
    assert site.paths.count("/missing") == 1
    assert ("/closed" in site.paths, private.log) == (False, [])
    assert {hit.headers.get("X-Token") for hit in other.log} == {None}


def test_a_shell_that_a_failed_request_has_left_empty_is_a_dead_letter(project, new_site):
    need_browser()
    site, other = new_site("127.0.0.1"), new_site("127.0.0.2")
    shell = '<nav>Home</nav><div id="app"><img src="/logo.png"></div>'
    foreign = f'<script src="{other.url("/app.js")}"></script>'
    bodies = {
        "/cdn": shell + foreign,
        "/refused": f"{shell}<script>fetch('/api')</script>",
        "/chunk": f"<h2>Teas</h2>{shell}<script>import('/api')</script>",
        "/filled": f"{shell}{foreign}<script>app.innerHTML = '<h1>Tea</h1>'</script>",
        "/photo": f'<h1>Tea</h1><img src="/tea.jpg">{foreign}',
    }
    site.routes |= {path: Reply(body=body) for path, body in bodies.items()} | {"/api": Reply(403)}
    other.routes["/app.js"] = Reply(404)
    config = {"defaults": {"render": True, "retry": {"max_attempts": 1}}}
    result = project.run(starting_with(*map(site.url, bodies)), config)
    assert (paths_of(result.items), result.dead_letters) == (["/filled", "/photo"], {"render": 3})


def test_a_page_that_shows_nothing_is_a_dead_letter_unless_it_has_another_use(project, site):
    class Calls(Spider):
        def parse(self, response):
            yield {"url": response.url, "calls": len(response.calls)}

    need_browser()
    splash = '<div id="app"><img src="/logo.png"><img src="/count.gif" width="1"></div>'
    site.routes |= {
        "/blank": Reply(body=f"{splash}<script></script>"),
        "/asks": Reply(body="<script>fetch('/api')</script>"),
        "/leaves": Reply(body="<script>location = '/hop'</script>"),
        "/hop": Reply(302, "", {"Location": "/file"}),
        "/file": Reply(200, "%PDF-1.4", {"Content-Type": "application/pdf"}),
        "/static": Reply(body="<title>Nothing here</title>"),
    }
    shot = Request(site.url("/blank?shot"), render=Render(screenshot=True))
    named = Request(site.url("/blank?named"), render=Render(wait_for="#app"))
    site.routes["/blank?shot"] = site.routes["/blank?named"] = site.routes["/blank"]
    config = {"defaults": {"render": True, "timeout": 6, "retry": {"max_attempts": 1}}}
    pages = map(site.url, ["/asks", "/leaves", "/static"])
    result = project.run(starting_with(*pages, shot, named), config)
    assert (len(result.items), result.dead_letters) == (3, {"render": 2})
    whys = str(project.letters())
    assert "shows nothing" in whys and f"only leads to {site.url('/file')}" in whys
    result = project.run(starting_with(site.url("/asks"), site.url("/blank"), base=Calls), config)
    assert result.items == [{"url": site.url("/asks"), "calls": 1}]


def test_an_error_page_or_a_file_that_a_script_moves_on_to_is_no_item(project, site):
    need_browser()
    answers = {
        "/gone": Reply(404, "Not found"),
        "/file": Reply(200, "%PDF-1.4", {"Content-Type": "application/pdf"}),
        "/new": page(),
    }
    site.routes |= answers | {f"/to{path}": scripted(f"location = '{path}'") for path in answers}
    spider = starting_with(*(site.url(f"/to{path}") for path in answers))
    result = project.run(spider, {"defaults": {"render": True}})
    assert paths_of(result.items) == ["/new", "/to/file"]
    (letter,) = project.letters()
    assert "/gone, which answered HTTP 404" in letter["explanation"]
    assert site.paths.count("/gone") == 1


def test_a_sites_other_hosts_are_its_own(project, site):
    need_browser()
    calls = "fetch('http://%s/api', {mode: 'no-cors'})"
    site.routes |= {  # it is the proxy, and answers for every host
        "http://www.shop.test/": page("/own", "/foreign"),
        "http://www.shop.test/own": scripted(calls % "api.shop.test"),
        "http://www.shop.test/foreign": scripted(calls % "api.other.test"),
        "*": lambda hit: Reply(500 if hit.path.endswith("/api") else 404),
    }
    defaults = {"render": True, "retry": {"max_attempts": 1}}
    config = {"defaults": defaults, "proxies": {"urls": [site.url("")]}}
    result = project.run("http://www.shop.test/", config)
    assert (paths_of(result.items), result.dead_letters) == (["/", "/foreign"], {"render": 1})


def test_a_page_that_has_posted_is_tried_again_only_if_that_is_safe(project, site):
    async def answer(hit):
        while hit.path == "/counted/data" and "/counted/post" not in site.paths:
            await asyncio.sleep(0.01)  # a page that fails withdraws a beacon that has yet to leave
        return Reply(500 if hit.path.endswith("/data") and hit.visit <= 2 else 200)

    need_browser()
    posts = "fetch(location + '/post', {method: 'POST'}).then(() => fetch(location + '/data'))"
    site.routes |= {
        "/order": scripted(posts),
        "/query": scripted(posts),
        "/counted": scripted("navigator.sendBeacon('/counted/post'); fetch('/counted/data')"),
        "*": answer,
    }
    spider = starting_with(
        site.url("/order"), site.url("/counted"), Request(site.url("/query"), idempotent=True)
    )
    retry = {"max_attempts": 2}
    result = project.run(
        spider, {"defaults": {"render": True, "retry": retry, "breaker": {"consecutive": 99}}}
    )
    assert (paths_of(result.items), result.dead_letters) == (["/counted", "/query"], {"unsafe": 1})
    assert [site.paths.count(f"/{name}/post") for name in ("order", "counted", "query")] == [
        1,
        1,
        2,
    ]


def test_a_callback_is_not_run_again_once_a_page_that_it_fetched_has_posted(project, site):
    class Impatient(Spider):
        async def parse(self, response):
            await self.fetch(Request(site.url("/order"), render=True))
            raise Retry("once more")

    need_browser()
    site.routes["/order"] = scripted("fetch('/post', {method: 'POST'})")
    with pytest.raises(CrawlError, match="A request of its script may have been acted on"):
        project.run(starting_with(site.url(), base=Impatient))
    assert site.paths.count("/post") == 1


def test_a_kill_repeats_no_post_and_loses_no_stored_login(project, site):
    need_browser()
    show = "document.title = localStorage.token + ' ' + localStorage.gone"
    site.routes |= {
        "/": scripted("localStorage.token = 'ann'; localStorage.gone = 1", "/next"),
        "/next": scripted("delete localStorage.gone", "/order"),
        "/order": scripted("fetch('/post', {method: 'POST'})"),
        "/post": HANG,
        "/later": scripted(show),
    }
    project.configure(defaults={"render": True})
    body = """
    def parse(self, response):
        yield {"title": response.css("title::text").get()}
        yield from response.follow_all(css="a")

    async def on_finish(self):
        for session in None, "other":
            page = await self.fetch(Request(self.start_urls[0] + "later", session=session))
            print(page.css("title::text").get())
    """
    project.spider(body, [site.url()])
    words = "run", "spider.py", "--job", "j", "-o", "items.jsonl"
    crawl = project.start(*words)
    wait_until(lambda: "/post" in site.paths or crawl.poll() is not None)
    crawl.kill()
    crawl.wait()
    assert project.crawl(*words).out.splitlines() == ["ann undefined", "undefined undefined"]
    assert [one["reason"] for one in project.letters()] == ["unsafe"]
    assert site.paths.count("/post") == 1


def test_a_requests_own_timeout_limits_its_rendering(project, site):
    need_browser()
    request = Request(
        site.url(), render=Render(wait_for="h1"), timeout=2, retry={"max_attempts": 1}
    )
    with pytest.raises(CrawlError, match="within 2s"):
        project.run(starting_with(request))


def test_the_log_names_a_page_whose_scripts_take_its_text_away(project, site, caplog):
    need_browser()
    rows = "".join(f"<p>person-{number}</p>" for number in range(60))
    for path, kept in ("/paged", 10), ("/trimmed", 55):
        code = f"[...document.querySelectorAll('p')].slice({kept}).forEach(row => row.remove())"
        site.routes[path] = Reply(body=f"{rows}<script>{code}</script>")
    project.run(
        starting_with(site.url("/paged"), site.url("/trimmed")), {"defaults": {"render": True}}
    )
    assert (f"{site.url('/paged')} may be" in caplog.text, "/trimmed" in caplog.text) == (
        True,
        False,
    )


def test_a_selector_that_the_browser_cannot_read_costs_one_try(project, site):
    need_browser()
    request = Request(site.url(), render=Render(wait_for="p:contains('price')"))
    with pytest.raises(CrawlError, match="wait_for is not a CSS selector"):
        project.run(starting_with(request))
    assert ([one["reason"] for one in project.letters()], site.paths) == (["render"], ["/"])


def test_a_page_whose_call_always_asks_for_a_long_pause_comes_to_an_end(project, site, monkeypatch):
    need_browser()
    monkeypatch.setattr(network, "LONGEST_PAUSE", 0.1)
    site.routes |= {"/": scripted("fetch('/api')"), "/api": Reply(429, "", {"Retry-After": "1"})}
    config = {"defaults": {"render": True, "retry": {"max_attempts": 2}}}
    with pytest.raises(CrawlError, match="/api failed, and its domain is paused"):
        project.run(site.url(), config, max_time=30)
    assert site.paths == ["/", "/api"] * 2


def test_cookies_pass_both_ways_and_stay_with_their_session(project, site):
    class Member(Spider):
        async def start(self):
            for name in "ann", "bob":
                await self.fetch(Request(site.url(f"/login?{name}"), session=name))
                await self.fetch(Request(site.url("/app"), session=name, render=True))
                yield Request(site.url(f"/after?{name}"), session=name)

        def parse(self, response):
            pass

    need_browser()
    for name in "ann", "bob":
        cookies = [f"user={name}", "old=1", "ticket=t; HttpOnly"]
        site.routes[f"/login?{name}"] = page(headers=[("Set-Cookie", one) for one in cookies])
    site.routes["/app"] = scripted(
        "document.cookie = 'old=; max-age=0'; document.cookie = 'saw=' + document.cookie.slice(5)"
    )
    project.run(Member)
    sent = {hit.path: sorted(hit.headers.get("Cookie", "").split("; ")) for hit in site.hits}
    for name in "ann", "bob":
        assert sent[f"/after?{name}"] == [f"saw={name}", "ticket=t", f"user={name}"]


@pytest.mark.parametrize(
    ("kind", "sent", "answered", "served_to"),
    [
        ("script", {}, {"Cache-Control": "max-age=1"}, ["ann", "ann later", "bob"]),
        ("script", {}, {"ETag": '"1"'}, ["ann", "ann later", "bob"]),
        ("script", {"Cookie": "a=1"}, {"ETag": '"1"'}, ["ann", "ann later"]),
        ("script", {}, {"Cache-Control": "private, max-age=9"}, ["ann", "ann later"]),
        ("script", {}, {"Cache-Control": "no-cache", "ETag": '"1"'}, []),
        ("script", {}, {"ETag": '"1"', "Vary": "*"}, []),
        ("script", {}, {}, []),
        ("fetch", {}, {"Cache-Control": "max-age=9"}, ["ann"]),
        ("fetch", {}, {"ETag": '"1"'}, []),
    ],
)
def test_what_a_browser_may_cache_is_kept_for_those_who_may_have_it(
    kind, sent, answered, served_to
):
    cache, url = HttpCache(), "https://shop.example/file"
    request = SubRequest(url, "GET", sent, b"", kind)
    cache.put(url, request, "ann", Response(url, headers=CIMultiDict(answered)), 0)
    askers = {"ann": ("ann", 0), "ann later": ("ann", 60), "bob": ("bob", 0)}
    assert [name for name, who in askers.items() if cache.get(url, request, *who)] == served_to

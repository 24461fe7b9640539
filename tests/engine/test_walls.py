"""Answers that stand in for the page, and pages that only look like them."""

import secrets
from pathlib import Path

import pytest
from multidict import CIMultiDict, CIMultiDictProxy
from programs import need_browser
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page, redirect

from crawler import Download, Request, Response, Retry, Spider
from crawler.engine.walls.challenges import challenge_in, may_be_challenge
from crawler.engine.walls.logins import login_wall, may_be_login
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.spec import Spec
from crawler.model.stored_request import Hop, StoredRequest

ANUBIS = '<title>Wait</title><script id="anubis_challenge" type="application/json">{}</script>'
FORM = '<form method=post action=/in><input name=who><input type="password" name=p></form>'
LOGIN = Reply(body=f"<title>Acme</title>{FORM}")
PROSE = "<p>Green leaves are steamed soon after they are picked, which keeps them green.</p>" * 5
MENU = "".join(f'<a href="/{n}">A section of the site</a>' for n in range(30))


def maker(body="", **headers):
    fields = {"Content-Type": "text/html"} | {k.replace("_", "-"): v for k, v in headers.items()}
    raw = RawResponse(200, CIMultiDictProxy(CIMultiDict(fields)), body.encode())
    return challenge_in(raw) if may_be_challenge(raw) else None


@pytest.mark.parametrize(
    ("name", "body", "headers"),
    [
        ("Cloudflare", MENU, {"CF_Mitigated": "challenge"}),
        ("Cloudflare", "<script>window._cf_chl_opt={cType:'managed'}</script>", {}),
        ("AWS WAF", "", {"x_amzn_waf_action": "captcha"}),
        ("AWS WAF", "<script>window.gokuProps = {}</script>", {}),
        ("Anubis", ANUBIS, {}),
        (
            "Anubis",
            '<script src="/wiki/.within.website/x/cmd/anubis/static/js/main.mjs"></script>',
            {},
        ),
        ("Vercel", "", {"x_vercel_mitigated": "challenge"}),
        ("DataDome", '<script src="https://ct.captcha-delivery.com/c.js"></script>', {}),
        ("Imperva", '<script src="/_Incapsula_Resource?S=1"></script><body></body>', {}),
        ("Imperva", '<iframe src="/_Incapsula_Resource?C=1"></iframe>', {}),
        ("HUMAN", '<div id="px-captcha"></div>', {}),
        ("Akamai", '<div id="sec-if-cpt-container"></div>', {}),
        ("Fastly", '<link rel=stylesheet href="/_fs-ch-1T1/assets/styles.css">', {}),
        ("Sucuri", "<script>var s={},sucuri_cloudproxy_js='';</script>", {}),
        ("DDoS-Guard", '<script src="/.well-known/ddos-guard/js-challenge/view.js"></script>', {}),
        ("SiteGround", '<meta http-equiv=refresh content="0;/.well-known/sgcaptcha/?r=%2F">', {}),
    ],
)
def test_a_challenge_is_known_by_its_makers_marks(name, body, headers):
    assert maker(body, **headers) == name


@pytest.mark.parametrize(
    "body",
    [
        f"<pre>{ANUBIS.replace('<', '&lt;')}</pre>",
        f"<textarea>{ANUBIS}</textarea><!-- {ANUBIS} -->",
        "<p>Look for window._cf_chl_opt, gokuProps or px-captcha.",
        '<script type="application/ld+json">{"text": "what is _cf_chl_opt?"}</script>',
        '<p>Tea<script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script>',
        '<div id=app></div><script src="/_Incapsula_Resource?S=1"></script>',
        f'{PROSE * 9}<div id="px-captcha"></div>',
    ],
)
def test_a_page_that_quotes_or_embeds_a_mark_is_a_page(body):
    assert maker(body, x_datadome="protected", Server="cloudflare") is None


def is_login_wall(html, asked="/orders", status=302, method="GET", body=b"", to="/x"):
    spec = Spec(f"http://a.example{asked}", method=method, body=body)
    request = StoredRequest(spec=spec, hops=(Hop(status, f"http://a.example{to}", "GET"),))
    response = Response.from_html(html)
    return may_be_login(request, response) and login_wall(request, response) is not None


@pytest.mark.parametrize(
    "html",
    [
        FORM,
        f"<nav>{MENU}</nav><main><h1>Acme</h1>{FORM}</main><footer>{PROSE}</footer>",
        f"<title>Anmelden - Acme</title><div>{MENU}</div><div>{PROSE}{FORM}</div>",
        f'<body class="has-sidebar"><div class="with-sidebar"><h1>Sign in</h1>{FORM}</div>',
        "<div id=app><label>Password<INPUT TYPE=PASSWORD></label></div>",
        f"<header>{FORM}</header>",
        f"<header><h1>Wiki</h1></header><h1>Permission Denied</h1>{PROSE}<h1>Login</h1>{FORM}",
    ],
)
def test_a_page_whose_content_is_a_password_form_is_a_wall(html):
    assert is_login_wall(html)


@pytest.mark.parametrize(
    "html",
    [
        f"<header>{FORM}</header><h1>Tea</h1><p>£4",
        f"<aside><h1>Log in</h1>{FORM}</aside><p>£4",
        f"<div>{FORM}</div><main><h1>Tea</h1></main>",
        f"<div>{FORM}</div><h1>Teas</h1>{MENU}",
        f"<form>{PROSE}<input type=password></form>",
        "<title>Log in</title><p>Write &lt;input type=password&gt;",
    ],
)
def test_a_login_box_beside_content_is_no_wall(html):
    assert not is_login_wall(html)


def test_a_logins_url_names_it_in_any_language():
    assert is_login_wall(html := f"<title>Kirjaudu</title>{PROSE}{FORM}", to="/wp-login.php?a=1")
    assert not is_login_wall(html, to="/how-to-login")
    assert not is_login_wall(f"<aside>{FORM}</aside>{PROSE}", to="/login")


def test_only_a_temporary_redirect_of_what_was_no_login_makes_a_wall():
    assert not is_login_wall(FORM, status=301)
    assert not is_login_wall(FORM, asked="/x")
    assert not is_login_wall(FORM, asked="/users/sign_in")
    assert is_login_wall(FORM, method="POST", body=b"q=tea&csrf_token=1")
    assert is_login_wall(FORM, method="POST", body=b"passes=2&bypass=1&secretary=ann")
    assert not is_login_wall(FORM, method="POST", body=b"who=ann&p=wrong")
    assert not is_login_wall(FORM, method="POST", body=b'{"password": "wrong"}')


@pytest.mark.parametrize("status", [200, 202, 404, 503])
def test_a_challenge_gives_no_item_file_or_cached_answer(project, site, status):
    class Takes(Walker):
        handle_httpstatus_list = [404]

    site.routes["/a"] = site.routes["/a.zip"] = Reply(status, ANUBIS)
    spider = starting_with(site.url(), site.url("/a"), Download(site.url("/a.zip")), base=Takes)
    assert paths_of(project.run(spider, job="j", cache="replay").items) == ["/"]
    found = [(one["reason"], "Anubis" in one["explanation"]) for one in project.letters()]
    assert (found, list(Path("downloads").glob("*"))) == ([("forbidden", True)] * 2, [])
    site.routes["/a"] = page()
    assert "/a" in paths_of(project.run(spider, cache="replay").items)


class Noting(Spider):
    def parse(self, response):
        self.state["seen"] = True
        yield {"url": response.url}
        raise AttributeError("a login page has no price")

    def failed(self, failure):
        yield {"url": failure.request.url, "reason": failure.reason, "state": dict(self.state)}


def test_each_request_that_meets_a_login_is_diverted_from_the_first(project, site):
    site.routes = {"*": lambda hit: LOGIN if "/sso" in hit.path else sign_on()}

    def sign_on():
        return redirect(f"/sso?x={secrets.token_hex(8)}")

    class Own(Noting):
        pipelines = [lambda item: piped.append(item) or item]

        async def start(self):
            yield Request(site.url("/sso"), self.fine)
            yield Request(site.url("/page"), errback=self.failed)
            yield Request(site.url("/search"), form={"q": "tea"}, errback=self.failed)

        def fine(self, response):
            pass

    piped = []
    result = project.run(Own, {"robots": False})
    assert (result.dead_letters, result.pages, piped) == ({"diverted": 2}, 1, result.items)
    assert sorted(result.items, key=str) == [
        {"url": site.url(path), "reason": "diverted", "state": {}} for path in ("/page", "/search")
    ]


def test_a_login_that_the_job_knows_still_diverts(project, site):
    site.routes |= {"/": page("/in"), "/in": Reply(body=f"{FORM}<a href=/a>a</a>")}
    site.routes["/a"] = redirect("/in")
    result = project.run(site.url())
    assert (paths_of(result.items), result.dead_letters) == (["/", "/in"], {"diverted": 1})


@pytest.mark.parametrize("how", ["yields", "fetches", "retries"])
def test_a_callback_that_logs_in_is_handled(project, site, how):
    site.routes["/"] = lambda hit: page() if "Cookie" in hit.headers else redirect("/form")
    site.routes |= {"/form": LOGIN, "/in": redirect("/", **{"Set-Cookie": "in=1"})}

    class Own(Spider):
        start_urls = [site.url()]

        async def parse(self, response):
            if response.css("form"):
                form = response.form({"p": "secret"})
                if how == "yields":
                    yield form
                    return
                response = await self.fetch(form)
                if how == "retries":
                    raise Retry("logged in")
            yield {"url": response.url}

    result = project.run(Own)
    assert (paths_of(result.items), result.dead_letters) == (["/"], {})


def test_a_login_replaces_no_file_and_is_not_replayed_from_the_cache(project, site):
    spider = starting_with(Download(site.url("/a.pdf"), path="a.pdf"), site.url("/p"), site.url())
    project.write("downloads/a.pdf", "%PDF")
    site.routes |= {"/a.pdf": redirect("/form"), "/p": redirect("/form"), "/form": LOGIN}
    assert project.run(spider, cache="replay").dead_letters == {"diverted": 2}
    assert [path.read_text() for path in Path("downloads").iterdir()] == ["%PDF"]
    site.routes["/p"] = page()
    assert paths_of(project.run(spider, cache="replay").items) == ["/", "/p"]


def test_a_sign_on_at_another_site_counts_whatever_its_state(project, site):
    class AtHome(Walker):
        allowed_domains = ["127.0.0.1"]

    away = "http://127.0.0.2/authorize?client_id=shop&state="
    site.routes |= {"/": page(*numbered(3)), "*": lambda _: redirect(away + secrets.token_hex(8))}
    assert project.run(starting_with(site.url(), base=AtHome)).dead_letters == {"diverted": 3}


@pytest.mark.parametrize(("wall", "reason"), [(LOGIN, "diverted"), (Reply(body=ANUBIS), "render")])
def test_a_script_that_leads_to_a_wall_gives_no_item(project, site, wall, reason):
    need_browser()
    site.routes |= {"/app": Reply(body="<script>location = '/wall'</script>"), "/wall": wall}
    spider = starting_with(site.url(), Request(site.url("/app"), render=True))
    result = project.run(spider, {"defaults": {"retry": {"max_attempts": 1}}})
    assert paths_of(result.items) == ["/"]
    assert result.dead_letters == {reason: 1}


@pytest.mark.parametrize("wall", [redirect("/form"), Reply(202, ANUBIS)])
def test_a_scrapy_spider_gets_no_item_of_a_wall(project, site, wall):
    scrapy = pytest.importorskip("scrapy")
    site.routes |= {"/a": wall, "/form": LOGIN}

    class Theirs(scrapy.Spider):
        name = "theirs"

        async def start(self):
            yield scrapy.Request(site.url(), self.fine)
            yield scrapy.Request(site.url("/a"), errback=self.failed)

        def fine(self, response):
            pass

        def parse(self, response):
            yield {"from": "parse"}

        def failed(self, failure):
            yield {"from": "errback"}

    result = project.run(Theirs)
    assert (result.items, sum(result.dead_letters.values())) == ([{"from": "errback"}], 1)

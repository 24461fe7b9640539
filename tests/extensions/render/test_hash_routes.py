"""Fragments that name the pages of an application."""

import pytest
from programs import need_browser
from project import paths_of, starting_with
from sites import Reply, page, redirect

from crawler import Download, Request, Response
from crawler.config.parameters import IgnoredParameters
from crawler.extensions.render.routes import Routes
from crawler.model import urls
from crawler.output.export.page_paths import candidate_paths

URL = "https://shop.example/"


@pytest.mark.parametrize(
    ("fragment", "kept"),
    [
        ("#/faq", "#/faq"),
        ("#!faq?a=1", "#!faq?a=1"),
        ("#/caf é", "#/caf%20%C3%A9"),
        ("#/faq#shipping", "#/faq"),
        *((fragment, "") for fragment in ("#shipping", "#", "#/", "#!", "#!/", "#a#/b")),
    ],
)
def test_a_route_is_told_from_a_place_in_the_page(fragment, kept):
    assert Request(URL + fragment).url == URL + kept
    assert Response(URL).follow(fragment, render=True).url == URL + kept
    assert Response(URL).follow(fragment).url == Download(URL + fragment).url == URL


def test_a_route_and_its_url_each_have_their_own_query():
    assert urls.duplicate_key(f"{URL}?b&a#/p?d&c") == f"{URL}?a&b#/p?c&d"
    assert IgnoredParameters(["utm"]).strip(f"{URL}?utm=1#/p?id=2&utm=3") == f"{URL}#/p?id=2"


@pytest.mark.parametrize(
    ("rest", "path"),
    [
        ("#/guide/usage", "guide/usage.md"),
        ("app.html#!faq", "app/faq.md"),
        ("#/../../up", "__/__/up.md"),
        ("page#part", "page.md"),
    ],
)
def test_a_route_names_its_file_in_a_folder(rest, path):
    assert candidate_paths(urls.parse(URL + rest), False)[0] == path


def test_a_link_to_a_heading_of_the_same_route_is_no_page():
    html = '<h1 id="usage">Usage</h1><h2 id="more"><a href="#/usage?id=more">More</a></h2>'
    routes = Routes(Response.from_html(html, f"{URL}#/usage"))
    links = ["#/usage?id=more", "#/usage?id=7", "#/other?id=more"]
    assert [routes.of_link(URL, link) for link in links] == ["#/usage", *links[1:]]
    assert Routes(Response.from_html(html, f"{URL}#/usage?id=usage")).own == "#/usage"
    post = Response.from_html(
        '<h1 id="hello">Hello</h1><a href="#/post?id=bye">', f"{URL}#/post?id=hello"
    )
    assert Routes(post).own == "#/post?id=hello"


def test_a_request_that_is_not_rendered_has_no_route(project, site):
    result = project.run(starting_with(site.url("/#/one"), site.url("/#/two")))
    assert (paths_of(result.items), site.paths) == (["/"], ["/"])


ROUTER = """<title></title><a href="#/home">.</a><a href="#/a">.</a><a href="#/old">.</a>
<a href="#/a#part">.</a><a href="/plain#part">.</a><a href="/moved#/b">.</a><script>
if (["", "#/old"].includes(location.hash)) location.hash = "#/home";
document.title = location.hash + document.cookie.length;
</script>"""


@pytest.mark.parametrize("mode", [True, "auto"])
def test_each_route_is_a_page_once_and_is_never_sent(project, site, mode):
    need_browser()
    site.routes |= {
        "/robots.txt": Reply(body="User-agent: *\nDisallow: /*/a$"),
        "/": Reply(body=f'<div id="app"></div>{ROUTER}'),
        "/moved": redirect("/", 301),
        "/plain": page(),
    }
    result = project.run(site.url(), {"defaults": {"render": mode}})
    assert paths_of(result.items) == ["/#/a", "/#/b", "/#/home", "/plain"]
    assert all(
        one["title"] == "page" or one["url"].endswith(one["title"][:-1]) for one in result.items
    )
    assert not [hit for hit in site.log if "#" in hit.path + hit.headers.get("Referer", "")]


MANUAL = """<link rel="canonical" href="/"><div id="app"></div><script>
const name = location.hash.slice(2) || "home";
fetch(`/${name}.txt`).then(answer => answer.text()).then(text => app.innerHTML = text);
</script>"""


def manual(site, **texts):
    menu = "".join(f'<a href="#/{name}">{name}</a> ' for name in texts if name != "home")
    site.routes["/"] = Reply(body=MANUAL)
    for name, text in texts.items():
        site.routes[f"/{name}.txt"] = Reply(body=f"<nav>{menu}</nav><h1>{name}</h1><p>{text}</p>")


def test_a_whole_site_has_each_route_but_for_those_that_act(project, site):
    need_browser()
    links = '<a href="#/history#early">Then</a> and <a href="#/logout">never</a>, as it is told.'
    manual(site, home="Welcome.", faq=links, history="It began.", logout="Bye.")
    project.configure(defaults={"cookies": {"user": "ann"}})
    ran = project.crawl("run", site.url("/#/faq"), "--render", "--markdown", "-o", "site/")
    assert ran.code == 0, ran.err
    assert sorted(site.paths) == ["/", "/", "/faq.txt", "/history.txt"]
    faq = (project.folder / "site/faq.md").read_text()
    assert f"[Then](history.md#early) and [never]({site.url('/#/logout')})" in faq
    assert "It began." in (project.folder / "site/history.md").read_text()


def test_routes_are_compared_from_run_to_run_and_replayed(project, site):
    def changes(*words):
        words = "--job", "j", "--again", "--changes", "changes.jsonl", *words
        project.crawl("run", site.url(), "--render", "-o", "items.jsonl", *words)
        found = project.items("changes.jsonl")
        return {one["key"]["url"].rpartition("/")[2]: one["change"] for one in found}

    need_browser()
    project.configure(defaults={"retry": {"max_attempts": 1}})
    manual(site, home="Welcome.", tea="Green.", pots="Clay.", cups="Tin.")
    assert len(changes("--archive", "site.warc.gz")) == 4
    first, site.log[:] = project.items(), []
    project.crawl("run", site.url(), "--render", "--replay", "site.warc.gz", "-o", "again.jsonl")
    assert (sorted(project.items("again.jsonl"), key=str), site.log) == (sorted(first, key=str), [])
    manual(site, home="Welcome.", tea="Black.", pots="Clay.")
    site.routes["/pots.txt"] = Reply(500)
    found = changes()
    assert (found["tea"], found.get("pots")) == ("changed", None)
    manual(site, home="Welcome.", tea="Black.", pots="Clay.")
    assert "removed" in (found.get("cups"), changes().get("cups"))

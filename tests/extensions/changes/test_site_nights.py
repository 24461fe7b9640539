"""What the site spider leaves out, is refused or takes for a page, from one run to the next."""

from pathlib import Path

import pytest
from sites import Reply, redirect

from crawler.extensions.site.spider import SiteSpider

LOGIN = "<title>Log in</title><form method=post><input type=password name=p></form>"
ONE_BY_ONE = {"defaults": {"concurrency": 1}}


def article(name, *links, head=""):
    anchors = "".join(link if "<" in link else f'<a href="{link}">Read on</a>' for link in links)
    text = f"This is all that we have to say about {name}, in one whole sentence."
    return Reply(body=f"<title>{name}</title>{head}<p>{text}</p>{anchors}")


@pytest.fixture
def nights(site, night):
    def run(count, edits, config=None, **options):
        site.routes |= edits
        spiders = (SiteSpider(site.url(), markdown="output" in options) for _ in range(count))
        return [night(config or ONE_BY_ONE, spider, **options) for spider in spiders]

    site.routes["*"] = lambda hit: article(hit.path, "/")
    return run


def test_a_link_that_is_now_taken_for_a_view_keeps_what_only_it_led_to(nights, night):
    marked = '<a href="/?sort=new" rel=nofollow>Read on</a>'
    routes = {"/?sort=new": article("news", "/a", "/b", "/only")}
    first = nights(1, routes | {"/": article("home", "/a", "/b", "/?sort=new")})
    assert first == [{"added": ["/", "/?sort=new", "/a", "/b", "/only"]}]
    assert nights(3, {"/": article("home", "/a", "/b", marked)}) == [{}] * 3
    assert night.result.changes["unconfirmed"] == 2
    assert nights(1, {"/": article("home", "/a", marked)})[0]["removed"] == ["/b"]
    assert nights(1, {"/": article("home", "/a")})[0]["removed"] == ["/?sort=new", "/only"]


def test_a_pattern_that_is_dropped_neither_removes_a_page_nor_holds_a_removal_back(nights, site):
    real = {"/z": article("z", "/z?action=info"), "/z?action=info": article("about z")}
    nights(1, real | {"/": article("home", "/z", "/gone")})
    names = [f"/{letter}" for letter in "abcdefgh"]
    hidden = "<meta name=robots content=noindex>"
    views = {name: article(name, f"{name}?action=info") for name in names}
    views |= {f"{name}?action=info": article(name, head=hidden) for name in names}
    changes = nights(2, views | {"/": article("home", *names, "/z")})
    assert site.paths.count("/z?action=info") == 1
    assert [one.get("removed") for one in changes] == [["/gone"], None]


def test_a_page_that_comes_after_its_copy_is_not_removed_but_the_copy_is(nights):
    tea = article("tea", head='<link rel=canonical href="/tea">')
    routes = {"/tea": tea, "/green": tea, "/list": article("list", "/more")}
    nights(1, routes | {"/more": article("more", "/tea"), "/": article("home", "/list", "/x")})
    copy_first = nights(3, {"/": article("home", "/list", "/green", "/x")})
    assert [one.get("removed") for one in copy_first] == [None] * 3
    original_first = nights(2, {"/": article("home", "/tea", "/green", "/list", "/x")})
    assert [one.get("removed") for one in original_first] == [None, ["/green"]]


@pytest.mark.parametrize(
    "answer", [Reply(401), Reply(403), redirect("/login")], ids=lambda r: r.status
)
def test_a_page_that_is_refused_is_removed_only_once_nothing_links_to_it(nights, answer):
    nights(1, {"/": article("home", "/a", "/b"), "/login": Reply(body=LOGIN)}, output="site/")
    assert nights(4, {"/a": answer}, output="site/") == [{}] * 4
    assert nights(1, {"/": article("home", "/b")}, output="site/")[0]["removed"] == ["/a"]
    assert sorted(path.name for path in Path("site").iterdir()) == ["b.md", "index.md"]


def test_a_notice_is_no_change_unless_it_stays(nights):
    home, notice = article("home", "/a", "/b"), article("maintenance")
    nights(1, {"/": home})
    assert nights(1, {"/": notice}) + nights(1, {"/": home}) == [{}, {}]
    assert nights(1, {"/": article("new home", "/a", "/b")}) == [{"changed": ["/"]}]
    assert nights(2, {"/": notice}) == [{}, {"changed": ["/"], "removed": ["/a", "/b"]}]


def test_a_folder_keeps_the_page_for_which_a_notice_stands_in(nights):
    nights(1, {"/": article("home", "/a", "/b")}, output="site/")
    before = Path("site/index.md").read_text()
    nights(1, {"/": article("maintenance")}, output="site/")
    assert Path("site/index.md").read_text() == before
    nights(1, {}, output="site/")
    assert "maintenance" in Path("site/index.md").read_text()


def test_an_age_is_no_change_but_a_duration_is(nights):
    def saying(words):
        return nights(1, {"/": article(words)})[0]

    saying("tea for 3 minutes, posted 5 hours ago")
    assert saying("tea for 3 minutes, posted yesterday") == {}
    assert saying("tea for 3 minutes, posted 1 week, 2 days ago") == {}
    assert saying("tea for 4 minutes, posted 1 week, 3 days ago") == {"changed": ["/"]}

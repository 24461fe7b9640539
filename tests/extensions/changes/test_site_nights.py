"""What the site spider leaves out, is refused or takes for a page, from one run to the next."""

from pathlib import Path

import pytest
from sites import Reply, redirect

from crawler import Spider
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


NAMES = ["/tea", "/rice", "/salt"]


def noticed(text, title="Shop"):
    return Reply(body=f'<title>{title}</title><p>{text}</p><a href="/">Read on</a>')


@pytest.fixture
def shop(nights):
    texts = "Leaves from Assam<a href=/green>Read on</a>", "Long grains", "From the sea"
    pages = {name: noticed(text, name[1:]) for name, text in zip(NAMES, texts, strict=True)}
    nights(1, pages | {"/": article("home", *NAMES)})
    return pages


@pytest.mark.parametrize("text", ["Gleich wieder da", "{} ist gesperrt. Vorgang {}"])
def test_one_content_for_many_pages_is_no_change_unless_it_stays(nights, shop, text):
    notices = {name: noticed(text.format(name, n)) for n, name in enumerate(NAMES)}
    assert nights(1, notices) + nights(1, shop) == [{}, {}]
    assert nights(2, notices) == [{}, {"changed": sorted(NAMES), "removed": ["/green"]}]


def test_one_page_that_says_that_it_is_denied_is_no_change_unless_it_stays(nights, shop):
    assert nights(2, {"/rice": noticed("Access denied")}) == [{}, {"changed": ["/rice"]}]


def test_a_notice_is_known_on_a_page_that_always_speaks_of_maintenance(nights):
    menu = "<nav>Garden maintenance</nav>"
    nights(1, {"/": article("home", "/rice"), "/rice": noticed(f"Long grains, from Italy{menu}")})
    assert nights(1, {"/rice": noticed(f"Access denied{menu}")}) == [{}]


STORIES = [
    f"<p>This is story number {n}, which has enough words for a sentence." for n in range(60)
]
FORBIDDEN = "<p>Smoking is forbidden."


@pytest.mark.parametrize("rest", [STORIES[1:30], STORIES[31:]], ids=["edited", "turned over"])
def test_a_long_page_that_comes_to_have_a_word_of_a_notice_is_a_change(nights, rest):
    nights(1, {"/": noticed("".join(STORIES[:30]))})
    assert nights(1, {"/": noticed("".join([*rest, FORBIDDEN]))}) == [{"changed": ["/"]}]
    assert nights(1, {"/": noticed("Access denied")}) == [{}]


def test_a_banner_on_many_pages_is_a_change(nights, site, shop):
    banner = "<p>We close for maintenance on Sunday"
    edits = {name: Reply(body=shop[name].body + banner) for name in NAMES}
    assert nights(1, edits) == [{"changed": sorted(NAMES)}]


@pytest.mark.parametrize(("text", "is_held"), [("Access denied", True), ("Sold out", False)])
def test_a_spider_of_your_own_has_many_equal_items_held_only_if_they_say_so(
    site, night, text, is_held
):
    class Own(Spider):
        start_urls = [site.url(name) for name in NAMES]

        def parse(self, response):
            yield {"url": response.url, "stock": response.css("p::text").get()}

    site.routes |= {name: noticed(f"{n} left") for n, name in enumerate(NAMES)}
    night(spider=Own)
    site.routes |= dict.fromkeys(NAMES, noticed(text))
    changes = [{"changed": sorted(NAMES)}, {}]
    assert [night(spider=Own), night(spider=Own)] == (changes[::-1] if is_held else changes)


@pytest.mark.parametrize(("stock", "is_held"), [(None, True), (0, False)])
def test_items_that_run_out_together_are_changed_unless_they_are_empty(site, night, stock, is_held):
    class Own(Spider):
        start_urls = [site.url(name) for name in NAMES]

        def parse(self, response):
            left = stocks[response.url]
            yield {"url": response.url, "stock": left, "available": bool(left), "note": None}

    site.routes["*"] = noticed("Tea")
    stocks = {url: n for n, url in enumerate(Own.start_urls, 1)}
    night(spider=Own)
    stocks = dict.fromkeys(stocks, stock)
    assert night(spider=Own) == ({} if is_held else {"changed": sorted(NAMES)})


def test_a_listing_that_still_has_other_items_is_no_notice(site, night):
    class Status(Spider):
        start_urls = [site.url()]

        def parse(self, response):
            for name, state in zip([*NAMES, "/oil"], response.text.split(","), strict=True):
                yield {"url": site.url(name), "state": state}

    site.routes["/"] = Reply(body="9 ms,8 ms,7 ms,6 ms")
    night(spider=Status)
    site.routes["/"] = Reply(body="Maintenance,Maintenance,Maintenance,6 ms")
    assert night(spider=Status) == {"changed": sorted(NAMES)}


def test_a_view_that_gives_an_item_is_added_only_if_the_next_run_agrees(nights):
    home = article("home", "/a", "/a?tab=2")
    view, real = article("a", "/a?tab=2"), article("more of a")
    assert nights(1, {"/": home, "/a": view, "/a?tab=2": view}) == [{"added": ["/", "/a"]}]
    assert nights(1, {"/a?tab=2": real}) + nights(1, {"/a?tab=2": view}) == [{}, {}]
    assert nights(2, {"/a?tab=2": real}) == [{}, {"added": ["/a?tab=2"]}]


def test_the_time_that_a_page_took_is_no_change(nights):
    nights(1, {"/": article("a ping of 5 ms. Page: 22ms, generated in 0.02 seconds")})
    assert nights(1, {"/": article("a ping of 5 ms. Page: 7ms, generated in 1.5 seconds")}) == [{}]
    assert nights(1, {"/": article("a ping of 6 ms. Page: 7ms, generated in 1.5 seconds")}) != [{}]


@pytest.mark.parametrize("output", ["site/", "items.jsonl"])
def test_a_mirror_drops_the_file_of_a_removed_item_unless_it_was_edited(site, night, output):
    def run():
        return night(spider=SiteSpider(site.url(), files=True, markdown=True), output=output)

    names = ["/edited.zip", "/failing.zip", "/kept.zip", "/old/gone.zip"]
    site.routes |= dict.fromkeys(names, Reply(200, "PK", {"Content-Type": "application/zip"}))
    site.routes["/"] = article("home", *names)
    run()
    (folder,) = Path("downloads").iterdir()
    (folder / "edited.zip").write_text("pk")
    site.routes |= {names[0]: Reply(404), names[1]: Reply(500), names[3]: Reply(404)}
    assert run() == {"removed": [names[0], names[3]]}
    left = ["edited.zip", "failing.zip", "kept.zip", *["old"] * (output != "site/")]
    assert sorted(path.name for path in folder.iterdir()) == left

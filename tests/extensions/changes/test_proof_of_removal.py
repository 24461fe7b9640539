"""Each way in which a run could be hiding an item, beside the case in which it cannot."""

import asyncio
import secrets

import pytest
from project import merged
from sites import HANG, Reply, page, redirect

from crawler import Failure, Spider
from crawler.extensions.site.spider import SiteSpider

# Failures here are the subject, and are not to be waited out.
BRIEF = {"defaults": {"retry": {"max_attempts": 1}, "breaker": {"consecutive": 99}}}


def books(*names):
    return [f"/book/{name}" for name in names]


@pytest.fixture
def removed(site, night):
    """Edits the site, makes a run, and gives the names of the books that it removes."""

    class Books(Spider):
        start_urls = [site.url()]

        async def parse(self, response):
            for link in response.css("a::attr(href)").getall():
                if link.startswith("item:"):
                    yield {"url": site.url(f"/book/{link[5:]}")}
                elif link.startswith("fetch:"):
                    try:
                        more = await asyncio.wait_for(self.fetch(site.url(link[6:])), run.timeout)
                    except (Failure, TimeoutError):
                        continue
                    for name in more.text.split():
                        yield {"url": site.url(f"/book/{name}")}
                else:
                    yield response.follow(link)
            if "/book/" in response.url and response.css("title::text").get() == "page":
                yield {"url": response.url}

    def run(edits=None, spider=Books, **options):
        site.routes |= edits or {}
        # The run's end waits for a fetch that its callback has given up.
        config = merged(BRIEF, {"defaults": {"timeout": 5}}) if run.timeout else BRIEF
        paths = night(config, spider, **options).get("removed", [])
        return "".join(path.removeprefix("/book/") for path in paths)

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    run.timeout = None
    return run


@pytest.fixture
def shop(removed):
    shelves = {"/1": page(*books("a", "b", "c")), "/2": page(*books("d", "e", "f"))}
    removed({"/": page("/1", "/2"), **shelves})


WITHOUT_C = {"/1": page(*books("a", "b"))}


@pytest.mark.parametrize("fault", [Reply(500), Reply(403), redirect("/")], ids=lambda r: r.status)
def test_a_failing_listing_holds_removals_for_two_runs_and_its_own_for_good(shop, removed, fault):
    assert [removed(WITHOUT_C | {"/2": fault}) for _ in range(5)] == ["", "", "c", "", ""]
    assert removed({"/2": page(*books("d", "e"))}) == "f"


def test_a_run_that_a_limit_cuts_short_never_loses_patience(shop, removed):
    moved = {"/": page("/1", "/2", *books("x")), "/1": page(*books("a", "b"))}
    moved["/2"] = page(*books("c", "d", "e", "f"))
    assert [removed(moved, max_pages=2) for _ in range(4)] == [""] * 4
    assert removed({"/2": Reply(500)}) == ""


def test_a_page_with_only_its_own_item_hides_only_that(shop, removed):
    assert removed(WITHOUT_C | {"/book/d": Reply(500)}) == "c"


def test_a_page_that_is_gone_is_proof_whatever_else_fails(shop, removed):
    assert removed({"/book/a": Reply(410), "/2": Reply(500)}) == "a"


def test_a_new_page_that_fails_may_be_a_listing(shop, removed):
    edits = {"/1": page(*books("a", "b"), "/new"), "/new": Reply(500)}
    assert [removed(edits) for _ in range(3)] == ["", "", "c"]


@pytest.mark.parametrize("link", ["/missing", "/closed", "/elsewhere"])
def test_a_new_link_that_is_dead_closed_or_redirected_hides_nothing(shop, removed, link):
    edits = {"/missing": Reply(404), "/elsewhere": redirect("/2")}
    assert removed(edits | {"/1": page(*books("a", "b"), link)}) == "c"
    assert removed({"/1": page(*books("a"), link)}) == "b"


def test_a_detour_that_is_always_there_is_no_failure_but_another_one_is(removed):
    usual = redirect("/en")
    removed({"/": usual, "/en": page(*books("a", "b", "c"))})
    assert removed({"/en": page(*books("a", "b"))}) == "c"
    assert [removed({"/": redirect("/notice")}) for _ in range(4)] == [""] * 4
    assert removed({"/": usual, "/en": page(*books("a"))}) == "b"


def test_a_new_page_that_gives_nothing_delays_a_removal_by_one_run_only(shop, removed):
    assert removed({"/1": page(*books("a", "b"), "/x")}) == ""
    assert removed({"/1": page(*books("a", "b"), "/x", "/y")}) == "c"


@pytest.mark.parametrize("stand_in", [page(), page("/status"), Reply(404)])
def test_a_listing_that_has_lost_all_is_believed_the_second_time(shop, removed, site, stand_in):
    usual, site.routes["/status"] = site.routes["/2"], Reply(404)
    nights = [stand_in, usual, stand_in, stand_in, stand_in]
    assert [removed({"/2": one}) for one in nights] == ["", "", "", "def", ""]


def test_a_listing_that_has_lost_most_or_turned_over_is_believed_at_once(shop, removed):
    assert removed({"/1": page(*books("a")), "/2": page(*books("x", "y"))}) == "bcdef"


def test_a_page_that_has_lost_its_own_item_is_believed_the_second_time(shop, removed):
    assert removed(WITHOUT_C | {"/book/a": page(title="Back soon")}) == "c"
    assert removed() == "a"


def test_one_kind_of_loss_does_not_confirm_another(removed):
    removed({"/": page("item:a", "item:b", "/2"), "/2": page("item:c", "item:d")})
    assert [removed({"/": one}) for one in (page("item:a", "item:b"), page())] == ["", ""]


def test_a_menu_neither_makes_a_listing_nor_hides_a_stand_in(removed):
    menu = "/", "/1", "/2"
    shelves = {"/1": page(*menu, *books("a", "b", "c")), "/2": page(*menu, *books("d", "e", "f"))}
    removed({"*": page(*menu), **shelves})
    assert removed({"/1": page(*menu, *books("a", "b")), "/book/a": Reply(500)}) == "c"
    assert [removed({"/2": page(*menu)}) for _ in range(2)] == ["", "def"]


@pytest.mark.parametrize("fault", [Reply(500), Reply(404)], ids=lambda reply: reply.status)
def test_the_last_page_of_a_list_is_a_listing_with_a_single_item_too(removed, fault):
    removed({"/": page("item:a", "item:b", "/2"), "/2": page("item:c")})
    changes = removed({"/": page("item:new", "item:a", "/2"), "/2": fault})
    assert changes == ""


@pytest.mark.parametrize(
    ("fault", "nights"),
    [(Reply(500), ["", "", "x", ""]), (Reply(404), ["", "abx"]), (page(), ["", "abx"])],
    ids=["error", "gone", "stand-in"],
)
def test_a_listing_with_a_token_in_its_path_is_treated_as_any_other(removed, fault, nights):
    def serve(listing, *others):
        path = f"/list/{secrets.token_hex(8)}"
        return removed({"/": page(path, *books(*others)), path: listing})

    serve(page(*books("a", "b", "c")), "x", "y")
    assert serve(page(*books("a", "b")), "x", "y") == "c"
    assert [serve(fault, "y") for _ in nights] == nights


@pytest.mark.parametrize("fault", [Reply(500), Reply(404), HANG], ids=["error", "gone", "timeout"])
def test_a_caught_failure_of_an_inline_fetch_hides_items(removed, fault):
    removed({"/": page("item:a", "item:b", "fetch:/more"), "/more": Reply(body="c d")})
    removed.timeout = 0.2 if fault is HANG else None
    assert removed({"/": page("item:a", "fetch:/more"), "/more": fault}) == ""
    removed.timeout = None
    assert removed({"/more": Reply(body="c")}) == "bd"


def test_an_inline_fetch_that_is_always_gone_hides_nothing(removed):
    removed({"/": page("item:a", "item:b", "fetch:/more"), "/more": Reply(404)})
    assert removed({"/": page("item:a", "fetch:/more")}) == "b"


def sitemap(site, names, cut=0):
    entries = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in books(*names))
    return Reply(body=f"<urlset>{entries}</urlset>"[: -cut or None])


@pytest.mark.parametrize("is_cut", [True, False], ids=["cut off", "refused"])
def test_a_sitemap_that_fails_keeps_its_pages(site, removed, is_cut):
    def run(answer):
        return removed({"/sitemap.xml": answer}, SiteSpider(site.url(), sitemap=True))

    run(sitemap(site, "abcd"))
    assert [run(sitemap(site, "abcd", 30) if is_cut else Reply(403)) for _ in range(4)] == [""] * 4
    assert run(sitemap(site, "abc")) == "d"


def test_a_sitemap_that_was_always_refused_hides_nothing(site, removed):
    removed(
        {"/sitemap.xml": Reply(403), "/": page(*books("a", "b"))},
        SiteSpider(site.url(), sitemap=True),
    )
    assert removed({"/": page(*books("a"))}, SiteSpider(site.url(), sitemap=True)) == "b"

"""Views are left out, and real pages that bear some of their marks are not."""

import datetime
import itertools
from urllib.parse import parse_qsl, urlencode

import pytest
from project import paths_of
from sites import Reply, page

from crawler import SiteSpider

TEXT = "The night shift prepares the store, signs the log and counts the crates of page{} again. "
NOINDEX = '<meta name="robots" content="noindex,nofollow">'
ONE_AT_A_TIME = {"defaults": {"concurrency": 1}}


def html(title, body="", head=""):
    return Reply(body=f"<title>{title}</title>{head}<body>{body}")


def links(hrefs, marks=""):
    return "".join(f'<a {marks} href="{href}">link</a>' for href in hrefs)


def article(name, around="", head=""):
    return html(f"On {name}", f"{around}<p>{TEXT.format(name) * 3}</p>", head)


def crawl(project, site, **options):
    spider = SiteSpider(site.url(), **options)
    return paths_of(project.run(spider, ONE_AT_A_TIME, job="j", max_pages=1500).items)


def wiki(site, view, marks="", head=NOINDEX, pages=20):
    """Each article links to one view of itself. Gives the real pages."""
    real = [f"/w/topic{n}" for n in range(pages)]
    site.routes["/"] = page(*real)
    for path in real:
        href = view.format(path=path, name=path[3:])
        site.routes[path] = article(path[3:], links(["/"]) + links([href], marks))
        site.routes[href] = html(f"About {path[3:]}", "<h1>A list of changes</h1>", head)
    return sorted(["/", *real])


@pytest.mark.parametrize(
    "view",
    [
        "{path}?action=info",
        "/index.php?title={name}&action=history",
        "/index.php?title=LinksTo/{name}",
        "/w/LinksTo/{name}",
        "{path}/revisions",
        "/login?next={path}",
    ],
)
def test_a_pattern_of_noindex_views_is_dropped_after_a_few(project, site, view):
    real = wiki(site, view)
    assert crawl(project, site) == real
    assert len(site.paths) < len(real) + 10


@pytest.mark.parametrize(
    ("view", "marks"),
    [
        ("{path}?do=edit", ""),
        ("{path}?action=_edit", ""),
        ("{path}?action=edit_comment&version=2", ""),
        ("{path}?replytocom=4", "rel=nofollow"),
        ("{path}/print", "rel=nofollow"),
    ],
)
def test_a_link_that_is_plainly_a_view_is_never_sent(project, site, view, marks):
    real = wiki(site, view, marks, head="", pages=2)
    assert crawl(project, site) == sorted(site.paths) == real


BOX = "<form method=post><label>Say what you have changed, and why you did it</label><textarea>"
FACTS = "<table><tr><td>Price<td>24,990 EUR<tr><td>Engine<td>1.5 litres</table>"


@pytest.mark.parametrize(
    ("path", "body", "is_page"),
    [
        ("/notes/_edit/main/a.md", BOX, False),
        ("/releases/edit/v1", BOX, False),
        ("/wiki?action=_new", BOX, False),
        ("/contact", BOX, True),
        ("/manual/edit/undo", "<p>Press Z", True),
        ("/manual/edit/undo", f"<p>{TEXT * 2}{BOX}", True),
        ("/_posts/hello", f"<article>Hello</article>{BOX}", True),
        ("/new/tea.aspx", f"<form method=post><p>{TEXT * 8}</p><textarea>", True),
        ("/cars/new/golf", f"{FACTS}{BOX}", True),
        ("/_posts/hello", f"<p>Closed on Monday.<p>Open on Tuesday.{BOX}", True),
        ("/issues/new", f"<h1>Tell us about a new issue</h1><a href=/>All issues</a>{BOX}", False),
        ("/notes/_new/main", f"{FACTS}{BOX}", False),
        ("/releases/edit/v1", f"{FACTS}{BOX}The first release</textarea>", False),
    ],
    ids=range(13),
)
def test_a_form_to_write_in_is_a_view_but_a_page_with_a_comment_box_is_not(
    project, site, path, body, is_page
):
    site.routes |= {"/": page(path), path: html("Undo", body)}
    assert crawl(project, site) == ["/", *[path] * is_page]


def test_every_link_follows_views_and_keeps_them(project, site):
    wiki(site, "{path}?do=edit", pages=5)
    assert len(crawl(project, site, every_link=True)) == 11


@pytest.mark.parametrize(
    "href", ["{path}?lang=de", "/w/de/{name}", "{path}/history", "{path}?view=2"]
)
@pytest.mark.parametrize(("head", "marks"), [("", ""), ("", "rel=nofollow"), (NOINDEX, "")])
def test_a_derived_url_with_text_of_its_own_is_a_page(project, site, href, head, marks):
    if href.endswith("history") and (head or marks):
        href = "{path}/past"  # with a mark as well, the word is believed
    real = wiki(site, href, marks, pages=6)
    own = [href.format(path=path, name=path[3:]) for path in real[1:]]
    site.routes |= {path: article(f"other{n}", head=head) for n, path in enumerate(own)}
    assert crawl(project, site) == sorted(real + own)


@pytest.mark.parametrize("path", ["/about/history", "/de/about"])
def test_a_page_is_no_view_because_a_listing_had_its_text_first(project, site, path):
    site.routes["/"] = article("the past", links(["/about"]))
    site.routes["/about"] = article("us", links([path, "/about/print"]))
    site.routes["/about/print"] = article("us")
    site.routes[path] = article("the past")
    assert crawl(project, site) == sorted(["/", "/about", path])


def test_a_parameter_that_changes_nothing_gives_no_item(project, site):
    site.routes |= {"/": page("/a", "/all"), "/a": article("a", links(["/all", "/all?jump=a"]))}
    site.routes["/all"] = site.routes["/all?jump=a"] = article("all")
    assert crawl(project, site) == ["/", "/a", "/all"]


def test_the_pages_of_a_view_are_views(project, site):
    def shop(hit):
        onward = "/?colour=all&page=2" if "colour" in hit.path else "/?page=2"
        name = "more tea" if "page" in hit.path else "tea"
        return html("Shop", f"<p>{TEXT.format(name)}</p>{links(['/?colour=all', onward])}")

    site.routes["*"] = shop
    assert crawl(project, site) == ["/", "/?page=2"]


@pytest.mark.parametrize("form", ["/drafts/{}", "/doku.php?id=notes:n{}", "/?recipe={}"])
@pytest.mark.parametrize("home", ["", NOINDEX])
def test_short_noindex_pages_behind_nofollow_links_are_pages(project, site, form, home):
    paths = [form.format(n) for n in range(25)]
    site.routes["/"] = html("Home", links(["/about"]) + links(paths, "rel=nofollow"), home)
    site.routes |= {path: html(f"Note {n}", "Short", NOINDEX) for n, path in enumerate(paths)}
    assert crawl(project, site) == sorted(["/", "/about", *paths])


@pytest.mark.parametrize(("edit", "kept"), [(False, range(2, 6)), (True, [31])])
def test_a_closed_namespace_is_dropped_unless_its_pages_are_written(project, site, edit, kept):
    tools = [f"/w/Tools:T{n}" for n in range(30)]
    site.routes |= {"/": page("/w/Tools:All"), "/w/Tools:All": html("All", links(tools), NOINDEX)}
    for path in tools:
        site.routes[path] = html(path, links([f"{path}?do=edit"] * edit), NOINDEX)
    found = crawl(project, site)
    assert len(found) - edit in kept
    assert len(site.paths) == 32 if edit else len(site.paths) < 12


def test_noindex_listings_are_followed_while_they_lead_to_pages(project, site):
    def listing(n):
        onward = links([f"/list?sort=new&page={n + 1}"] * (n < 12), "rel=nofollow")
        return html("List", links([f"/p/{n}"]) + onward, NOINDEX)

    site.routes["/"] = page("/list?sort=new&page=0")
    site.routes |= {f"/list?sort=new&page={n}": listing(n) for n in range(13)}
    assert {f"/p/{n}" for n in range(13)} <= set(crawl(project, site))


def test_combined_filters_come_to_an_end(project, site):
    def shop(hit):
        chosen = dict(parse_qsl(hit.path.partition("?")[2]))
        choices = itertools.product(("colour", "size", "brand", "cut", "cloth"), "abcd")
        filters = links(f"/shop?{urlencode(chosen | {name: value})}" for name, value in choices)
        return html("Shop", f"{filters}<p>{len(chosen)} filters</p>{links(['/p/1'])}")

    site.routes |= {"/": page("/shop"), "/p/1": article("tea"), "*": shop}
    assert "/p/1" in crawl(project, site)
    assert len(site.paths) < 60


def test_a_calendar_ends_and_its_events_are_found(project, site):
    def month(hit):
        if not hit.path.startswith("/cal/"):
            return article(hit.path)
        year, number = map(int, hit.path[5:12].split("-"))
        first = datetime.date(year, number, 1)
        if len(hit.path) > 12:
            return html(f"{first:%B} {hit.path[13:]}, {year}", "Nothing is planned")
        near = [f"/cal/{first + datetime.timedelta(days):%Y-%m}" for days in (-1, 31)]
        days = [f"/cal/{first:%Y-%m}-0{day}" for day in (1, 2, 3)]
        event = [f"/events/fair{year}"] * (number == 5 and year in (2025, 2028))
        return html(f"{first:%B %Y}", links(near + days + event))

    site.routes |= {"/": page("/cal/2024-01"), "*": month}
    assert {"/events/fair2025", "/events/fair2028"} <= set(crawl(project, site))
    assert len(site.paths) < 450
    assert "/cal/*-* past its last page" in project.crawl("status").err


def test_a_calendar_with_options_and_week_numbers_ends(project, site):
    def chart(hit):
        if not hit.path.startswith("/chart"):
            return article(hit.path)
        given = dict(parse_qsl(hit.path.partition("?")[2]))
        first = datetime.date(int(given["year"]), int(given["month"]), 1)
        near = [first + datetime.timedelta(days) for days in (-1, 31)]
        queries = [given | {"year": one.year, "month": one.month} for one in near]
        queries += [given | {"room": "b", "chart_id": "chart"}]
        weeks = ((first + datetime.timedelta(weeks=n)).isocalendar().week for n in range(26))
        body = links(f"/chart?{urlencode(query)}" for query in queries)
        body += links(["/events/fair"] * (first == datetime.date(2027, 5, 1)))
        body += links(["/events/talk"] * ("room" in given and first == datetime.date(2024, 10, 1)))
        return html("Chart", body + "".join(f"<p>{week}" for week in weeks))

    site.routes |= {"/": page("/chart?year=2024&month=1"), "*": chart}
    assert {"/events/fair", "/events/talk"} <= set(crawl(project, site))
    assert len(site.paths) < 260


@pytest.mark.parametrize(("real", "most"), [(3, 230), (260, 490)])
def test_paging_ends_some_way_past_its_last_real_page(project, site, real, most):
    def listed(hit):
        number = int(hit.path.partition("=")[2] or 0)
        rows = f"<p>Weighs {number * 37 + 100} g</p>" if number < real else "No results"
        return html(f"Page {number}", rows + links([f"/?page={number + 1}"]))

    site.routes["*"] = listed
    assert f"/?page={real - 1}" in crawl(project, site)
    assert len(site.paths) < most


def test_what_is_learned_holds_across_a_resume_and_in_a_fleet(project, site, either_store):
    real = wiki(site, "{path}?action=info", pages=40)
    slowly = "-s", "defaults.concurrency=1"
    first = project.crawl("run", site.url(), "--job", "j", "--max-pages", 46, *slowly)
    assert "/*?action=info" in first.err
    asked = len(site.paths)
    project.crawl("run", "--job", "j", "--workers", 2, "-o", "items.jsonl")
    assert (paths_of(project.items()), len(site.paths)) == (real, asked)
    assert len(project.crawl("skipped", "--reason", "view", "--json").lines) == 40
    assert "action=info" in project.crawl("report", "-o", "-").out


def test_the_next_run_learns_afresh(project, site, either_store):
    real = wiki(site, "{path}?action=info", pages=6)
    words = "run", site.url(), "--job", "j", "--again", "-o", "items.jsonl"
    project.crawl(*words)
    site.routes |= {f"{path}?action=info": article(f"new{path[3:]}") for path in real[1:]}
    project.crawl(*words)
    assert (len(project.items()), project.crawl("skipped", "--json").lines) == (13, [])


@pytest.mark.parametrize(
    ("head", "more", "is_page"),
    [(NOINDEX, "Version 1", False), ("", "Version 1", True), (NOINDEX, TEXT.format("old"), True)],
    ids=["marked", "unmarked", "different"],
)
def test_a_marked_revision_is_a_view_though_another_page_links_it(
    project, site, head, more, is_page
):
    old = "/tea?version=1"
    site.routes |= {"/": page("/tea", "/news"), "/news": article("news", links([old]))}
    site.routes |= {"/tea": article("tea"), old: article("tea", f"<p>{more}</p>", head)}
    assert crawl(project, site) == ["/", "/news", "/tea", *[old] * is_page]

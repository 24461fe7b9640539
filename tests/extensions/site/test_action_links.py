"""Links that do something are left alone, and pages that only look like them are not."""

import pytest
from project import ROOT, paths_of
from sites import Reply, page

from crawler import Request, Response, Spider, action_links
from crawler.extensions.site.spider import SiteSpider

TOKEN = "9f86d081884c7d659a2feaa0c55ad015"
RESTORE = f"/a?do=revert&sectok={TOKEN}"


def anchor(href, text="", marks=""):
    return f'<a href="{href}" {marks}>{text}</a>'


def listed(*titles):
    return "".join(anchor(f"/t/{n}", title) for n, title in enumerate(titles, 1))


def found(html, login=False):
    request = Request("https://example.com/", cookies={"user": "editor"} if login else None)
    headers = {"Content-Type": "text/html; charset=utf-8"}
    response = Response(request.url, headers=headers, body=html.encode(), request=request)
    return action_links(Spider(), response)


@pytest.mark.parametrize(
    "html",
    [
        anchor(RESTORE, "x", 'rel="nofollow"'),
        anchor("/a?_wpnonce=6d1af75505#top", "x", 'rel="noopener NoFollow"'),
        anchor(f"/a?x={TOKEN}", "x", "rel=nofollow"),
        anchor(f"/a?page=2&csrf={TOKEN}", "x", "rel=nofollow"),
        anchor("/a", "x", 'data-method="DELETE"'),
        anchor("/a", "x", 'data-turbo-method="post"'),
        anchor("/a", "x", "hx-post"),
        anchor("/shop?add-to-cart=7", "x", "rel=nofollow"),
        anchor("/a", "x", 'data-confirm="Sure?"'),
        anchor(RESTORE, "icon") + anchor(RESTORE, "x", "rel=nofollow"),
    ],
)
@pytest.mark.parametrize("login", [False, True])
def test_a_marked_link_is_an_action(html, login):
    assert len(found(html, login)) == 1


@pytest.mark.parametrize(
    "html",
    [
        anchor("/a?x=1", "<b>Log</b> Out"),
        anchor("/a?x=1", "Log out (editor)"),
        anchor("/a?x=1", "Restore this revision"),
        anchor("/a?x=1", '<img alt="Delete">'),
        anchor("/a?x=1", "", 'aria-label="Move to trash"'),
        anchor("/a?x=1", "", 'title="" data-original-title="Delete"'),
        anchor("/a?x=1", "", 'data-bs-original-title="Delete"'),
        anchor("/_delete/main/a.md", "", 'data-tooltip-content="Delete File"'),
        anchor("/a?x=1", "Abmelden"),
        anchor("/x/7", "Cancel"),
        listed("Publish", "Hide Tea", "Hide Milk", "Hide Jam"),
        anchor("/users/sign_out", "Bye"),
        anchor("/wiki/Special:UserLogout"),
        anchor("/index.php?title=Tea&action=rollback", "3 edits"),
        anchor("/list?delete=7"),
        anchor("/index.php?title=Tea&action=markpatrolled"),
        anchor("/blog/7/delete", "Get rid of it"),
        anchor("/deleteUser.php?id=7"),
        anchor("/index.php?title=Special:Logout", "Log out"),
        anchor("/doku.php?id=guide:restore&do=revert", "restore"),
        anchor("/delete.php?id=guide:restore", "restore"),
        anchor("/users:destroy", "Bye"),
        anchor("/lists/k09kph/add/13/", "Presents"),
        anchor("/lists/k09kph/lines/1/move-to/igaei8/", "Presents"),
        anchor("/addresses/3/default_for_shipping/"),
        anchor("/a?x=1", "Set as default shipping address"),
        anchor("/ticket.php?action=close&id=7", "Done"),
        anchor("/rm/7", "Delete") + anchor("/rm/7", "Delete item 7"),
        anchor("/rm/7", "Delete") + anchor("/posts/7", "7"),
        anchor("/orders?status=cancel", "Cancel"),
        anchor("/orders/7?status=cancel") + anchor("/orders/7?status=open"),
        anchor("/users?name=bob&state=block") + anchor("/users?name=bob&state=active"),
    ],
)
def test_a_command_is_an_action_only_with_a_login(html):
    assert (len(found(html, login=True)), found(html)) == (1, set())


@pytest.mark.parametrize(
    "html",
    [
        anchor("/how-to-delete-a-file", "How to delete a file"),
        anchor("/p/7", "Delete files in Linux"),
        anchor("/help/logout", "How to log out"),
        anchor("/restore", "We mend old furniture"),
        anchor("/sql/delete.html", "DELETE"),
        anchor("/wiki/Undo", "Undo"),
        anchor("/doku.php?id=restore", "restore"),
        anchor("/doku.php?id=guide:restore", "restore", 'title="guide:restore"'),
        anchor("/doku.php?id=guide:logout", "logout", 'title="guide:logout"'),
        anchor("/doku.php/guide:backup:reset", "Reset"),
        anchor("/orders?status=cancel", "Cancel") + anchor("/orders?status=open", "Open"),
        anchor("/users?state=block&page=2", "2") + anchor("/users?state=all", "All"),
        anchor("/issues/2", "2") + anchor("/issues/2", "Log out"),
        listed("Log out fails", "Door squeaks", "Lamp flickers", "Coffee is cold"),
        anchor("/issues/2", "Bug #2", 'title="Cancel order"'),
        anchor("/questions/7/add-two-numbers", "Add two numbers"),
        anchor("/2024/05/leave/", "Leave") + anchor("/docs/3/join", "join"),
        anchor("/move/7", "Tackle") + anchor("/join", "Join") + anchor("/archive/2024", "2024"),
        anchor("/search?q=delete", "More results"),
        anchor("/search?q=markdown&in=market", "More results", "rel=nofollow"),
        anchor("/list?page=2", "Older", "rel=nofollow"),
        anchor(f"/list?pageToken={TOKEN}", "Older", "rel=nofollow"),
        anchor(f"/list?token={TOKEN}", "Older", 'rel="next nofollow"'),
        anchor(f"/list?PHPSESSID={TOKEN}", "List", "rel=nofollow"),
        anchor(f"/commit?id={TOKEN}", "A commit", "rel=nofollow"),
        anchor(f"/shared?token={TOKEN}", "A report"),
        anchor("/a", "x", 'data-method="get" hx-get="/a"'),
        anchor("#", "Delete", 'data-method="delete"'),
        anchor("/posts/1", "Tea") + anchor("posts/1", "Delete", 'data-method="delete"'),
        anchor("http://[", "x") + "<a href rel>x</a>",
    ],
)
def test_a_real_page_is_no_action(html):
    assert (found(html, login=True), found(html)) == (set(), set())


@pytest.mark.parametrize(
    ("defaults", "login", "is_followed"),
    [
        ({"cookies": {"user": "editor"}}, "", False),
        ({"headers": {"Cookie": "user=editor"}}, "", False),
        ({"headers": {"authorization": "Bearer x"}}, "", False),
        ({}, "staff:secret@", False),
        ({"headers": {"Accept-Language": "de"}}, "", True),
    ],
)
def test_credentials_make_a_login(project, site, defaults, login, is_followed):
    site.routes["/"] = Reply(body=anchor("/a"), headers={"Set-Cookie": "visitor=1"})
    site.routes["/a"] = Reply(body=anchor("/bye", "Log out"), headers={"Refresh": "900; /logout"})
    project.run(SiteSpider(site.url().replace("//", f"//{login}")), {"defaults": defaults})
    assert sorted(site.paths) == ["/", "/a", *["/bye", "/logout"] * is_followed]


def test_a_subclass_that_posts_its_login_stays_logged_in(project, site):
    class Member(SiteSpider):
        async def on_start(self):
            await self.fetch(Request(site.url("/login"), form={"user": "editor"}))

    site.routes["/"] = page("/logout", "/a")
    assert paths_of(project.run(Member(site.url())).items) == ["/", "/a"]


def test_an_action_is_counted_once_and_known_on_later_pages(project, site):
    marked = anchor(RESTORE, "x", "rel=nofollow") + anchor("/b", "x", "data-method=delete")
    site.routes |= {"/": Reply(body=marked + anchor("/a")), "/a": page(RESTORE, "/b")}
    ran = project.crawl("run", site.url(), "--job", "j")
    assert (site.paths, project.status()["skipped"]["action"]) == (["/", "/a", "/b"], 2)
    assert "action links" in ran.err


@pytest.mark.parametrize(
    ("first", "later", "is_fetched"),
    [
        (anchor("/t/4", "Log out fails"), anchor("/t/4", "#4"), True),
        (anchor("/t/4", "Cancel"), anchor("/t/4", "Tea"), True),
        (anchor("/t/4", "Delete"), anchor("/t/4"), False),
        (anchor("/t/4/cancel", "Cancel"), anchor("/t/4/cancel", "#4"), False),
    ],
)
def test_a_page_that_looked_like_a_command_is_fetched_once_it_is_linked_as_a_page(
    project, site, first, later, is_fetched
):
    site.routes |= {"/": Reply(body=first + anchor("/a")), "/a": Reply(body=later)}
    project.run(SiteSpider(site.url()), {"defaults": {"cookies": {"user": "editor"}}})
    assert site.paths == ["/", "/a", *["/t/4"] * is_fetched]


def test_every_link_follows_actions_and_the_job_keeps_it(project, site):
    site.routes |= {"/": page("/a"), "/a": Reply(body=anchor(RESTORE, "x", "rel=nofollow"))}
    ran = project.crawl("run", site.url(), "--job", "j", "--every-link", "--max-pages", 1)
    project.crawl("run", "--job", "j")
    assert ("--every-link" in ran.err, site.paths) == (True, ["/", "/a", RESTORE])


def test_every_link_is_refused_for_another_spider(project):
    project.spider("")
    ran = project.crawl("run", "spider.py", "--every-link")
    assert (ran.code, "--every-link is for `crawl run URL`" in ran.err) == (2, True)


def test_the_link_checker_leaves_actions_alone(project, site):
    site.routes["/"] = Reply(body=anchor("/bye", "Log out") + anchor("/a", "How to log out"))
    project.configure(defaults={"cookies": {"user": "editor"}})
    project.crawl("run", ROOT / "spiders/links.py", "-a", f"url={site.url()}")
    assert site.paths == ["/", "/a"]

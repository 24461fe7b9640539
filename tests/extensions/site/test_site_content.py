"""`--select`, `--drop`, `--files`, links in a folder, and subclasses of `SiteSpider`."""

import json
import subprocess
import sys

import pytest
from project import environment, paths_of
from sites import Reply, page, redirect

from crawler import SiteSpider
from crawler.output.export.page_links import with_relative_links

PAGE = (
    '<title>Tea</title><nav><a href="/other">Menu</a></nav><div id="content"><h1>Tea</h1>'
    '<p class="x">Boil <a href="water">it</a>.<span class="edit"><b class="edit">Edit</b></span>'
    "</p></div><p>Imprint</p>"
)
MEMBER = """
from crawler import SiteSpider

class Member(SiteSpider):
    start_urls = [{url!r}]
    settings = {{"defaults": {{"timeout": 20}}}}
    deny = "/archive"

    async def on_start(self):
        form = await self.fetch({url!r} + "login")
        await self.fetch(form.form({{"user": "ann"}}))

    def item(self, response):
        return super().item(response) | {{"team": "night"}}
"""


def test_select_and_drop_name_the_content_but_not_the_links(project, site):
    site.routes["/"] = Reply(body=PAGE)
    flags = "--select", "#content", "--select", ".x", "--drop", ".edit", "--markdown"
    project.crawl("run", site.url(), *flags, "--job", "j", "--max-pages", 1)
    ran = project.crawl("run", "--job", "j", "-o", "-")
    item = ran.lines[0]
    assert (item["title"], item["text"]) == ("Tea", "Tea Boil it.")
    assert item["markdown"].strip() == f"# Tea\n\nBoil [it]({site.url('/water')})."
    assert paths_of(ran.lines) == ["/", "/other", "/water"]
    assert "--select matched nothing on 2 page(s)" in ran.err


def test_drop_works_alone(project, site):
    site.routes["/"] = Reply(body=PAGE)
    items = project.run(SiteSpider(site.url(), drop=".edit, nav"), max_pages=1).items
    assert next(iter(items))["text"] == "Tea Boil it. Imprint"


@pytest.mark.parametrize("css", ["", "p::text", "div["])
def test_a_bad_selector_is_refused_before_any_request(project, site, css):
    ran = project.crawl("run", site.url(), "--select", css)
    assert (ran.code, "is not a CSS selector" in ran.err, site.log) == (2, True, [])


def test_files_are_saved_under_their_urls_and_never_share_a_name(project, site):
    paths = ["/a/b.pdf", "/a/b.pdf?v=2", "/a", "/a%2Fb.pdf", "/%2E%2E%2Fx.pdf", "/a//b.pdf"]
    kind = {"Content-Type": "application/pdf"}
    site.routes |= {path: Reply(body=path, headers=kind) for path in paths}
    site.routes["/big.pdf"] = b"HTTP/1.1 200 OK\r\nContent-Type: application/pdf\r\n\r\n/big.pdf"
    site.routes["/"] = page(*paths, "/big.pdf")
    ran = project.crawl("run", site.url(), "--files", "-o", "-", "-o", "site/")
    saved = {item["url"]: project.folder / item["path"] for item in ran.lines if "path" in item}
    assert {url: site.url(path.read_text()) for url, path in saved.items()} == {
        site.url(path): site.url(path) for path in [*paths, "/big.pdf"]
    }
    folder = project.folder / f"downloads/127.0.0.1_{site.port}"
    assert all(path.resolve().is_relative_to(folder) for path in saved.values())
    assert saved[site.url("/a/b.pdf")] == folder / "a/b.pdf"
    assert (site.paths.count("/a/b.pdf"), "have no file" in ran.err) == (1, False)
    assert "/a/b.pdf is saved without Markdown" in ran.err  # none of them is a real PDF


def test_a_document_that_is_converted_and_saved_has_one_item(project, site):
    site.routes["/"] = page("/notes.txt")
    site.routes["/notes.txt"] = Reply(body="Boil it.", headers={"Content-Type": "text/plain"})
    _, item = project.run(SiteSpider(site.url(), files=True, markdown=True)).items
    assert (project.folder / item["path"]).read_text() == item["markdown"].strip() == "Boil it."


def test_a_folders_pages_link_to_each_other(project, site):
    hrefs = "/", "/guide/b c.html#top", "/gone"
    site.routes |= {"/": page("/guide/a"), "/guide/a": page(*hrefs), "/gone": Reply(404)}
    project.crawl("run", site.url(), "-o", "site/")
    text = (project.folder / "site/guide/a.md").read_text()
    for target in "../index.md", "b%20c.md#top", site.url("/gone"):
        assert f"]({target})" in text


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ('[a](http://s/a "T") [b](<http://s/a#x y>)', '[a](../a.md "T") [b](../a.md#x%20y)'),
        ("[a](http://s/a_(b)) [a](http://s/a_\\(b\\))", "[a](../a.md) [a](../a.md)"),
        ("[a](http://s/#/a#x) [a](http://s/a#/)", "[a](../a.md#x) [a](../a.md#/)"),
        ("[another route](http://s/a#/b)", None),
        ("`[a](http://s/a)` \\](http://s/a) http://s/a", None),
        ("- ````\n  ```\n  [a](http://s/a)\n  ````", None),
        ("```\nx\n```\n[a](http://s/a)", "```\nx\n```\n[a](../a.md)"),
    ],
)
def test_only_links_are_made_relative(given, wanted):
    paths = dict.fromkeys(["http://s/a", "http://s/#/a", "http://s/a_(b)"], "a.md")
    assert with_relative_links(given, "guide/b.md", paths.get) == (wanted or given)


def test_a_subclass_logs_in_and_takes_the_flags(project, site):
    def guarded(hit):
        is_welcome = hit.headers.get("Cookie") == "user=ann"
        return page("/a", "/a?utm_source=x", "/archive", "/logout") if is_welcome else Reply(401)

    form = Reply(body='<form method="post"><input name="user"></form>')
    entered = redirect("/welcome", 303, **{"Set-Cookie": "user=ann"})
    site.routes |= {"*": guarded, "/login": lambda hit: entered if hit.body else form}
    project.write("member.py", MEMBER.format(url=site.url()))
    ran = project.crawl("run", "member.py", "-o", "site/", "-o", "-", "--workers", 2)
    assert [(item["team"], "markdown" in item) for item in ran.lines] == [("night", True)] * 2
    assert not {"/archive", "/logout"} & set(site.paths)


def test_another_spider_imports_none_of_the_site_spider(project):
    start = "async def start(self): yield {'modules': list(sys.modules)}"
    project.write("own.py", f"import sys, crawler\nclass Own(crawler.Spider):\n  {start}")
    words = [sys.executable, "-m", "crawler", "run", "own.py", "-o", "-"]
    modules = json.loads(subprocess.check_output(words, env=environment()))["modules"]
    assert [name for name in modules if ".site." in name] == ["crawler.extensions.site.signs"]


@pytest.mark.parametrize(
    ("path", "name", "suffix"),
    [
        ("/files/7", "My form.docx", ".docx"),
        ("/get?id=7", "v1.2", ".bin"),
        ("/a.zip", "a.x", ".zip"),
    ],
)
def test_a_file_whose_url_has_no_ending_gets_the_servers(project, site, path, name, suffix):
    headers = {"Content-Type": "application/octet-stream"}
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    site.routes[path] = Reply(body="x", headers=headers)
    (item,) = project.run(SiteSpider(site.url(path), files=True)).items
    assert (project.folder / item["path"]).suffix == suffix

"""Rendering in the config, on the command line and in a job's figures. None needs a browser."""

import asyncio
import io
import shlex

import pytest
from rich.console import Console

from crawler import CrawlError, CrawlSpider, Render, Response, Rule, SitemapSpider
from crawler.cli.arguments import build_parser
from crawler.cli.options import resume_command, sources_of
from crawler.config.reloading import _reloaded
from crawler.config.settings import Sources
from crawler.output.observe import metrics, summary
from crawler.output.observe.report import render_report
from crawler.output.observe.status import read_status
from crawler.output.observe.view import live_view
from crawler.store.batch import Batch
from crawler.store.catalog import open_catalog


def test_the_flag_turns_rendering_on_and_is_kept_for_a_resume(project):
    parse = build_parser().parse_args
    resume = resume_command(parse(["run", "books", "--render"]), "nightly")
    for words in shlex.split(resume)[1:], ["shell", "http://shop.test/", "--render"]:
        assert sources_of(parse(words)).load().config.defaults.render is True
    assert not sources_of(parse(["run", "books"])).load().renders


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("browser.block=[images]", 'no resource type "images"; did you mean "image"'),
        ("browser.block=[Document]", "the page itself"),
        ("browser.page=2", 'did you mean "pages"'),
        ("defaults.render=always", "defaults.render: this must be true, false or auto$"),
    ],
)
def test_a_mistake_in_the_settings_is_named(option, words):
    with pytest.raises(CrawlError, match=words):
        Sources(options=[option]).load()


def test_the_settings_are_read_as_people_write_them(project):
    text = "browser: {path: bin/chrome, block: [XHR]}\ndomains: {a.test: {render: Auto}}"
    settings = Sources(project.write("site/config.yaml", text)).load()
    browser = settings.config.browser
    assert (browser.path, browser.block) == (str(project.folder / "site/bin/chrome"), ["xhr"])
    assert (settings.limits("a.test").render, settings.renders) == ("auto", True)


def test_check_says_that_the_browser_is_missing_and_fails_only_if_it_is_needed(project):
    project.configure(browser={"path": "absent"})
    unused, needed = project.crawl("check"), project.crawl("check", "-s", "defaults.render=auto")
    assert (unused.code, needed.code) == (0, 2)
    assert "No page can be rendered yet" in unused.err
    assert "install" in needed.err
    assert all(word in needed.out for word in ("browser.block", "render", "auto"))


def test_the_browser_cannot_change_during_a_run():
    with pytest.raises(CrawlError, match="`browser` cannot change"):
        _reloaded(Sources(options=["browser.pages=2"]), Sources().load(), set())


def test_a_rule_passes_render_on_and_its_act_is_checked():
    class Shop(CrawlSpider):
        rules = (Rule(allow="app", render=Render(scroll=2)), Rule())

    page = Response.from_html('<a href="/app">a</a><a href="/about">b</a>')
    assert [one.render for one in Shop()._follow_rules(page)] == [Render(scroll=2), None]
    with pytest.raises(CrawlError, match="'click' is not the name of a method"):
        type("Bad", (CrawlSpider,), {"rules": [Rule(render=Render(act="click"))]})


def test_sitemaps_and_robots_txt_are_never_rendered_but_their_pages_may_be():
    spider, site = SitemapSpider(), "https://example.com"
    spider.sitemap_urls = [f"{site}/", f"{site}/map.xml"]
    index = f"<sitemapindex><sitemap><loc>{site}/more.xml</loc></sitemap></sitemapindex>"

    async def requests():
        found = [one async for one in spider.start()]
        found += spider._read_robots(Response.from_html(""))
        for text in index, f"<urlset><url><loc>{site}/page</loc></url></urlset>":
            found += [one async for one in spider._read_sitemap(Response.from_html(text))]
        return found

    assert [one.render for one in asyncio.run(requests())] == [False] * 4 + [None]


def views(totals, namespaces):
    async def read():
        async with open_catalog(".crawl") as catalog:
            store = await catalog.open("job", {"spider": "books"})
            await store.join("alive")
            batch = Batch(namespaces=namespaces)
            batch.counts["total"].update(totals)
            await store.commit(batch)
            found = (
                await read_status(store),
                await render_report(store),
                await metrics.render(store),
            )
            await store.close()
            return found

    return asyncio.run(read())


def test_every_view_shows_rendering_and_counts_only_live_processes(project):
    totals = {"render:pages": 4, "render:ms": 5000, "render:requests": 30}
    status, report, scraped = views(totals, {"browser": {"alive": "3", "killed": "4"}})
    screen = Console(file=io.StringIO(), width=80)
    screen.print(live_view(status, (0, 0)))
    words = "4 pages, 1.25 s and 7.5 requests a page, 3 open"
    assert words in screen.file.getvalue()
    assert words in "".join(summary.figures(status))
    assert "<td>4</td><td>3</td><td>1.25 s</td><td>7.5</td>" in report
    assert b"crawler_browser_pages 3.0" in scraped
    assert b"crawler_render_seconds_total 5.0" in scraped


def test_empty_shells_are_named_with_the_flag_that_fills_them(project):
    first = {"job": {"shells:first": "https://shop.test/?token=hunter2"}}
    status, report, _ = views({"shells:checked": 5, "shells:found": 4}, first)
    for text in project.crawl("status").err, report:
        assert "4 of 5 pages checked were empty shells" in text
        assert "--render" in text
        assert "hunter2" not in text
    assert "rendered" not in "".join(summary.figures(status))
    status.rendering.pages = 1
    assert summary.shell_note(status) is None

"""Every change reaches a file, and nothing that a run leaves is lost to the next."""

import os
import shlex
from pathlib import Path

import pytest
from sites import DROP, HANG, Reply, page, wait_until

from crawler import Spider
from crawler.extensions.site.spider import SiteSpider
from crawler.store.sql.runs import SqlRuns


def test_a_run_that_is_resumed_without_its_file_leaves_its_changes_to_the_next(project, site):
    command = "run", site.url(), "--job", "job", "--again", "--changes", "changes.jsonl"
    site.routes["/"] = page("/a")
    project.crawl(*command)
    site.routes |= {"/": page("/b"), "/b": lambda hit: HANG if hit.visit == 1 else page()}
    running = project.start(*command)
    wait_until(lambda: "/b" in site.paths)
    running.kill()
    running.wait()
    assert "the next run reports its changes" in project.crawl("run", "--job", "job").err
    for wanted in ["removed", "added"], []:
        project.crawl(*command)
        assert [row["change"] for row in project.items("changes.jsonl")] == wanted


def test_a_run_that_never_had_a_file_moves_the_baseline(project, site, night):
    night()
    site.routes["/"] = page("/a")
    project.run(site.url(), job="job", again=True)
    assert night() == {}


def test_later_runs_of_a_day_have_files_of_their_own(project, site, monkeypatch):
    monkeypatch.setattr("crawler.output.export.names._date", lambda moment: "2031-05-01")
    options = {"job": "job", "again": True, "changes": "out/{date}.jsonl", "output": "{date}.json"}
    for number in range(4):
        site.routes["/"] = page(title=number)
        project.run(site.url(), {"changes": {"keep": 1}}, fresh=number == 3, **options)
        if number == 0:  # a reader has taken it away
            Path("out/2031-05-01.jsonl").rename("first.jsonl")
    titles = {path.stem: project.items(path)[0]["item"]["title"] for path in Path("out").iterdir()}
    assert titles == {"2031-05-01_02": "1", "2031-05-01_03": "2", "2031-05-01": "3"}
    assert [path.name for path in Path().glob("*.json")] == ["2031-05-01.json"]
    project.run(site.url(), fresh=True, **options)
    assert Path("out/2031-05-01_04.jsonl").exists()


@pytest.mark.parametrize("name", ["changes.jsonl", "new/changes.csv"])
def test_the_file_is_synced_before_the_baseline_moves(project, site, monkeypatch, name):
    steps, fsync, end = [], os.fsync, SqlRuns.end
    monkeypatch.setattr(os, "fsync", lambda fd: steps.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(SqlRuns, "end", lambda *args: steps.append("moved") or end(*args))
    project.run(site.url(), job="job", again=True, changes=name)
    assert {Path(name).stat().st_ino, Path(name).parent.stat().st_ino} <= {
        *steps[: steps.index("moved")]
    }


def test_unsafe_letters_stay_until_they_are_replayed(project, site, store):
    body = """
        settings = {"changes": {"key": "n"}}

        def parse(self, response):
            for link in response.css("a::attr(href)").getall():
                if link == "/order":
                    yield Request(response.urljoin(link), form={"sku": "7"})
                else:
                    yield response.follow(link) if link == "/gone" else {"n": link}
    """
    project.spider(body, [site.url()])
    project.configure(store=store)
    command = "run", "spider.py", "--job", "job", "--again", "--changes", "changes.jsonl"
    site.routes |= {"/": page("1", "2", "/order", "/gone"), "/order": DROP, "/gone": Reply(404)}
    project.crawl(*command)
    site.routes |= {"/": page("1", "/gone"), "/order": page()}
    project.crawl(*command)
    assert [row["change"] for row in project.items("changes.jsonl")] == ["removed"]
    project.crawl(*command)
    assert project.status()["dead_letters"] == {"terminal": 1, "unsafe": 1}
    hint = project.crawl("dlq", "replay", "--reason", "unsafe", "-y").err
    too_early = project.crawl(*command)
    assert too_early.code == 2 and "first, with: crawl run --job job" in too_early.err
    words = shlex.split(hint.partition("fetch with: crawl")[2])
    project.crawl(*(words if store == ".crawl" else ("run", "--job", "job")))
    assert (site.paths.count("/order"), project.status()["dead_letters"]) == (2, {"terminal": 1})
    project.crawl("dlq", "replay", "--all")
    assert project.crawl(*command).code == 0  # it asks for that page anyway


def test_a_folder_drops_only_the_files_that_it_wrote_for_removed_pages(project, site):
    class Notes(Spider):
        start_urls = [site.url()]

        def parse(self, response):
            for name in response.css("a::attr(href)").getall():
                yield {"name": name, "url": site.url(name.partition("#")[0]), "markdown": "Text"}
            yield from response.follow_all(["/more"])

    def run():
        config = {"changes": {"key": "name"}}
        project.run(Notes, config, job="job", again=True, output="site/")
        return sorted(path.relative_to("site").as_posix() for path in Path("site").rglob("*"))

    site.routes |= {"/": page("/a", "/a#2", "/b", "/c", "/old/d"), "/more": page("/e", "/f")}
    run()
    Path("site/copy.md").write_bytes(Path("site/b.md").read_bytes())
    Path("site/c.md").write_text("Now it is mine")
    before = run()
    more = site.routes["/more"]
    site.routes |= {"/": page("/a"), "/more": Reply(500)}
    assert run() == before
    site.routes["/more"] = more
    assert run() == ["a.md", "c.md", "copy.md", "e.md", "f.md"]


def protected(address, key):
    scrambled = bytes([key, *(byte ^ key for byte in address.encode())]).hex()
    return f"/cdn-cgi/l/email-protection#{scrambled}"


def test_with_markdown_only_a_pages_own_content_changes_it(site, night):
    def run(menu, link, markdown=True, job="job"):
        text = "Warm the pot, and then pour the water over the leaves. " * 8
        article = f'<h1>Tea</h1><p>{text}<a href="{link}">Write to us</a>.</p>'
        site.routes["/"] = Reply(body=f"<nav>{menu}</nav><main><article>{article}</article></main>")
        return night(spider=SiteSpider(site.url(), markdown=markdown, deny=["cgi"]), job=job)

    run("Monday", protected("a@tea.example", 7))
    assert run("Tuesday", protected("a@tea.example", 99)) == {}
    assert run("Tuesday", protected("b@tea.example", 99)) == {"changed": ["/"]}
    run("Tuesday", "mailto:%61@tea.example")
    assert run("Tuesday", "mailto:a@t%65a.example") == {}
    run("Monday", "/", markdown=False, job="plain")
    assert run("Tuesday", "/", markdown=False, job="plain") == {"changed": ["/"]}

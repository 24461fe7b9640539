import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from programs import free_port
from project import ROOT, environment
from sites import Reply, page

from crawler.model.masking import mask_value


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["htps://shop.example/"], 2, "is not a valid URL"),
        (["shop.example"], 2, "write https://shop.example"),
        (["boks"], 2, 'did you mean "books"?'),
        (["missing.py"], 2, "there is no file missing.py"),
        (["books", "-o", "out.xlsx"], 2, "cannot tell the format"),
        (["books", "-o", "config.yaml/out.csv"], 1, "cannot write config.yaml/out.csv"),
        (["books", "-s", "defaults.rte=1"], 2, 'did you mean "rate"?'),
        (["books", "-c", "missing.yaml"], 2, "cannot read the config missing.yaml"),
        (["books", "-a", "oops"], 2, "name=value"),
        (["books", "--job", "../up"], 2, "cannot name a job"),
        (["books", "-a", "password=***"], 2, "type the real one"),
        (["books", "-a", "file=in.csv", "-o", "in.csv"], 2, "is also the output"),
        (["books", "-o", ".crawl/j.sqlite"], 2, "would pass for a job"),
        (["books", "--workers", "2", "--changes", "c.jsonl"], 2, "needs --again"),
    ],
)
def test_bad_input_gets_one_message_and_sends_nothing(project, site, words, code, message):
    source = f"from crawler import Spider\nclass Books(Spider):\n    start_urls = ['{site.url()}']"
    project.write("spiders/shop.py", source)
    ran = project.crawl("run", *words)
    assert (ran.code, len(ran.err.splitlines()), site.log) == (code, 1, [])
    assert message in ran.err


def test_a_spider_that_does_not_import_shows_only_its_own_traceback(project):
    project.write("spiders/broken.py", "import json\njson.lods('')\n")
    ran = project.crawl("run", "broken")
    assert (ran.code, ran.err.count('File "'), 'broken.py", line 2' in ran.err) == (2, 1, True)
    assert project.crawl("check").code == project.crawl("list").code == 2


def test_an_unreachable_start_url_exits_1_with_its_cause(project):
    ran = project.crawl("run", f"http://127.0.0.1:{free_port()}/")
    assert ran.code == 1
    assert ran.err.splitlines()[-1].endswith("the last was: connection refused")


def test_the_site_spider_stays_home_and_leaves_other_bodies(project, new_site):
    site, other = new_site(), new_site()
    text = "<script>no()</script><p>Hel<b>lo</b></p><p>there</p>"
    site.routes["/"] = Reply(body=page("/film", other.url(), title="Home").body + text)
    site.routes["/film"] = (
        b"HTTP/1.1 200 OK\r\nContent-Type: video/mp4\r\nContent-Length: 9999999\r\n\r\n"
    )
    ran = project.crawl("run", site.url(), "-o", "-")
    assert ran.lines == [
        {"url": site.url(), "status": 200, "title": "Home", "text": "linklink Hello there"}
    ]
    assert (site.paths, other.log, project.letters()) == (["/", "/film"], [], [])


def test_arguments_reach_the_spider_and_secret_ones_are_not_shown(project, site):
    site.routes["/"] = page("/more")
    body = "def parse(self, r): return [{'got': self.colour + self.password}, r.follow('/more')]"
    project.spider(body, [site.url()])
    arguments = ["-a", "colour=red", "-a", "password=hunter2"]
    ran = project.crawl("run", "spider.py", *arguments, "--max-pages", 1, "-o", "-")
    assert ran.lines == [{"got": "redhunter2"}]
    assert "colour=red, password=***" in ran.err and "hunter2" not in ran.err


def test_check_shows_settings_their_sources_and_conflicts(project):
    config = """\
        defaults:
          retry: {max_attempts: 3, jitter: equal}
        domains:
          shop.example:
            rate: 30/min
            concurrency: 500
    """
    project.write("config.yaml", config)
    ran = project.crawl("check", "https://www.shop.example/", "-s", "defaults.timeout=5")
    rows = {" ".join(line.split()) for line in ran.out.splitlines()}
    assert {"rate 30/min config.yaml:5", "timeout 5 s -s", "burst 1 default"} <= rows
    assert "3 1 s to 2 s 1.5 s to 3 s" in rows
    assert (ran.code, "shop.example: concurrency is capped" in ran.err) == (0, True)
    assert "domains" in json.loads(project.crawl("check", "--schema").out)["properties"]


def test_jobs_are_listed_and_old_ones_removed_on_request(project, site):
    for name in "old", "new":
        project.run(site.url(), job=name)
    os.utime(".crawl/old.lock", (0, 0))
    assert [(job["job"], job["bytes"] > 0) for job in project.crawl("jobs", "--json").lines] == [
        ("old", True),
        ("new", True),
    ]
    assert "The latest job is new" in project.crawl("status").err
    assert project.crawl("jobs", "--remove-older-than", "30d").code == 2
    project.crawl("jobs", "--remove-older-than", "30d", "--yes")
    assert [line.split()[0] for line in project.crawl("jobs").out.splitlines()] == ["job", "new"]


def test_the_shell_has_a_response_can_await_and_shares_the_cache(project, site):
    site.routes |= {"/": page(title="first"), "/two": page(title="second")}
    typed = """response.css("title::text").get()
other = await fetch(response.follow("/two"))
other.css("title::text").get()
"""
    for _ in range(2):
        ran = project.crawl("shell", site.url(), "--cache", input=typed)
        assert (ran.code, ran.out.split()) == (0, ["'first'", "'second'"])
    assert site.paths == ["/", "/two"]


def test_an_installed_copy_runs_the_demo_and_writes_a_project(project, tmp_path):
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    target = tmp_path / "installed"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", target, ROOT], check=True
    )
    assert {path.name.split("-")[0] for path in target.iterdir()} == {"bin", "crawler"}
    assert (target / "crawler/py.typed").exists()
    installed = {"env": environment(PYTHONPATH=str(target))}

    ran = project.crawl("demo", **installed)
    assert (ran.code, len(project.items("demo.jsonl"))) == (0, 60)
    for event in "rests for", "paused for", "breaker open", "breaker closed", "(exhausted: 1)":
        assert event in ran.err

    assert [project.crawl("init", "new", **installed).code for _ in range(2)] == [0, 2]
    listed = project.crawl("list", cwd="new", **installed).out.splitlines()[1:]
    assert [line.split()[0] for line in listed] == ["links", "shop", "sitemap", "urls"]
    assert project.crawl("check", cwd="new", **installed).code == 0


def test_a_file_that_the_spider_leaves_open_is_flushed_at_exit(project, site):
    project.stop_forking()
    project.spider("def parse(self, response): NOTES.write(response.url)", [site.url()])
    with Path("spider.py").open("a") as spider:
        spider.write("\nNOTES = open('notes.txt', 'w')\n")
    assert project.crawl("run", "spider.py").code == 0
    assert Path("notes.txt").read_text() == site.url()


def test_the_key_of_items_is_not_taken_for_a_secret(project):
    shown = project.crawl("check", "-s", "changes.key=[sku]").out
    assert (
        next(line for line in shown.splitlines() if "changes.key" in line).split()[1] == '["sku"]'
    )
    assert mask_value("changes.key", "[sku]") == "[sku]"

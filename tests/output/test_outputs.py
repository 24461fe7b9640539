"""Outputs and sinks when something goes wrong: a failed write, a kill, a power cut."""

import errno
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis
from project import CRAWL, Walker, starting_with
from sites import numbered, page, wait_until

from crawler import CrawlError
from crawler.output.export import drafts
from crawler.store.sqlite.store import SqliteStore

WIDE = "def parse(self, response): yield {str(n): n for n in range(40_000)}"


class Table(dict):
    """A sink that is keyed on the ids."""

    async def write(self, items):
        for id, item in items:
            self.setdefault(id, item)


def sinking(sink, *urls):
    return starting_with(*urls, base=type("Own", (Walker,), {"sinks": [sink]}))


def hidden(folder):
    return [path.name for path in folder.glob(".*") if path.name != ".crawl"]


def test_a_failed_output_does_not_skip_the_later_ones(project, site):
    project.spider(WIDE, [site.url()])
    ran = project.crawl("run", "spider.py", "-o", "a.sqlite", "-o", "a.json", "-o", "b.sqlite")
    assert (ran.code, "write a.sqlite" in ran.err, "write b.sqlite" in ran.err) == (1, True, True)
    assert len(json.loads(Path("a.json").read_text())) == 1

    ran = project.crawl("export", "-o", "a.json/under-a-file.csv", "-o", "b.jsonl")
    assert (ran.code, "cannot write a.json/" in ran.err) == (1, True)
    assert (len(project.items("b.jsonl")), hidden(project.folder)) == (1, [])


def test_an_output_that_fails_during_the_run_spares_the_others(project, site):
    class Spoiler(Walker):
        def parse(self, response):
            Path("a.jsonl").mkdir()
            yield {"n": 1}

    with pytest.raises(CrawlError, match=r"cannot write a\.jsonl"):
        project.run(starting_with(site.url(), base=Spoiler), output=["a.jsonl", "a.json"])
    assert json.loads(Path("a.json").read_text()) == [{"n": 1}]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_output_that_is_a_mount_point_is_written_in_place(project, site, monkeypatch, name):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    inode = project.write(name, "older and longer " * 20).stat().st_ino
    site.routes["/"] = page("/late")
    site.routes["/late"] = page(delay=0.2)
    monkeypatch.setattr(Path, "replace", busy)
    project.run(site.url(), output=name)
    text = Path(name).read_text()
    assert (text.count('"url"'), "older" in text, Path(name).stat().st_ino) == (2, False, inode)


@pytest.mark.parametrize(("prefix", "code"), [([], 130), (["nohup"], 0)])
def test_a_terminal_that_closes_costs_no_output(project, site, prefix, code):
    site.routes["*"] = lambda hit: page(f"/{int(hit.path[1:]) + 1}", delay=0.05)
    project.configure()
    ours, theirs = pty.openpty()
    command = [*prefix, *CRAWL, "run", site.url("/0"), "--max-pages", "30", "-o", "a.json"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        wait_until(lambda: len(site.hits) > 12)
        os.close(ours)
        for _ in "by the system", "by the shell":
            process.send_signal(signal.SIGHUP)
            time.sleep(0.01)
    count = len(json.loads(Path("a.json").read_text()))
    assert (process.returncode, count) == (code, len(site.hits))


def test_the_draft_of_a_killed_export_is_removed_and_a_live_one_is_not(project, site):
    program = """if True:
        import pathlib, crawler.output.export.drafts as drafts
        with drafts.draft_of(pathlib.Path("monday.csv")) as draft:
            draft.write_text("half")
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        writer.stdout.readline()
        project.run(site.url(), output="tuesday.csv")
        assert len(hidden(project.folder)) == 1
        writer.kill()
    project.crawl("export", "-o", "wednesday.csv")
    assert hidden(project.folder) == []


def test_a_draft_of_this_process_is_not_taken_for_abandoned(tmp_path):
    with drafts.draft_of(tmp_path / "a.csv") as draft:
        draft.touch()
        drafts.remove_abandoned_drafts(tmp_path)
        assert draft.exists()


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_job_that_lost_its_last_commits_reuses_no_id(project, site, new_redis, kind):
    site.routes["/"] = page(*numbered(3))
    site.routes["*"] = lambda hit: page(title=f"visit {hit.visit}")
    config = {"store": new_redis().url if kind == "redis" else ".crawl"}
    spider = sinking(table := Table(), site.url())
    project.run(spider, config, job="j", max_pages=1)
    if kind == "redis":
        with redis.Redis.from_url(config["store"]) as client:
            earlier = {key: client.dump(key) for key in client.scan_iter()}
            project.run(spider, config, job="j")
            client.flushdb()
            for key, value in earlier.items():
                client.restore(key, 0, value)
    else:
        shutil.copytree(".crawl", "earlier")
        project.run(spider, config, job="j")
        config["store"] = "earlier"
    project.run(spider, config, job="j")
    titles = sorted(item["title"] for item in table.values())
    assert titles == ["page", *["visit 1"] * 3, *["visit 2"] * 3]


def test_a_sink_gets_only_items_that_are_synced_to_disk(project, site, monkeypatch):
    commit, synced, unsynced = SqliteStore.commit, [0], []

    async def watched(store, batch):
        result = await commit(store, batch)
        if batch and batch.durable:
            synced.append((await store.counts()).get("items", 0))
        return result

    class Sink:
        async def write(self, items):
            unsynced.extend(int(id.rpartition("-")[2]) > synced[-1] for id, _ in items)

    monkeypatch.setattr(SqliteStore, "commit", watched)
    site.routes["/"] = page(*numbered(3))
    project.run(sinking(Sink(), site.url()))
    assert unsynced == [False] * 4

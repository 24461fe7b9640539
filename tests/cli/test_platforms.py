"""Other systems, as far as Linux can play them: Windows' rules come from its documentation."""

import asyncio
import contextlib
import os
import select
import sqlite3
import sys
from pathlib import Path

import pytest
from programs import need
from sites import numbered, page

from crawler import CrawlError
from crawler.cli.main import main
from crawler.output.export import outputs


@pytest.fixture
def open_files_stay(monkeypatch):
    """A file that is open can be neither renamed, replaced nor deleted."""
    descriptors = Path("/proc/self/fd")
    need(descriptors.exists(), "/proc")

    def refusing(function):
        def call(*paths, **options):
            held = {os.path.realpath(link) for link in descriptors.iterdir()}
            if held & set(map(os.path.realpath, paths)):
                raise PermissionError(13, "The file is being used by another process")
            return function(*paths, **options)

        return call

    for name in "replace", "rename", "unlink":
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def test_no_open_file_is_moved_or_deleted(project, site, open_files_stay):
    files = ["items.jsonl", "items.json", "items.csv", "items.sqlite"]
    for _ in range(2):
        project.run(site.url(), job="j", fresh=True, output=files)
    assert (site.paths, len(project.items())) == (["/", "/"], 1)


def test_workers_need_no_subprocesses_or_signals_of_the_loop(project, site, monkeypatch):
    class Limited(asyncio.SelectorEventLoop):
        def subprocess_exec(self, *arguments, **options):
            raise NotImplementedError

        add_signal_handler = subprocess_exec

    monkeypatch.setattr("uvloop.new_event_loop", Limited)
    for name in "tuning.collect_less", "tuning.settle_in", "terminal.set_up_logging":
        monkeypatch.setattr(f"crawler.cli.{name}", lambda *_: None)  # they change the whole process
    site.routes["/"] = page(*numbered(3))
    assert main(["run", site.url(), "-q", "--workers", "2", "-o", "items.jsonl"]) == 0
    assert len(project.items()) == 4


@pytest.fixture
def pipe(monkeypatch):
    """The reading end of a pipe, and a way to make it standard output."""
    monkeypatch.delattr(select, "PIPE_BUF")
    monkeypatch.delattr(select, "select")
    monkeypatch.setattr(outputs, "_READER_GRACE", 0.02)
    read, write = os.pipe()
    with os.fdopen(write, "w") as writer, os.fdopen(read, "rb") as reader:
        yield reader, contextlib.redirect_stdout(writer)


async def test_a_full_pipe_on_windows_holds_the_write_but_not_the_loop(pipe):
    (reader, redirected), item = pipe, f'"{"é" * 200_000}"'
    with redirected:
        writing = asyncio.create_task(outputs.WindowsStdout().write([(1, item)]))
        assert not (await asyncio.wait([writing], timeout=0.1))[0]
        assert await asyncio.to_thread(reader.readline) == f"{item}\n".encode()
        await writing


async def test_a_full_pipe_on_windows_is_given_up_after_an_interruption(pipe):
    (reader, redirected), output = pipe, outputs.WindowsStdout()
    with redirected:
        output.interrupt()
        await asyncio.wait_for(output.write([(1, "1" * 200_000)]), 30)
        sys.stdout.flush()  # as at the exit, which the blocked thread must not hold up
        assert len(await asyncio.to_thread(reader.readline)) == 200_001


async def test_a_closed_pipe_on_windows_is_reported(pipe):
    reader, redirected = pipe
    reader.close()
    with redirected, pytest.raises(CrawlError, match="cannot write standard output"):
        await outputs.WindowsStdout().write([(1, "1")])


def test_an_old_sqlite_is_refused_by_name_before_anything_is_sent(project, site, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(CrawlError, match=r"needs SQLite 3\.35 or later.* has 3\.34\.1"):
        project.run(site.url())
    assert (site.log, Path(".crawl").exists()) == ([], False)

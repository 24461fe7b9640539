"""`crawl run --workers N`: several processes on one job, with one view and one output."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from crawler.cli.main import INTERRUPTED
from crawler.cli.options import run_arguments
from crawler.cli.terminal import log
from crawler.engine.crawl import Crawl
from crawler.engine.engine import Ending
from crawler.errors import CrawlError, UsageError
from crawler.store.protocol import Lost

_MOST_RESTARTS = 10  # of one worker, each after a short life
_SHORT_LIFE = 60.0
_EXPORT_EVERY = 0.25


class Supervisor:
    def __init__(self, crawl: Crawl, options: Namespace) -> None:
        self._crawl = crawl
        self._options = options
        self._running: set[subprocess.Popen[bytes]] = set()
        self._threads = ThreadPoolExecutor(options.workers)
        self._stopped = False

    def stop(self) -> None:
        self._crawl.stop()
        self._stop_workers()

    def _stop_workers(self) -> None:
        self._stopped = True
        for process in self._running:
            assert process.stdin
            process.stdin.close()

    async def run(self) -> Ending:
        count, limit = self._options.workers, self._crawl.options.max_pages
        shares = [limit and (limit + number) // count for number in range(count)]
        workers = asyncio.gather(*(self._keep_alive(share) for share in shares if share != 0))
        async with self._crawl.sparing_other_outputs():
            try:
                while not (await asyncio.wait([workers], timeout=_EXPORT_EVERY))[0]:
                    await self._pass_on_limits()
                    await self._export()
            finally:
                was_stopped = self._stopped
                self._stop_workers()
                codes = await workers
                self._threads.shutdown()
        if failures := set(codes) - {0, INTERRUPTED}:
            raise (UsageError if 2 in failures else CrawlError)(
                "a worker failed; its error is above"
            )
        (facts,) = await self._crawl.store.namespaces("job")
        is_done = "started" in facts and not (await self._crawl.store.counts()).get("queued")
        ending: Ending = "finished" if is_done and 0 in codes else "max_pages"
        if ending == "max_pages" and facts.get("stopped") and not was_stopped:
            ending = "stopped"
        if ending == "max_pages" and (was_stopped or not limit):
            ending = "interrupted"
        await self._crawl.finish_outputs(ending)
        return ending

    async def _pass_on_limits(self) -> None:
        with contextlib.suppress(Lost):
            if reason := await self._crawl.early_stop.reason():
                await self._crawl.store.note("stopped", reason)

    async def _export(self) -> None:
        for output in self._crawl.options.outputs:
            try:
                if output.streams:
                    await output.catch_up(self._crawl.store)
            except Lost:
                output.start_over()

    async def _keep_alive(self, max_pages: int | None) -> int:
        options, deaths = self._options, 0
        words = run_arguments(options, self._crawl.store.name, masked=False)
        words += ["--supervised", "--log-format", "json", *(["-v"] if options.verbose else [])]
        words += ["--max-pages", str(max_pages)] if max_pages else []
        max_items = self._crawl.options.max_items
        words += ["--max-items", str(max_items)] if max_items else []
        if "store" in self._crawl.options.spider.settings:  # it needs them to find the job
            words += [word for pair in options.arg for word in ("-a", pair)]
        while not self._stopped:
            began, code = time.monotonic(), await self._run_one(words)
            deaths = deaths + 1 if time.monotonic() - began < _SHORT_LIFE else 1
            if code in (0, INTERRUPTED):
                return code
            if code in (1, 2) or deaths > _MOST_RESTARTS:
                self._stop_workers()
                return code
            log.warning("a worker died with status %s; starting another", code)
        return INTERRUPTED

    async def _run_one(self, words: list[str]) -> int:
        # Not asyncio's subprocesses, which our event loop on Windows does not have. A worker has a
        # session of its own, or there a process group, so that Ctrl-C reaches it once, through us.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "crawler", *words],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._running.add(process)
        if self._stopped:
            self._stop_workers()
        code = await asyncio.wrap_future(self._threads.submit(_follow, process))
        self._running.discard(process)
        return code


def _follow(process: subprocess.Popen[bytes]) -> int:
    """Pass on a worker's log until it ends, and give its exit code."""
    assert process.stderr
    with process:
        for line in process.stderr:
            _relay(line.decode(errors="replace").rstrip())
    return process.returncode


def _relay(line: str) -> None:
    try:
        record = json.loads(line)
        level, message = logging.getLevelNamesMapping()[record["level"].upper()], record["message"]
    except (ValueError, KeyError, TypeError):
        record, level, message = {}, logging.WARNING, line
    details = {name: record.get(name) for name in ("event", "subject", "until", "traceback")}
    log.log(level, "%s", message, extra=details)


def stop_with_supervisor(stop: Callable[[], None]) -> None:
    """A worker stops when its input closes, which it also does if the supervisor is killed."""

    def wait() -> None:
        os.read(0, 1)
        stop()

    threading.Thread(target=wait, daemon=True).start()

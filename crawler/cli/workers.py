"""`crawl run --workers N`: several processes on one job, with one view and one output."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from crawler.cli.assignment import Assignment
from crawler.cli.main import INTERRUPTED
from crawler.cli.pausing import pausing_together
from crawler.cli.terminal import log
from crawler.engine.crawl import Crawl
from crawler.engine.extension import Ending
from crawler.model.errors import CrawlError, UsageError
from crawler.store.facts import Facts, is_finished, note_facts, read_facts
from crawler.store.protocol import Lost

STORE_AWAY = 75  # the exit code of a worker that could not reach the job; EX_TEMPFAIL

_MOST_RESTARTS = 10  # of one worker, each after a short life
_SHORT_LIFE = 60.0
_EXPORT_EVERY = 0.25
_LAST_WORDS = 5.0  # seconds; a process that the spider started can keep a dead worker's log open
_PR_SET_PDEATHSIG = 1


class Supervisor:
    def __init__(self, crawl: Crawl, options: Namespace) -> None:
        self._crawl = crawl
        self._options = options
        self._running: set[subprocess.Popen[bytes]] = set()
        self._threads = ThreadPoolExecutor(options.workers)
        self._deaths: Counter[int] = Counter()  # in a row, by the worker's number
        self._stopped = False
        self._has_lost_store = threading.Event()  # a worker has, so commits may be gone

    def stop(self) -> None:
        self._crawl.stop()
        self._stop_workers()

    def _stop_workers(self) -> None:
        self._stopped = True
        for process in self._running:
            assert process.stdin
            with contextlib.suppress(OSError):  # it has ended already
                os.write(process.stdin.fileno(), b".")

    async def run(self) -> Ending:
        crawl = self._crawl
        await crawl.patiently(crawl.store.expect_workers, self._options.workers)
        workers = asyncio.create_task(self._run_all(crawl.options.max_pages))
        async with crawl.sparing_other_outputs():
            try:
                with pausing_together(self._running):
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
        return await crawl.patiently(self._finish, codes, was_stopped)

    async def _finish(self, codes: list[int], was_stopped: bool) -> Ending:
        store, limit = self._crawl.store, self._crawl.options.max_pages
        self._start_over_if_lost()
        await store.expect_workers(0)  # the last to die has had no successor
        is_done, facts = await is_finished(store), await read_facts(store)
        # With no limit a worker ends only on an empty queue. What is replayed after that can wait.
        is_done |= not (limit or facts.stopped or was_stopped)
        ending: Ending = "finished" if is_done and 0 in codes else "max_pages"
        if ending == "max_pages" and facts.stopped and not was_stopped:
            ending = "stopped"
        if ending == "max_pages" and (was_stopped or not limit):
            ending = "interrupted"
        await self._crawl.finish_outputs(ending)
        return ending

    async def _pass_on_limits(self) -> None:
        with contextlib.suppress(Lost):
            if reason := await self._crawl.early_stop.reason():
                await note_facts(self._crawl.store, Facts(stopped=reason))

    async def _export(self) -> None:
        self._start_over_if_lost()
        try:
            for output in self._crawl.options.outputs:
                if output.streams:
                    await output.catch_up(self._crawl.store)
        except Lost:
            self._has_lost_store.set()

    def _start_over_if_lost(self) -> None:
        if self._has_lost_store.is_set():
            self._has_lost_store.clear()
            self._crawl.start_outputs_over()

    async def _pages(self) -> int:
        return (await self._crawl.patiently(self._crawl.store.counts)).get("pages", 0)

    async def _run_all(self, max_pages: int | None) -> list[int]:
        """Gives the workers' exit codes."""
        count = self._options.workers
        pages = await self._pages() if max_pages else 0
        shares = [max_pages and (max_pages + place) // count for place in range(count)]
        codes = await asyncio.gather(
            *(self._keep_alive(n, share) for n, share in enumerate(shares, 1) if share != 0)
        )
        if max_pages and None in codes and not self._stopped:
            # Only now does the job's count show how much of its share a dead worker has left.
            left = max_pages - (await self._pages() - pages)
            return await self._run_all(left) if left > 0 else [0]
        return [INTERRUPTED if code is None else code for code in codes]

    async def _keep_alive(self, number: int, max_pages: int | None) -> int | None:
        """None if the worker died with a share of --max-pages."""
        assignment = self._assignment(max_pages)
        while not self._stopped:
            began, code = time.monotonic(), await self._run_one(number, assignment)
            is_short = time.monotonic() - began < _SHORT_LIFE
            deaths = self._deaths[number] = self._deaths[number] + 1 if is_short else 1
            if code in (0, INTERRUPTED):
                return code
            if code in (1, 2) or deaths > _MOST_RESTARTS:
                self._stop_workers()
                return code
            if code != STORE_AWAY:
                log.warning("a worker died with status %s; starting another", code)
            # A worker cannot start while the store's server is away.
            await self._crawl.patiently(self._crawl.store.processes)
            if max_pages:
                return None
        return INTERRUPTED

    def _assignment(self, max_pages: int | None) -> Assignment:
        options = self._options
        return Assignment(
            job=self._crawl.store.name,
            target=options.target,
            arg=options.arg,
            site=options.site,
            config=options.config,
            settings=options.settings,
            cache=options.cache,
            replay=options.replay,
            render=options.render,
            cookies=options.cookies,
            verbose=options.verbose,
            max_depth=options.max_depth,
            max_pages=max_pages,
            max_items=self._crawl.options.max_items,
        )

    async def _run_one(self, number: int, assignment: Assignment) -> int:
        words = ["run", "--supervised", str(number), "--log-format", "json"]
        # Not asyncio's subprocesses, which our event loop on Windows does not have. A worker has a
        # session of its own, or there a process group, so that Ctrl-C reaches it once, through us.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "crawler", *words],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdin
        assignment.send(process.stdin.fileno())
        self._running.add(process)
        if self._stopped:
            self._stop_workers()
        code = await asyncio.wrap_future(
            self._threads.submit(_follow, process, self._has_lost_store)
        )
        self._running.discard(process)
        process.stdin.close()
        return code


def _follow(process: subprocess.Popen[bytes], has_lost_store: threading.Event) -> int:
    """Pass on a worker's log until it ends, and give its exit code."""

    def relay_all() -> None:
        assert process.stderr
        with process.stderr:
            for line in process.stderr:
                if _relay(line.decode(errors="replace").rstrip()) == "rejoined":
                    has_lost_store.set()

    (relay := threading.Thread(target=relay_all, daemon=True)).start()
    code = process.wait()
    relay.join(_LAST_WORDS)
    return code


def _relay(line: str) -> object:
    """Gives the line's event."""
    try:
        record = json.loads(line)
        level, message = logging.getLevelNamesMapping()[record["level"].upper()], record["message"]
    except (ValueError, KeyError, TypeError):
        record, level, message = {}, logging.WARNING, line
    details = {name: record.get(name) for name in ("event", "subject", "until", "traceback")}
    log.log(level, "%s", message, extra=details | {"worker_logger": record.get("logger")})
    return details["event"]


def obey_supervisor(stop: Callable[[], None], may_outlive: bool) -> None:
    """A byte after its assignment stops a worker. The input's end means its supervisor is dead.

    A SQLite job's lock dies with the supervisor, and the next run takes back all that the workers
    held. So there they die too, as if the whole run had been one process.
    """
    orders = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a program that the spider runs could read it
    if sys.platform == "linux":
        import ctypes

        # This also reaches a worker that Ctrl-Z has stopped, or that is stuck holding the GIL.
        last_order = signal.SIGCONT if may_outlive else signal.SIGKILL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(last_order))

    def wait() -> None:
        if os.read(orders, 1) or may_outlive:
            stop()
        while os.read(orders, 1):
            pass
        if not may_outlive:
            os._exit(INTERRUPTED)

    threading.Thread(target=wait, daemon=True).start()

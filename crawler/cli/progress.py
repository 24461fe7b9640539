"""Shows a run's progress: a live view on a terminal, and otherwise a line now and then."""

from __future__ import annotations

import asyncio
import contextlib
import time
from argparse import Namespace
from collections.abc import AsyncIterator

from crawler.cli.terminal import console, has_terminal, log
from crawler.model.errors import CrawlError
from crawler.output.observe.status import Status, read_status
from crawler.output.observe.summary import cpu_note, plural
from crawler.store.protocol import Store

_REDRAW_EVERY = 0.5
_REDRAW_WHILE_STILL = 1.0
_LOG_EVERY = 10.0
_ROWS = 8


@contextlib.asynccontextmanager
async def showing_progress(store: Store, options: Namespace) -> AsyncIterator[None]:
    is_live = has_terminal() and options.log_format == "text" and not options.quiet
    showing = asyncio.create_task(_draw(store) if is_live else _log(store))
    try:
        yield
    finally:
        showing.cancel()
        with contextlib.suppress(asyncio.CancelledError, OSError):  # the terminal may be gone
            await showing


async def _read(store: Store, domains: int) -> Status | None:
    try:
        return await read_status(store, domains)
    except CrawlError:
        return None  # the run itself reports what is wrong with its store


async def _draw(store: Store) -> None:
    await asyncio.sleep(0.2)  # the first request does not wait for rich to load
    from rich.live import Live

    from crawler.output.observe.view import Speed, live_view

    speed, meter = (0.0, 0.0), Speed()
    with Live(console=console(), auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            if status := await _read(store, _ROWS):
                speed = meter.update(status, time.monotonic())
                live.update(live_view(status, speed, meter.first), refresh=True)
            await asyncio.sleep(_REDRAW_EVERY if speed[0] else _REDRAW_WHILE_STILL)


async def _log(store: Store) -> None:
    before, has_named_cpu = await _read(store, 0), False
    while True:
        await asyncio.sleep(_LOG_EVERY)
        if status := await _read(store, _ROWS):
            speed = (status.pages - (before or status).pages) / _LOG_EVERY
            waits = [f"; {d.name}: {d.waiting_for}" for d in status.domains[:1] if d.waiting_for]
            dead = plural(sum(status.dead_letters.values()), "dead letter")
            log.info(
                f"{plural(status.pages, 'page')} ({speed:,.1f}/s), {plural(status.items, 'item')}, "
                f"{status.queued:,} queued, {dead}{''.join(waits)}",
                extra={"event": "progress"},
            )
            if not has_named_cpu and (note := cpu_note(status, before)):
                has_named_cpu = True
                log.info(note, extra={"event": "cpu"})
            before = status

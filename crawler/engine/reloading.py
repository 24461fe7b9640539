"""Applies edits of the config and of its proxy lists to a running crawl."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path

from crawler.engine.parts import Parts, RunOptions
from crawler.errors import UsageError

_LOOK_EVERY = 0.4
_FIXED_FOR_A_RUN = ("store", "keep_items")

log = logging.getLogger("crawler")


async def watch(parts: Parts) -> None:
    plan = parts.plan
    applied = seen = _stamps(plan)
    while seen:
        await asyncio.sleep(_LOOK_EVERY)
        before, seen = seen, _stamps(plan)
        # An editor may empty a file before it writes it, so a change must first hold still.
        if seen == before and seen != applied:
            _reload(parts)
            applied = seen = _stamps(plan) | seen


def _reload(parts: Parts) -> None:
    plan = parts.plan
    try:
        settings = plan.sources.load()
        for key in _FIXED_FOR_A_RUN:
            if getattr(settings.config, key) != getattr(plan.settings.config, key):
                raise UsageError(f"`{key}` cannot change during a run")
    except UsageError as error:
        log.warning("%s; the old settings stay", error, extra={"event": "bad_config"})
        return
    plan.settings = settings
    parts.scheduler.reconfigure(settings, parts.store.now())
    parts.journal.announce("config", str(plan.sources.file or "proxies"), "new settings apply")
    parts.wake()


def _stamps(plan: RunOptions) -> dict[Path, tuple[int, int] | None]:
    stamps: dict[Path, tuple[int, int] | None] = {}
    for path in filter(None, (plan.sources.file, *plan.settings.proxy_files)):
        try:
            facts = path.stat()
            stamps[path] = facts.st_mtime_ns, facts.st_size
        except OSError:
            stamps[path] = None
    return stamps

"""Applies edits of the config and of the files that it names to a running crawl."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from crawler.config.settings import Settings, Sources
from crawler.model.errors import UsageError

_LOOK_EVERY = 0.4
_FIXED_FOR_A_RUN = ("store", "keep_items", "browser")

log = logging.getLogger("crawler")


async def watch(sources: Sources, settings: Settings, apply: Callable[[Settings], None]) -> None:
    applied = seen = _stamps(sources, settings)
    while seen:
        await asyncio.sleep(_LOOK_EVERY)
        before, seen = seen, _stamps(sources, settings)
        # An editor may empty a file before it writes it, so a change must first hold still.
        if seen == before and seen != applied:
            try:
                apply(settings := _reloaded(sources, settings))
            except UsageError as error:
                log.warning("%s; the old settings stay", error, extra={"event": "bad_config"})
            applied = seen = _stamps(sources, settings) | seen


def _reloaded(sources: Sources, old: Settings) -> Settings:
    settings = sources.load()
    for key in _FIXED_FOR_A_RUN:
        if getattr(settings.config, key) != getattr(old.config, key):
            raise UsageError(f"`{key}` cannot change during a run")
    return settings


def _stamps(sources: Sources, settings: Settings) -> dict[Path, tuple[int, int] | None]:
    stamps: dict[Path, tuple[int, int] | None] = {}
    for path in filter(None, (sources.file, *settings.files)):
        try:
            facts = path.stat()
            stamps[path] = facts.st_mtime_ns, facts.st_size
        except OSError:
            stamps[path] = None
    return stamps

"""Applies edits of the config and of the files that it names to a running crawl."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from crawler.config.layers import KeyPath, dotted
from crawler.config.settings import Settings, Sources
from crawler.model.errors import UsageError

_LOOK_EVERY = 0.4
_FIXED_FOR_A_RUN = ("store", "keep_items", "browser", "cookies_file")

log = logging.getLogger("crawler")


async def watch(sources: Sources, settings: Settings, apply: Callable[[Settings], None]) -> None:
    applied = seen = _stamps(sources, settings)
    ended = _with_last_line_ended(sources, settings)
    while seen:
        await asyncio.sleep(_LOOK_EVERY)
        before, seen = seen, _stamps(sources, settings)
        # An editor may empty a file before it writes it, so a change must first hold still.
        if seen == before and seen != applied:
            try:
                apply(reloaded := _reloaded(sources, settings, ended))
                settings, ended = reloaded, _with_last_line_ended(sources, reloaded)
            except UsageError as error:
                log.error("%s; the old settings stay", error, extra={"event": "bad_config"})
            applied = seen = _stamps(sources, settings) | seen


def _reloaded(sources: Sources, old: Settings, ended: set[Path]) -> Settings:
    settings = sources.load()
    for key in _FIXED_FOR_A_RUN:
        if getattr(settings.config, key) != getattr(old.config, key):
            raise UsageError(f"`{key}` cannot change during a run")
    files = ended & {sources.file, *settings.files}
    cut = next(iter(files - _with_last_line_ended(sources, settings)), None)
    _refuse_lifting_by_omission(settings, old, cut)
    return settings


def _refuse_lifting_by_omission(new: Settings, old: Settings, cut: Path | None) -> None:
    """A file that is half written is valid more often than not, and says less than it did."""
    for domain in "*", *old.entries:
        for key in _lifted(new, old, domain):
            if cut:
                raise UsageError(
                    f"{cut} is empty or ends in the middle of a line, and it changes `{key}`"
                )
            places: list[KeyPath] = [("defaults", key), ("domains", domain, key)]
            if key == "proxies":
                if new.route(domain).proxies:
                    continue
                places += [(key, source) for source in ("urls", "file", "from_environment")]
            is_stated = any(_is_new(place, new, old) for place in places)
            for place in places:
                if old.source_of(place) and not new.source_of(place) and not is_stated:
                    raise UsageError(
                        f"`{dotted(place)}` is gone from the config; to lift a limit or to go "
                        "without proxies during a run, give the key its new value"
                    )


def _is_new(place: KeyPath, new: Settings, old: Settings) -> bool:
    return bool(new.source_of(place)) and not old.source_of(place)


def _lifted(new: Settings, old: Settings, domain: str) -> Iterator[str]:
    for key in "rate", "burst", "concurrency", "max_pages":
        before, after = (getattr(one.limits(domain), key) or math.inf for one in (old, new))
        if after > before:
            yield key
    if set(old.route(domain).proxies) - set(new.route(domain).proxies):
        yield "proxies"


def _with_last_line_ended(sources: Sources, settings: Settings) -> set[Path]:
    ended = set()
    for path in filter(None, (sources.file, *settings.files)):
        with contextlib.suppress(OSError):
            if path.read_bytes().rstrip(b"\0").endswith(b"\n"):
                ended.add(path)
    return ended


def _stamps(sources: Sources, settings: Settings) -> dict[Path, tuple[int, int] | None]:
    stamps: dict[Path, tuple[int, int] | None] = {}
    for path in filter(None, (sources.file, *settings.files)):
        try:
            facts = path.stat()
            stamps[path] = facts.st_mtime_ns, facts.st_size
        except OSError:
            stamps[path] = None
    return stamps

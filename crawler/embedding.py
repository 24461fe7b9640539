"""Crawls from inside another program. No signal handler or logging set-up is touched."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

import msgspec

from crawler.config.environment import warn_once
from crawler.config.settings import Sources
from crawler.config.units import parse_duration
from crawler.engine.crawl import open_crawl
from crawler.engine.downloads import remove_job
from crawler.engine.loop import run_on_fastest_loop
from crawler.engine.options import RunOptions
from crawler.extensions.needed import needed
from crawler.extensions.scrapy.signs import (
    class_name,
    is_bridge,
    is_only_scrapys,
    is_scrapy_setting,
    is_scrapy_spider,
    need_extra,
)
from crawler.model.errors import UsageError
from crawler.output.export.outputs import Output, Page, open_outputs
from crawler.output.observe.status import read_status
from crawler.spider.base import Spider
from crawler.store.catalog import open_catalog

if TYPE_CHECKING:
    from crawler.extensions.scrapy.bridge import Bridge

FileName = str | os.PathLike[str]
Item = dict[str, Any]
AnySpider = Spider | type[Any]  # a subclass of our Spider, or of Scrapy's

_TASK_NAME = "crawler.crawl"


class Options(TypedDict, total=False):
    """The options of `run` and `crawl`. One that has a flag's name means the same as that flag."""

    config: FileName | Mapping[str, Any] | None
    """A file's path, or a dict. ./config.yaml is read only if you name it."""
    job: str | None
    fresh: bool
    output: FileName | Sequence[FileName] | None
    max_pages: int | None
    max_items: int | None
    max_time: float | str | None
    """Seconds, or text such as `"90m"`."""
    max_depth: int | None
    cache: Literal["replay", "revalidate"] | None
    """`"replay"` for `--cache`, or `"revalidate"` for `--revalidate`."""
    keep_job: bool
    """False removes a finished job, which suits a service that makes many small crawls."""
    again: bool
    changes: FileName | Sequence[FileName] | None
    archive: FileName | None
    replay: FileName | Sequence[FileName] | None
    arguments: Mapping[str, Any]
    """Arguments for the spider's class, as with `-a`."""


@dataclass(frozen=True)
class Result:
    """What `run` gives. The figures are the whole job's."""

    job: str
    """The job's name."""
    finished: bool
    """Whether the job has no work left."""
    pages: int
    """The number of answers that reached a callback."""
    item_count: int
    """The number of items."""
    items: list[Item]
    """The items. It is empty if they went to an `output` or to sinks."""
    skipped: dict[str, int]
    """The number of skipped requests, by reason."""
    dead_letters: dict[str, int]
    """The number of dead letters, by reason."""
    changes: dict[str, int] | None = None
    """With `again`, the numbers of added, changed, removed and unconfirmed items."""
    stop_reason: str | None = None
    """The reason of a `Stop`, or the limit on time or items that was reached."""
    counters: dict[str, int] = field(default_factory=dict)
    """The spider's own counters."""


class _Handover(Output):
    slows_the_crawl = True

    def __init__(self) -> None:
        self.pages: asyncio.Queue[Page] = asyncio.Queue(1)

    async def write(self, page: Page) -> None:
        await self.pages.put(page)
        await super().write(page)


class _Collection(Output):
    streams = False

    def __init__(self) -> None:
        self.items: list[Item] = []

    async def write(self, page: Page) -> None:
        self.items += (msgspec.json.decode(text) for _, text in page)


async def crawl(spider: AnySpider, **options: Unpack[Options]) -> AsyncIterator[Item]:
    """Crawl in the running loop, and yield each of the job's items once it is committed."""
    run_options, handover = _run_options(spider, options), _Handover()
    run_options.outputs.append(handover)
    await _let_abandoned_crawls_end()
    running = asyncio.create_task(
        _run(run_options, [], options.get("keep_job", True)), name=_TASK_NAME
    )
    try:
        while not (running.done() and handover.pages.empty()):
            arrival = asyncio.create_task(handover.pages.get())
            try:
                await asyncio.wait([arrival, running], return_when=asyncio.FIRST_COMPLETED)
            finally:
                is_here = not arrival.cancel()
                await asyncio.wait([arrival])
            for _, text in arrival.result() if is_here else ():
                yield msgspec.json.decode(text)
        running.result()
    finally:
        if running.cancel():
            await asyncio.wait([running])


def run(spider: AnySpider, **options: Unpack[Options]) -> Result:
    """Crawl to the end, and block until then."""
    run_options, collection = _run_options(spider, options), _Collection()
    if not options.get("output") and not run_options.spider.sinks:
        run_options.outputs.append(collection)
    work = _run(run_options, collection.items, options.get("keep_job", True))
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run_on_fastest_loop, work).result()
    return run_on_fastest_loop(work)


async def _let_abandoned_crawls_end() -> None:
    """After a `break`, asyncio closes the generator a few rounds later, and it holds its job."""
    for _ in range(4):
        await asyncio.sleep(0)
    if ending := [t for t in asyncio.all_tasks() if t.get_name() == _TASK_NAME and t.cancelling()]:
        await asyncio.wait(ending)


async def _run(run_options: RunOptions, items: list[Item], keep_job: bool) -> Result:
    warn_once(run_options.settings.unused_proxy_notice)
    async with open_crawl(run_options, needed) as job:
        ending = await job.run()
        error = await job.conclude(ending)
        status = await read_status(job.store)
    if ending == "finished" and not keep_job:
        async with open_catalog(run_options.settings.config.store) as catalog:
            with contextlib.suppress(UsageError):  # another process is still in it
                await remove_job(catalog, status.job)
    if error:
        raise error
    changes = status.comparison.changes if status.comparison else None
    counts = status.skipped, status.dead_letters, changes, status.stop_reason, status.counters
    return Result(status.job, ending == "finished", status.pages, status.items, items, *counts)


def _spider_and_config(
    given: AnySpider, options: Options
) -> tuple[Spider, FileName | Mapping[str, Any] | None]:
    """A Scrapy spider takes the upper-case keys of the config as its own settings."""
    config, arguments = options.get("config"), dict(options.get("arguments", {}))
    if not isinstance(given, type):
        if is_scrapy_spider(type(given)):
            raise UsageError("give a Scrapy spider as its class, with arguments={...}")
        if arguments:
            raise UsageError("arguments={...} needs the spider's class, not an instance")
        return given, config
    if not is_scrapy_spider(given):
        return given(**arguments), config
    need_extra()
    from crawler.extensions.scrapy.project import make_bridge, project_settings

    theirs = {}
    if isinstance(config, Mapping):
        theirs = {key: value for key, value in config.items() if is_scrapy_setting(key)}
        config = {key: value for key, value in config.items() if not is_only_scrapys(key)}
    return make_bridge(given, project_settings(theirs), arguments), config


def _paths(files: FileName | Sequence[FileName] | None) -> list[str]:
    names = [files] if isinstance(files, str | os.PathLike) else files or []
    return [os.fspath(name) for name in names]


def _run_options(given: AnySpider, options: Options) -> RunOptions:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"unknown option {min(unknown)!r}; give a spider's arguments to the spider, "
            "or as arguments={...}"
        )
    if options.get("again") and not options.get("keep_job", True):
        raise UsageError("again=True compares with the job's last run, so the job must be kept")
    if options.get("cache") not in (None, "replay", "revalidate"):
        raise UsageError('cache must be "replay", "revalidate" or None')
    try:
        max_time = None if (limit := options.get("max_time")) is None else parse_duration(limit)
    except ValueError as error:
        raise UsageError(f"max_time: {error}") from None
    spider, config = _spider_and_config(given, options)
    sources = Sources(spider=spider.settings, spider_name=class_name(spider))
    if isinstance(config, str | os.PathLike):
        sources.file = Path(config)
    else:
        sources.given = config

    def outputs(files: FileName | Sequence[FileName] | None) -> list[Output]:
        return open_outputs(_paths(files), sources.store(), sources.csv_formula_guard())

    run_options = RunOptions(
        spider,
        sources,
        sources.load(),
        options.get("job"),
        options.get("fresh", False),
        options.get("max_pages"),
        options.get("max_depth"),
        options.get("cache"),
        outputs=outputs(options.get("output")),
        max_items=options.get("max_items"),
        max_time=max_time,
        again=options.get("again", False),
        changes=outputs(options.get("changes")),
        archive=os.fspath(name) if (name := options.get("archive")) else None,
        replay=_paths(options.get("replay")),
    )
    if is_bridge(spider):
        from crawler.extensions.scrapy.findings import apply_to_run

        apply_to_run(cast("Bridge", spider), run_options)
    return run_options

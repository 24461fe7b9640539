"""Brings a run's changes to its outputs, which must hold them before the baseline moves."""

from __future__ import annotations

from collections.abc import AsyncIterator

import msgspec

from crawler.engine.extension import RunOptions
from crawler.extensions.changes.downloads import drop_downloads
from crawler.extensions.changes.values import Item
from crawler.extensions.site.signs import is_site_spider
from crawler.output.export.outputs import Folder, Output, for_each_output
from crawler.store.catalog import pages
from crawler.store.history import RunSummary, read_runs
from crawler.store.protocol import Store

_PAGE = 1000


class ChangeLog:
    """A run's changes, for an output to read as it would read items."""

    def __init__(self, store: Store, summary: RunSummary) -> None:
        self._store, self._log = store, f"{summary.log}:changes"

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._store.lines(self._log, after, limit)


class _NextBaseline:
    """The items that a run believes the site to have."""

    def __init__(self, store: Store, summary: RunSummary) -> None:
        self._store, self._log = store, f"{summary.log}:items"

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        lines = await self._store.lines(self._log, after, limit)
        return [(id, line.partition(" ")[2]) for id, line in lines]


async def deliver(store: Store, summary: RunSummary, options: RunOptions) -> None:
    changes, kept = ChangeLog(store, summary), _NextBaseline(store, summary)

    async def write(output: Output) -> None:
        await output.finish(changes)
        output.sync()

    async def removed_items() -> AsyncIterator[Item]:
        async for change in _decoded(changes):
            if change["change"] == "removed":
                yield change["item"]

    folders = [output for output in options.outputs if isinstance(output, Folder)]
    for folder in folders:
        if summary.stand_ins:
            await folder.finish(kept)  # the pages take the notices' places again
        if summary.removed:
            await folder.drop_pages(_urls(removed_items()), _urls(_decoded(kept)))
    # Only a folder asks for a mirror. Without one, `downloads` is a collection.
    if folders and summary.removed and is_site_spider(options.spider):
        ends = [one.at for one in await read_runs(store) if one.run < summary.run]
        place = options.settings.config.downloads
        await drop_downloads(place, removed_items(), _decoded(kept), max(ends, default=0))
    await for_each_output(options.changes, write)


async def _decoded(log: ChangeLog | _NextBaseline) -> AsyncIterator[Item]:
    async for page in pages(log.items, _PAGE):
        for _, text in page:
            yield msgspec.json.decode(text)


def _urls(items: AsyncIterator[Item]) -> AsyncIterator[object]:
    return (item.get("url") async for item in items)

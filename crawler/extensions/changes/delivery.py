"""Brings a run's changes to its outputs, which must hold them before the baseline moves."""

from __future__ import annotations

from collections.abc import AsyncIterator

import msgspec

from crawler.engine.extension import RunOptions
from crawler.output.export.outputs import Folder, Output, for_each_output
from crawler.store.catalog import pages
from crawler.store.history import RunSummary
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

    async def removed_urls() -> AsyncIterator[object]:
        async for page in pages(changes.items, _PAGE):
            for change in (msgspec.json.decode(text) for _, text in page):
                if change["change"] == "removed":
                    yield change["item"].get("url")

    async def kept_urls() -> AsyncIterator[object]:
        async for page in pages(kept.items, _PAGE):
            for _, text in page:
                yield msgspec.json.decode(text).get("url")

    for output in options.outputs:
        if summary.stand_ins and isinstance(output, Folder):
            await output.finish(kept)  # the pages take the notices' places again
        if summary.removed and isinstance(output, Folder):
            await output.drop_pages(removed_urls(), kept_urls())
    await for_each_output(options.changes, write)

"""`Spider.referer_field`: an item about a link is repeated for each page that has the link.

A URL is fetched once, for the first page that led to it. The job keeps every page's links, so that
the others are found at the end, whichever process had them.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from crawler.engine.extension import Ending, Extension, Output
from crawler.model.encoding import encode
from crawler.model.keys import digest
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, Skip
from crawler.store.batch import Entry
from crawler.store.catalog import pages
from crawler.store.skips import url_key

_LINKS = "referers:links"  # a log: a page's URL, and the ids of its links
_MOVES = "referers:moves"  # a log: a URL, and the one at which its redirects ended
_ASTRAY = ("diverted", "redirect_loop")  # what these end at is another page
_BATCH = 1000

_decode = msgspec.json.decode


class Referers(Extension):
    sees_links = True

    def on_output(self, output: Output) -> None:
        if output.links and output.task:
            ids = [self._id(link.url) for link in output.links]
            output.entry.lines.append((_LINKS, encode((output.task.url, ids))))

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        if task.hops and not (failure and failure.reason in _ASTRAY):
            self.services.add(Entry(lines=[(_MOVES, encode((task.spec.url, task.url)))]))

    async def finish(self, ending: Ending) -> None:
        if ending == "interrupted":
            return
        services, field = self.services, self.options.spider.referer_field or ""
        await services.committed()
        found: dict[str, dict[str, Any]] = {}  # by its link's id, the first item
        given: set[tuple[str, str]] = set()
        async for text in _texts(services.store.items):
            if isinstance(url := (item := _decode(text)).get("url"), str) and field in item:
                found.setdefault(self._id(url), item)
                given.add((self._id(url), str(item[field])))
        if not found:
            return
        # What is true of a URL is true of where it leads, and of all others that lead there.
        for source, target in (0, 1), (1, 0):
            async for move in self._log(_MOVES):
                if item := found.get(self._id(move[source])):
                    found.setdefault(self._id(move[target]), item | {"url": move[target]})
        async for page, ids in self._log(_LINKS):
            for id in ids:
                if id in found and (id, page) not in given:
                    # Keyed, because each process of a fleet does this.
                    key = f"referer {id} {self._id(page)}"
                    services.add(Entry((key,), items=[encode(found[id] | {field: page})]))
        await services.committed()

    async def _log(self, name: str) -> AsyncIterator[Any]:
        async for line in _texts(partial(self.services.store.lines, name)):
            yield _decode(line.partition(" ")[2])

    def _id(self, url: str) -> str:
        key = url_key(self.options.settings.without_ignored(url))
        return digest(key.encode())[:16]


async def _texts(
    read: Callable[[int, int], Awaitable[list[tuple[int, str]]]],
) -> AsyncIterator[str]:
    async for page in pages(read, _BATCH):
        for _, text in page:
            yield text

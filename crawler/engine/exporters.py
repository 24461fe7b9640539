"""Carries committed items from the job to the outputs and the spider's sinks."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
from abc import ABC, abstractmethod

import msgspec

from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.journal.journal import Journal
from crawler.engine.options import RunOptions
from crawler.engine.wakeup import Wakeup
from crawler.output.export.outputs import Output
from crawler.store.facts import Facts, read_facts
from crawler.store.protocol import Store, is_full

PAGE = 500

_LEAST_WAIT = 0.05
_FLEET_LAG = 5000  # items, beyond which other processes wait for the one that has the sinks


class Exporter(ABC):
    """Follows the job's items. While it is `behind`, fetching waits."""

    def __init__(self, store: Store, dispatch: Wakeup) -> None:
        self.behind = False
        self._store, self._dispatch = store, dispatch
        self._committed = asyncio.Event()
        self._finishing = asyncio.Event()

    def notify(self) -> None:
        """There may be new items."""
        self._committed.set()

    def finish(self) -> None:
        """Have `run` return once it has caught up."""
        self._finishing.set()
        self._committed.set()

    async def run(self) -> None:
        while True:
            last_round = self._finishing.is_set()
            self._committed.clear()
            if await self._step():
                await asyncio.sleep(0)
                continue
            if last_round:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finishing.wait(), _LEAST_WAIT)
            await self._committed.wait()

    def _set_behind(self, behind: bool) -> None:
        if self.behind and not behind:
            self._dispatch.soon()
        self.behind = behind

    @abstractmethod
    async def _step(self) -> bool:
        """Pass on some items. True if there may be more at once."""


class OutputExporter(Exporter):
    def __init__(self, store: Store, dispatch: Wakeup, output: Output) -> None:
        super().__init__(store, dispatch)
        self._output = output

    async def _step(self) -> bool:
        output = self._output
        page = await self._store.items(output.position, PAGE)
        if page:
            self._set_behind(output.slows_the_crawl)  # for as long as the write has to wait
            await output.write(page)
        has_more = is_full(page, PAGE)
        self._set_behind(output.slows_the_crawl and has_more)
        return has_more


class SinkExporter(Exporter):
    """At least once: the position is committed only after every sink has returned."""

    def __init__(
        self,
        store: Store,
        dispatch: Wakeup,
        options: RunOptions,
        journal: Journal,
        callbacks: Callbacks,
        facts: Facts,
    ) -> None:
        super().__init__(store, dispatch)
        self._options, self._journal, self._callbacks = options, journal, callbacks
        self._job_id, self._plain_ids = facts.id, facts.plain_ids or 0
        self._position: int | None = None  # None while another process has the sinks

    async def _step(self) -> bool:
        store = self._store
        if self._position is None:
            is_ours = await store.take_duty("sinks")
            position = (await read_facts(store)).sunk
            if not is_ours:
                return await self._watch(position)
            self._position = position
        page = await store.items(self._position, PAGE)
        self._set_behind(has_more := is_full(page, PAGE))
        if not page:
            return False
        # Sync the job, so that no power cut takes back an item that a sink has. A commit has to
        # write something for that.
        self._journal.note(Facts(offered=page[-1][0]))
        await self._journal.committed(durable=True)
        for sink in self._options.spider.sinks:
            items = [(self._id(id, text), msgspec.json.decode(text)) for id, text in page]
            await self._callbacks.sink(sink, items)
        self._position = page[-1][0]
        self._journal.note(Facts(sunk=self._position))
        await self._journal.committed()
        if not self._options.settings.config.keep_items:
            await store.drop_items(self._position)
        return has_more

    def _id(self, number: int, item: str) -> str:
        """A job that lost its last commits gives their numbers out again, but not their ids."""
        if number <= self._plain_ids:
            return f"{self._job_id}-{number}"
        digest = hashlib.blake2b(item.encode(), digest_size=6).hexdigest()
        return f"{self._job_id}{digest}-{number}"

    async def _watch(self, position: int) -> bool:
        store = self._store
        self._set_behind(bool(await store.items(position + _FLEET_LAG, 1)))
        if not self._finishing.is_set() or not await store.items(position, 1):
            return False
        await asyncio.sleep(_LEAST_WAIT)  # if that process dies, its items fall to us
        return True

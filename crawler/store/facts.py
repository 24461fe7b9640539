"""What a job knows about itself, and whether it is finished."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct, field

from crawler.store.batch import Namespace
from crawler.store.protocol import Store

FACTS = "job"  # their namespace
DEFERRED = "deferred"  # in the totals: work that waits outside the queue

Flag = Literal["yes"] | None


class Facts(Struct, kw_only=True, omit_defaults=True):
    """Part of the job format. Each group has the one writer that its comment names."""

    # engine/crawl.py
    spider: str = ""
    id: str = ""
    created: float = 0.0  # when its present run began
    plain_ids: int | None = None  # sinks know this many items by ids without a digest
    run_dates: str = "{}"
    command: str | None = None  # that resumes it

    # The command, through `RunOptions.facts`. The first three are JSON.
    target: str | None = None
    arguments: str | None = None
    site: str | None = None
    cookies: str | None = None  # the file of --cookies
    workers: int | None = None
    cores: int | None = None

    # engine/engine.py. Between runs, extensions/scrapy/start_errors.py may clear it.
    started: Flag = None  # the spider's `start()` has run to its end
    # Whoever stops the run early. The next run sets it to "".
    stopped: str | None = None
    # engine/exporters.py: the last item that the sinks were offered, and that they have taken.
    offered: int = 0
    sunk: int = 0
    # engine/downloads.py: the folder that may hold parts.
    downloads: str | None = None
    # engine/hints.py
    first_shell: str | None = field(default=None, name="shells:first")

    # extensions/changes/, in a job that repeats.
    run: int | None = None
    over: int | None = None  # the last run whose outputs were written
    baseline: str | None = None  # the names of the logs to compare with begin with this
    changes_due: int | None = None  # the last run that was asked for a file of its changes
    untracked: Flag = None  # this run began before its pages were noted
    # extensions/depth.py
    by_depth: Flag = None
    # extensions/archive/: the file that this run is written to.
    archive: str | None = None

    def stored(self) -> Namespace:
        """Those that are set."""
        return {name: str(value) for name, value in msgspec.to_builtins(self).items()}


async def read_facts(store: Store) -> Facts:
    (stored,) = await store.namespaces(FACTS)
    return msgspec.convert(stored, Facts, strict=False)


async def note_facts(store: Store, facts: Facts) -> None:
    await store.write({FACTS: {**facts.stored()}})


def unfinished(totals: Mapping[str, int]) -> int:
    return totals.get("queued", 0) + totals.get(DEFERRED, 0)


async def is_finished(store: Store) -> bool:
    # In this order, because the last of what `start()` yields is committed with `started`.
    return bool((await read_facts(store)).started) and not unfinished(await store.counts())

"""What a run is asked to do, and what its parts share."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, NamedTuple

from msgspec import Struct, field

from crawler.config.settings import Settings, Sources
from crawler.engine.journal import Journal
from crawler.errors import CrawlError
from crawler.export.outputs import Output
from crawler.fetch.cache import Cache
from crawler.policy.scope import Scope
from crawler.scheduler import Scheduler
from crawler.spider import Spider
from crawler.store.protocol import Store
from crawler.task import INLINE, Role


class RunOptions(Struct):
    spider: Spider
    sources: Sources
    settings: Settings
    job: str | None = None
    fresh: bool = False
    max_pages: int | None = None
    max_depth: int | None = None
    cache: Literal["replay", "revalidate"] | None = None
    scratch: str | None = None  # a folder for the job, in place of the store
    outputs: list[Output] = field(default_factory=list)
    command: Callable[[str], str] | None = None  # what a person types to resume the named job


class Parts(Struct):
    plan: RunOptions
    spider: Spider
    scope: Scope
    store: Store
    journal: Journal
    scheduler: Scheduler
    cache: Cache | None
    fail: Callable[[BaseException], None]  # ends the run with an error
    wake: Callable[[], None] = lambda: None  # has the dispatcher look again
    pages: int = 0  # handled, against --max-pages
    inline_fetches: int = 0  # being awaited


class Caller(NamedTuple):
    """What the spider's code is running for. Its requests take after it."""

    trusted: bool = True
    session: str | None = None
    referer: str | None = None
    depth: int = 0
    role: Role = INLINE


CALLER: ContextVar[Caller] = ContextVar("caller")


def is_ours(error: BaseException) -> bool:
    """Whether an exception that came through the spider's code is the run's own ending."""
    if isinstance(error, asyncio.CancelledError):
        running = asyncio.current_task()
        return bool(running and running.cancelling())
    return isinstance(error, CrawlError)

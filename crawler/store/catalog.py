"""Finds the store that the config names, and a job in it."""

from __future__ import annotations

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from crawler.config.models import POSTGRES_SCHEMES, REDIS_SCHEMES
from crawler.model.errors import UsageError, suggestion
from crawler.model.extras import need_extra
from crawler.store.protocol import Catalog, Lost, Restarting, Store
from crawler.store.sqlite.catalog import SqliteCatalog

# Seconds. Until a restarting server listens again, nothing tells it from a wrong address.
_LONGEST_SILENCE = 10.0
_TRY_EVERY = 0.25

log = logging.getLogger("crawler")


def is_server(location: str) -> bool:
    return location.startswith(REDIS_SCHEMES + POSTGRES_SCHEMES)


@asynccontextmanager
async def open_catalog(
    location: str, worker: int = 0, waits: bool = True
) -> AsyncIterator[Catalog]:
    """With a `worker`'s number, it opens a job that the supervisor has open already.

    It `waits` for a server that may be restarting. For a worker, the supervisor does that.
    """
    waits &= not worker
    catalog: Catalog
    if location.startswith(REDIS_SCHEMES):
        need_extra("a Redis store", "redis", "redis")
        from crawler.store.redis.catalog import RedisCatalog

        catalog = await _connected(RedisCatalog.connect, location, waits)
    elif location.startswith(POSTGRES_SCHEMES):
        need_extra("a PostgreSQL store", "postgres", "psycopg")
        from crawler.store.postgres.catalog import PostgresCatalog

        catalog = await _connected(PostgresCatalog.connect, location, waits)
    else:
        catalog = SqliteCatalog(Path(location).expanduser(), worker)
    try:
        yield catalog
    finally:
        await catalog.close()


async def _connected(
    connect: Callable[[str], Awaitable[Catalog]], url: str, waits: bool
) -> Catalog:
    deadline, has_waited = time.monotonic() + _LONGEST_SILENCE, False
    while True:
        try:
            return await connect(url)
        except Lost as error:
            if isinstance(error, Restarting):
                deadline = time.monotonic() + _LONGEST_SILENCE
            if not waits or time.monotonic() >= deadline:
                raise
            if not has_waited:
                log.warning("%s; waiting, in case it is restarting", error)
            has_waited = True
        await asyncio.sleep(_TRY_EVERY)


@asynccontextmanager
async def open_job(location: str, name: str | None, to_write: bool = False) -> AsyncIterator[Store]:
    """An existing job: the named one, or the latest. Only one to be written is migrated."""
    async with open_catalog(location) as catalog:
        names = await catalog.names()
        if not names:
            raise UsageError("there is no job yet; start one with `crawl run`")
        if name is not None and name not in names:
            raise UsageError(f'there is no job "{name}"{suggestion(name, list(names)[-20:])}')
        name = name or max(names, key=names.__getitem__)
        if to_write:
            await catalog.migrate(name)
        store = await catalog.open(name)
        try:
            yield store
        finally:
            await store.close()


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError(f"{name!r} cannot name a job; use up to 100 letters, digits, _ . and -")
    return name


def new_name(spider: str) -> str:
    """A name that is taken would resume that job, so many in one second must still differ."""
    stem = re.sub(r"\W+", "-", spider).strip("-")[:40] or "job"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(5)}"


async def pages(
    read: Callable[[int, int], Awaitable[list[tuple[int, str]]]], size: int, after: int = 0
) -> AsyncIterator[list[tuple[int, str]]]:
    """All of a job's items or letters, a few at a time."""
    while page := await read(after, size):
        yield page
        after = page[-1][0]

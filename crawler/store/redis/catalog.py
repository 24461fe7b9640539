"""The jobs on one Redis server."""

from __future__ import annotations

import logging
import re
import secrets
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from crawler.model.encoding import encode
from crawler.model.errors import UsageError
from crawler.store.batch import Namespace
from crawler.store.protocol import FORMAT, check_format
from crawler.store.redis.hosts import RedisHostTable
from crawler.store.redis.store import RedisStore, explained, key_prefix

_JOBS, _REMOVED = "crawl:jobs", "crawl:removed"
_CONNECTIONS = 16
_URL_FORM = "write redis://[user:password@]host:port/0, with the password percent-encoded"

log = logging.getLogger("crawler")


class RedisCatalog:
    def __init__(self, client: Any, url: str, address: str) -> None:
        self._redis = client
        self._url = url
        self._address = address
        self._script = client.register_script((files(__package__) / "catalog.lua").read_text())

    @classmethod
    async def connect(cls, url: str) -> RedisCatalog:
        try:
            parts = urlsplit(url)
            address = f"{parts.hostname}:{parts.port or 6379}"
            if not parts.hostname or parts.fragment or not re.fullmatch(r"/?\d*", parts.path):
                raise ValueError
            # The default pool raises a ConnectionError when it is full, which looks like an outage.
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                timeout=None,
                decode_responses=True,
                socket_timeout=30,
                socket_connect_timeout=5,
                retry=Retry(NoBackoff(), 0),  # a hidden retry could apply a commit twice
            )
            client = Redis.from_pool(pool)
        except ValueError:
            raise UsageError(f"`store` is not a valid Redis URL; {_URL_FORM}") from None
        try:
            with explained(address):
                await client.ping()
        except BaseException as error:
            await client.aclose()
            if isinstance(error, TypeError):
                raise UsageError(f"`store` has an unknown option; {_URL_FORM}") from None
            raise
        return cls(client, url, address)

    async def names(self) -> dict[str, float]:
        with explained(self._address):
            return dict(await self._redis.zrange(_JOBS, 0, -1, withscores=True))

    async def open(self, name: str, facts: Namespace | None = None) -> RedisStore:
        with explained(self._address):
            await self._checked_format(name)
            if facts is not None:
                await self._check_server()
                if not await self._migrate(name):
                    raise UsageError(
                        f'job "{name}" is being run by an older version of the crawler; stop its '
                        "processes first (a killed one counts for 10 s more)"
                    )
            seconds, microseconds = await self._redis.time()
            now = seconds + microseconds / 1e6
            if facts is not None:
                facts = facts | {"format": str(FORMAT)}
                await self._sweep()
                while not await self._step("create", name, now, encode(facts)):
                    await self._sweep()
            return RedisStore(name, self._redis, self._url, self._address, now)

    async def migrate(self, name: str) -> None:
        with explained(self._address):
            await self._migrate(name)

    async def remove(self, name: str) -> None:
        with explained(self._address):
            if not await self._step("remove", name, secrets.token_hex(8)):
                raise UsageError(
                    f'job "{name}" is running; stop its processes first (a killed one counts for '
                    "10 s more)"
                )
            await self._sweep()

    def host_table(self) -> RedisHostTable:
        return RedisHostTable(self._redis, self._address)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _sweep(self) -> None:
        """Free the keys of removed jobs, also where the process that removed one was killed."""
        for name, removal in (await self._redis.hgetall(_REMOVED)).items():
            cursor = None
            while cursor != 0:
                cursor, keys = await self._redis.scan(cursor or 0, f"{key_prefix(name)}*", 1000)
                if keys:
                    await self._step("sweep", name, removal, *keys)
            await self._step("swept", name, removal)

    async def _step(self, step: str, name: str, *values: object) -> Any:
        return await self._script([_JOBS, _REMOVED], [key_prefix(name), step, name, *values])

    async def _checked_format(self, name: str) -> int:
        """0 if there is no such job."""
        version = int(await self._redis.hget(f"{key_prefix(name)}shelf:job", "format") or 0)
        check_format(name, version)
        return version

    async def _is_running(self, name: str) -> bool:
        now = (await self._redis.time())[0]
        return bool(await self._redis.zcount(f"{key_prefix(name)}procs", now, "+inf"))

    async def _migrate(self, name: str) -> bool:
        """False if an older version runs the job. It would misread what we add."""
        # Asked first: a process of this version raises the format before it joins.
        is_running = await self._is_running(name)
        if await self._checked_format(name) in (0, FORMAT):
            return True
        if not is_running:
            # Redis makes a key when it is first written. Only this log was not listed before.
            await self._redis.sadd(f"{key_prefix(name)}logs", "pages")
            await self._redis.hset(f"{key_prefix(name)}shelf:job", "format", FORMAT)
        return not is_running

    async def _check_server(self) -> None:
        try:
            info = await self._redis.info()
        except exceptions.ResponseError:
            log.warning("Redis does not allow INFO, so its eviction policy was not checked")
            return
        # Our keys have no expiry, so the volatile-* policies never take them.
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise UsageError(
                f"Redis at {self._address} has maxmemory-policy {policy}, which could drop part "
                "of a job; set it to noeviction"
            )
        if not info.get("aof_enabled"):
            log.warning("Redis runs without --appendonly yes, so its restart would lose work")

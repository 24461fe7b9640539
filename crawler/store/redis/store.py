"""A job in Redis, shared by many processes. The steps that change it are in store.lua."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.resources import files
from typing import Any

import msgspec
from redis import Redis, exceptions

from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, UsageError
from crawler.store.batch import TOTAL, Batch, Namespace, NamespaceChanges, Row
from crawler.store.heartbeat import SILENT_TOO_LONG, SURE_FOR, Heartbeat
from crawler.store.protocol import PAGE_BYTES, Claim, Lost, Restarting, Runs, Work
from crawler.store.redis.runs import RedisRuns
from crawler.store.short_keys import short_key, with_short_keys

ACL_RULES = "~crawl:* +@read +@write +@scripting +@transaction +@connection -@dangerous +time +info"
# Inside a script a denial is a plain error, whose words depend on the server's version.
_DENIALS = ("The user executing the script", "ACL failure in script")
# Refusals that can pass in seconds. redis-py takes some of these words off, and scripts add others.
_PASSING = re.compile(r"(^|: |-)(NOREPLICAS|BUSY|OOM|MASTERDOWN|MISCONF|READONLY|UNBLOCKED) ")
_PASSING_ERRORS = exceptions.OutOfMemoryError, exceptions.MasterDownError


def key_prefix(job: str) -> str:
    return f"crawl:{{{job}}}:"


@contextmanager
def explained(address: str) -> Iterator[None]:
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        try:
            yield
        finally:
            # redis-py sends under `wait_for`, which on Python 3.11 can swallow a cancellation.
            if task and task.cancelling() > cancellations:
                raise asyncio.CancelledError
    except exceptions.AuthenticationError:
        raise UsageError(
            f"Redis at {address} rejects the user name or password in `store`"
        ) from None
    except exceptions.BusyLoadingError:
        raise Restarting(f"Redis at {address} is still loading its data") from None
    except (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError) as error:
        raise Lost(f"cannot reach Redis at {address}: {error}") from None
    except exceptions.RedisError as error:
        is_denial = any(words in str(error) for words in _DENIALS)
        if is_denial or isinstance(error, exceptions.NoPermissionError):
            raise UsageError(
                f"Redis at {address} accepts the user in `store`, but its ACL denies a command "
                f"({error}); give that user {ACL_RULES}"
            ) from None
        if isinstance(error, _PASSING_ERRORS) or _PASSING.search(str(error)):
            raise Lost(f"Redis at {address} refuses for now: {error}") from None
        if "FENCED" in str(error):
            raise Lost(SILENT_TOO_LONG) from None
        if "GONE" in str(error):
            raise CrawlError(
                f"the job is no longer in Redis at {address}; it was removed, or the server "
                "restarted without --appendonly yes"
            ) from None
        raise CrawlError(f"Redis at {address} refuses the job: {error}") from None


class RedisStore:
    shared = True

    def __init__(self, name: str, client: Any, url: str, address: str, server_time: float) -> None:
        self.name = name
        self._redis = client
        self._url = url
        self._address = address
        self._prefix = key_prefix(name)
        self._script = client.register_script((files(__package__) / "store.lua").read_text())
        self._page = client.register_script((files(__package__) / "page.lua").read_text())
        self._epoch = server_time - time.monotonic()
        self._runs = RedisRuns(self, client, url, self._prefix)
        self.runs: Runs = self._runs
        self._process = ""
        self._sure_until = 0.0
        self._heartbeat: Heartbeat | None = None

    def now(self) -> float:
        return self._epoch + time.monotonic()

    def may_send(self) -> bool:
        return time.monotonic() < self._sure_until

    async def expect_workers(self, count: int) -> None:
        """Any process may join. But ours only reads, and may still be reading a former primary."""
        await self._reconnect()
        await self.write({})

    async def join(self, process: str) -> None:
        self._process = process
        self._epoch = await self._step("join") - time.monotonic()
        self._stop_heartbeat()
        self._heartbeat = Heartbeat(self._renew)

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        self._sure_until = 0.0
        self._stop_heartbeat()
        await self._step("leave", namespaces or {})

    async def take_duty(self, duty: str) -> bool:
        return bool(await self._step("take_duty", duty))

    async def commit(self, batch: Batch) -> None:
        await self._step("commit", with_short_keys(batch))

    async def lease(self, room: int, wanted: list[str]) -> Work:
        asked_at = time.monotonic()
        work = await self._step("lease", {"room": room, "wanted": wanted})
        self._sure_until = asked_at + SURE_FOR
        if self._heartbeat:
            self._heartbeat.loop_is_alive()
        # The server read its clock between our two readings. Follow it when ours has drifted.
        now = work.pop("now")
        self._epoch = min(max(self._epoch, now - time.monotonic()), now - asked_at)
        return Work(**work | {"contested": set(work["contested"])})

    async def claim(self, amounts: dict[str, int]) -> dict[str, list[Claim]]:
        claims = await self._step("claim", amounts)
        return {name: [Claim(*claim) for claim in claims.get(name, ())] for name in amounts}

    async def claimed(self, domains: list[str]) -> dict[str, int]:
        with self.explained():
            pipeline = self._redis.pipeline(transaction=False)
            for name in domains:
                pipeline.scard(f"{self._prefix}claimed:{name}")
            return dict(zip(domains, await pipeline.execute(), strict=True))

    async def requests(self) -> AsyncIterator[str]:
        with self.explained():
            async for _, row in self._redis.hscan_iter(f"{self._prefix}rows", count=2000):
                yield row.split(" ", 4)[4]

    async def seen(self, key: str) -> bool:
        return bool(await self._ask("sismember", "seen", short_key(key)))

    async def namespaces(self, *names: str) -> list[Namespace]:
        with self.explained():
            pipeline = self._redis.pipeline(transaction=False)
            for name in names:
                pipeline.hgetall(f"{self._prefix}shelf:{name}")
            return list(await pipeline.execute())

    async def look_up(self, namespace: str, keys: list[str]) -> Namespace:
        return await self._fields(f"shelf:{namespace}", keys)

    async def write(self, namespaces: NamespaceChanges) -> None:
        await self._step("write", namespaces)

    async def counts(self, group: str = TOTAL, names: list[str] | None = None) -> dict[str, int]:
        key = f"counts:{group}"
        counts = await (self._ask("hgetall", key) if names is None else self._fields(key, names))
        return {name: int(count) for name, count in counts.items()}

    async def append(self, log: str, lines: list[str]) -> None:
        await self._step("append", {"log": log, "lines": lines})

    async def lines(self, log: str, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._by_id(f"log:{log}", list(range(after + 1, after + limit + 1)))

    async def events(self) -> list[str]:
        return list(await self._ask("lrange", "events", 0, -1))

    async def processes(self) -> list[str]:
        return sorted(await self._ask("zrangebyscore", "procs", self.now(), "+inf"))

    async def domains(self, limit: int) -> list[tuple[str, int]]:
        queued = dict(await self._ask("zrevrange", "queued", 0, limit - 1, True))
        names = dict.fromkeys([*queued, *await self._ask("zrevrange", "added", 0, limit - 1)])
        return [(name, int(queued.get(name, 0))) for name in names][:limit]

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        last, dropped = await self._ask("hmget", "serials", ["items", "dropped"])
        after = max(after, int(dropped or 0))
        return await self._by_id(
            "items", list(range(after + 1, min(after + limit, int(last or 0)) + 1))
        )

    async def drop_items(self, up_to: int) -> None:
        await self._step("drop_items", up_to)

    async def letters(self, after: int, limit: int) -> list[tuple[int, str]]:
        ids = await self._ask("zrangebyscore", "letter_ids", f"({after}", "+inf", 0, limit)
        return await self._by_id("letters", [int(id) for id in ids])

    async def remove_letters(self, replays: dict[int, Row | None]) -> int:
        return int(await self._step("remove_letters", sorted(replays.items())))

    async def size(self) -> int:
        with self.explained():
            pipeline = self._redis.pipeline(transaction=False)
            async for key in self._redis.scan_iter(f"{self._prefix}*", 1000):
                pipeline.memory_usage(key, samples=50)
            return sum(size or 0 for size in await pipeline.execute())

    async def close(self) -> None:
        self._stop_heartbeat()  # the connection is the catalog's
        with suppress(CrawlError):  # then its place in the run runs out by itself
            await self._runs.close()

    def explained(self) -> AbstractContextManager[None]:
        return explained(self._address)

    def _renew(self) -> None:
        """Runs in the heartbeat's thread. It gives no leave to send: only `lease` does."""
        # The event loop meets the same fault at its next step, and reports it.
        with (
            suppress(exceptions.RedisError),
            Redis.from_url(self._url, socket_timeout=3, socket_connect_timeout=3) as client,
        ):
            client.eval(self._script.script, 0, self._prefix, "renew", self._process, "null")

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._heartbeat = None

    async def _step(self, step: str, value: object = None) -> Any:
        try:
            with self.explained():
                reply = await self._script(args=[self._prefix, step, self._process, encode(value)])
        except Lost:
            self._sure_until = 0.0
            await self._reconnect()
            raise
        return msgspec.json.decode(reply)

    async def _reconnect(self) -> None:
        """After a failover the address leads elsewhere, but open connections do not."""
        with suppress(exceptions.RedisError):
            await self._redis.connection_pool.disconnect(inuse_connections=False)

    async def _ask(self, command: str, key: str, *arguments: object) -> Any:
        with self.explained():
            return await getattr(self._redis, command)(self._prefix + key, *arguments)

    async def _fields(self, key: str, names: list[str]) -> dict[str, str]:
        values = await self._ask("hmget", key, names) if names else []
        return {name: one for name, one in zip(names, values, strict=True) if one is not None}

    async def _by_id(self, key: str, ids: list[int]) -> list[tuple[int, str]]:
        with self.explained():
            values = await self._page([self._prefix + key], [PAGE_BYTES, *ids]) if ids else []
        return [(id, value) for id, value in zip(ids, values, strict=False) if value is not None]

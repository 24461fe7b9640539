"""The runs of a Redis job that repeats. The steps that change them are in runs.lua."""

from __future__ import annotations

import secrets
import threading
from contextlib import suppress
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from redis import Redis, exceptions

from crawler.model.encoding import encode
from crawler.store.batch import NamespaceChanges
from crawler.store.heartbeat import INTERVAL
from crawler.store.protocol import OF_ONE_RUN

if TYPE_CHECKING:
    from crawler.store.redis.store import RedisStore


class RedisRuns:
    def __init__(self, store: RedisStore, client: Any, url: str, prefix: str) -> None:
        self._store, self._url, self._prefix = store, url, prefix
        self._script = client.register_script((files(__package__) / "runs.lua").read_text())
        self._process = secrets.token_hex(8)
        self._has_entered, self._closed = False, threading.Event()

    async def enter(self, after: int, kept_logs: list[str]) -> bool:
        kept = dict.fromkeys(kept_logs, True)
        if not await self._step("enter", {"after": after, "kept": kept, **OF_ONE_RUN}):
            return False
        if not self._has_entered:
            self._has_entered = True
            threading.Thread(target=self._stay, daemon=True).start()
        return True

    async def end(self, run: int, namespaces: NamespaceChanges) -> None:
        await self._step("finish", {"run": run, "namespaces": namespaces})

    async def close(self) -> None:
        self._closed.set()
        if self._has_entered:
            await self._step("leave", None)

    def _stay(self) -> None:
        """From a thread, because comparing and exporting can hold up the event loop for long."""
        with Redis.from_url(self._url, socket_timeout=3, socket_connect_timeout=3) as client:
            while not self._closed.wait(INTERVAL):
                with suppress(exceptions.RedisError):
                    client.eval(self._script.script, 0, self._prefix, "stay", self._process, "null")

    async def _step(self, step: str, value: object) -> Any:
        with self._store.explained():
            return await self._script(args=[self._prefix, step, self._process, encode(value)])

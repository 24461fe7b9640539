"""A process's one connection to PostgreSQL, and the thread that uses it.

In a thread, a transaction ends even while a callback blocks the event loop.
"""

from __future__ import annotations

import asyncio
import math
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors, pq

from crawler.model.errors import CrawlError, UsageError
from crawler.store.heartbeat import SILENT_TOO_LONG
from crawler.store.postgres.server import Server, cause_of, is_passing
from crawler.store.protocol import Lost
from crawler.store.sql.database import T

# The server has undone the transaction for certain, so it can be tried again.
_UNDONE = errors.DeadlockDetected, errors.IdleInTransactionSessionTimeout
_TRIES = 5
_PATIENCE = 30.0  # for a server that is there and does not answer
_REFUSALS = ("password", "does not exist", "pg_hba.conf", "no such database", "authentication")


class Connection:
    def __init__(self, server: Server) -> None:
        self.address = server.address
        self._server = server
        self._thread = ThreadPoolExecutor(1, "crawler-postgres")
        self._open: psycopg.Connection[Any] | None = None
        self._has_connected = self._is_closed = False
        self._sent_at, self._patience = math.inf, _PATIENCE

    def submit(self, step: Callable[[], T]) -> Future[T]:
        """Any thread may call this."""
        return self._thread.submit(self._explained, step)

    async def call(self, step: Callable[[], T]) -> T:
        answer = asyncio.wrap_future(self.submit(step))
        try:
            while not (await asyncio.wait([answer], timeout=1))[0]:
                if time.monotonic() - self._sent_at > self._patience:
                    self._break_off()
        finally:
            answer.cancel()
        return answer.result()

    def allow_any_time(self) -> None:
        """For the rest of this step."""
        self._patience = math.inf

    def send(self, statements: list[bytes]) -> list[list[Any]]:
        """One round trip. The server has read all of it before it starts, so it never waits for us.

        Gives each statement's rows.
        """
        connection, self._sent_at = self._connection(), time.monotonic()
        try:
            cursor = connection.execute(b";".join(statements))
        finally:
            self._sent_at = math.inf
        results = []
        for _ in statements:
            has_rows = cursor.pgresult and cursor.pgresult.ntuples
            results.append(cursor.fetchall() if has_rows else [])
            cursor.nextset()
        return results

    def quoting(self) -> Callable[[bytes], bytes]:
        return pq.Escaping(self._connection().pgconn).escape_literal

    async def close(self) -> None:
        self._is_closed = True
        closing = asyncio.wrap_future(self._thread.submit(self._drop))
        self._thread.shutdown(wait=False)
        if not (await asyncio.wait([closing], timeout=1))[0]:
            self._break_off()  # or a step that nobody waits for would keep the process alive

    def _break_off(self) -> None:
        """Make the thread's wait for the server fail."""
        if connection := self._open:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)

    def _connection(self) -> psycopg.Connection[Any]:
        if self._is_closed:
            raise psycopg.OperationalError("the connection is closed")
        if self._open is None:
            self._open = self._server.connect()
            self._has_connected = True
        return self._open

    def _drop(self) -> None:
        """This also undoes an open transaction, and the next step looks for the primary anew."""
        if self._open:
            self._open.close()
        self._open = None

    def _explained(self, step: Callable[[], T]) -> T:
        tries = 0
        while True:
            tries, self._patience = tries + 1, _PATIENCE
            try:
                return step()
            except BaseException as error:
                self._drop()
                if not isinstance(error, psycopg.Error):
                    raise
                if not isinstance(error, _UNDONE) or tries == _TRIES:
                    raise self._explanation(error) from None

    def _explanation(self, error: psycopg.Error) -> CrawlError:
        server, cause = f"PostgreSQL at {self.address}", cause_of(error)
        if cause == "FENCED":
            return Lost(SILENT_TOO_LONG)
        if cause == "RECOVERED":
            return Lost(f"{server} has recovered from a crash, or has failed over")
        if not self._has_connected and any(words in cause for words in _REFUSALS):
            return UsageError(f"{server} rejects the login in `store`: {cause}")
        if is_passing(error):
            return Lost(f"cannot reach {server}: {cause}")
        if isinstance(error, errors.UndefinedTable):
            return CrawlError(f"the job is no longer in {server}; it was removed")
        if isinstance(error, errors.InsufficientPrivilege):
            return UsageError(
                f"{server} denies the user in `store`: {cause}. That user needs CREATE on the "
                "database, and must be the one that made its first job"
            )
        return CrawlError(f"{server} refuses the job: {cause}")

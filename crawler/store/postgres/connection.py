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
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, pq

from crawler.model.errors import CrawlError, UsageError
from crawler.store.heartbeat import SILENT_TOO_LONG
from crawler.store.postgres.server import Server, cause_of, is_passing
from crawler.store.protocol import Lost, Restarting
from crawler.store.sql.database import T

_MOST_TRIES = 100
_PATIENCE = 30.0  # for a server that is there and does not answer
_REFUSALS = ("password", "does not exist", "pg_hba.conf", "no such database", "authentication")
# libpq gives no SQLSTATE for a connection that fails.
_RESTARTS = ("is starting up", "is shutting down", "is in recovery mode", "is not yet accepting")


@dataclass
class _Try:
    """How far one run of a step has come."""

    patience: float
    transaction: str = ""  # the id of one that has lasted beyond a round trip
    is_committing: bool = False
    is_final: bool = False  # it has committed something, or has been given up


class Connection:
    def __init__(self, server: Server) -> None:
        self.address = server.address
        self._server = server
        self._thread = ThreadPoolExecutor(1, "crawler-postgres")
        self._open: psycopg.Connection[Any] | None = None
        self._has_connected = self._is_closed = False
        self._sent_at, self._try = math.inf, _Try(_PATIENCE)

    def submit(self, step: Callable[[], T]) -> Future[T]:
        """Any thread may call this."""
        return self._thread.submit(self._explained, step)

    async def call(self, step: Callable[[], T]) -> T:
        answer = asyncio.wrap_future(self.submit(step))
        try:
            while not (await asyncio.wait([answer], timeout=1))[0]:
                if time.monotonic() - self._sent_at > self._try.patience:
                    self._break_off()
        finally:
            answer.cancel()
        return answer.result()

    def allow_any_time(self) -> None:
        """For the rest of this step."""
        self._try.patience = math.inf

    def send(self, statements: list[bytes]) -> list[list[Any]]:
        """One round trip. The server has read all of it before it starts, so it never waits for us.

        Gives each statement's rows.
        """
        connection, self._sent_at = self._connection(), time.monotonic()
        commits = self._try.is_committing = statements[-1] == b"COMMIT"
        if stays_open := statements[0].startswith(b"BEGIN") and not commits:
            statements = [*statements, b"SELECT pg_current_xact_id()::text"]
        try:
            cursor = connection.execute(b";".join(statements))
        finally:
            self._sent_at = math.inf
        results = []
        for _ in statements:
            has_rows = cursor.pgresult and cursor.pgresult.ntuples
            results.append(cursor.fetchall() if has_rows else [])
            cursor.nextset()
        self._try.is_final |= commits
        if stays_open:
            ((self._try.transaction,),) = results.pop()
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
        self._try.is_final = True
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
            tries, began, self._try = tries + 1, time.monotonic(), _Try(_PATIENCE)
            try:
                return step()
            except BaseException as error:
                was_open = self._open is not None
                self._drop()
                if not isinstance(error, psycopg.Error):
                    raise
                # Slow failures are a deadlock's, or come of callbacks that hold the GIL, and pass.
                may_try = tries == 1 or (tries < _MOST_TRIES and time.monotonic() - began >= 1)
                if not (was_open and may_try and self._is_undone(error)):
                    raise self._explanation(error) from None

    def _is_undone(self, error: psycopg.Error) -> bool:
        """Whether the step can run again, because it is certain that it has changed nothing."""
        if isinstance(error, errors.DeadlockDetected | errors.IdleInTransactionSessionTimeout):
            return True
        if error.sqlstate or not is_passing(error) or self._try.is_final:
            return False
        if not self._try.is_committing:
            return True
        if self._try.transaction:
            with suppress(psycopg.Error):
                question = f"SELECT pg_xact_status('{self._try.transaction}')"
                return self.send([question.encode()]) == [[("aborted",)]]
            self._drop()
        return False

    def _explanation(self, error: psycopg.Error) -> CrawlError:
        server, cause = f"PostgreSQL at {self.address}", cause_of(error)
        if cause == "FENCED":
            return Lost(SILENT_TOO_LONG)
        if cause == "RECOVERED":
            return Lost(f"{server} has recovered from a crash, or has failed over")
        if not self._has_connected and any(words in cause for words in _REFUSALS):
            return UsageError(f"{server} rejects the login in `store`: {cause}")
        if any(words in cause for words in _RESTARTS):
            return Restarting(f"cannot reach {server}: {cause}")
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

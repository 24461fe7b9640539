"""Connects to the server that a URL names, and explains its errors without the password."""

from __future__ import annotations

import itertools
import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from crawler.model.errors import UsageError

_URL_FORM = "write postgresql://user:password@host:5432/database, with the password percent-encoded"
# A URL may set others. With these, a server that has vanished is noticed within seconds.
_DEFAULTS = {
    "fallback_application_name": "crawler",
    "target_session_attrs": "read-write",
    "connect_timeout": "5",
    "keepalives_idle": "3",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "tcp_user_timeout": "8000",
}
# By SQLSTATE: a broken connection, a want of resources, a shutdown, a lock that is not given up, a
# server that has become a replica, and a transaction that was undone.
_PASSING = ("08", "53", "57", "55P03", "25006", "25P03", "40")


class Server:
    def __init__(self, url: str, what: str) -> None:
        """`what` says where the user wrote the URL. Errors do not repeat the URL."""
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            given = {"port": "invalid"}
        host, port, database = (given.get(name, "") for name in ("host", "port", "dbname"))
        # A password with a bare `@` or `/` is cut in two, and its parts would be shown as these.
        if "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise UsageError(f"{what} is not a valid PostgreSQL URL; {_URL_FORM}")
        hosts = (host or os.environ.get("PGHOST") or "localhost").split(",")
        places = itertools.zip_longest(hosts, port.split(","))
        self.address = ",".join(":".join(filter(None, place)) for place in places)
        self.database = database
        # Nothing is prepared, or kept in the session, because a pooler changes that under us.
        ours = {"client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}
        self._options: dict[str, Any] = _DEFAULTS | given | ours

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(**self._options)

    async def connect_async(self) -> psycopg.AsyncConnection[Any]:
        return await psycopg.AsyncConnection.connect(**self._options)


def is_passing(error: psycopg.Error) -> bool:
    """Whether the same may work when the server is back."""
    if error.sqlstate:
        return error.sqlstate.startswith(_PASSING)
    return isinstance(error, psycopg.OperationalError)


def cause_of(error: psycopg.Error) -> str:
    """One line. The others can quote a statement, with the cookies that are in it."""
    return error.diag.message_primary or " ".join(str(error).partition("\n")[0].split())

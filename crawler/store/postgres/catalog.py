"""The jobs in one PostgreSQL database. Each has a schema of its own."""

from __future__ import annotations

import re
import secrets
from importlib.resources import files

from crawler.model.errors import CrawlError, UsageError
from crawler.store.batch import Namespace
from crawler.store.postgres.connection import Connection
from crawler.store.postgres.database import CATALOG, PostgresDatabase
from crawler.store.postgres.hosts import PostgresHostTable
from crawler.store.postgres.server import Server
from crawler.store.postgres.store import PostgresStore
from crawler.store.protocol import FORMAT, check_format
from crawler.store.sql.commit import save

_LAYOUT = 1  # of catalog.sql
_OLDEST_SERVER = 13
_CREATION_LOCK = 0x6372776C  # "crwl"
_EXISTS = f"SELECT FROM pg_tables WHERE schemaname = '{CATALOG}' AND tablename = 'layout'".encode()


class PostgresCatalog:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._db = PostgresDatabase(connection, CATALOG)

    @classmethod
    async def connect(cls, url: str) -> PostgresCatalog:
        catalog = cls(connection := Connection(Server(url, "`store`")))
        try:
            await connection.call(catalog._prepare)
        except BaseException:
            await connection.close()
            raise
        return catalog

    async def names(self) -> dict[str, float]:
        query = "SELECT name, last_run FROM jobs ORDER BY last_run"
        return await self._db.call(lambda: dict(self._db.execute(query)))

    async def open(self, name: str, facts: Namespace | None = None) -> PostgresStore:
        if facts is None:
            schema = await self._db.call(self._schema_of, name)
        else:
            schema = await self._db.call(self._take_up, name, facts)
        if not schema:
            raise CrawlError(f'job "{name}" has been removed')
        store = PostgresStore(name, db := PostgresDatabase(self._connection, schema))
        await db.call(store.follow_clock)
        return store

    async def migrate(self, name: str) -> None:
        """No earlier format was kept in PostgreSQL."""

    async def remove(self, name: str) -> None:
        await self._db.call(self._remove, name)

    def host_table(self) -> PostgresHostTable:
        return PostgresHostTable(self._db)

    async def close(self) -> None:
        await self._connection.close()

    def _prepare(self) -> None:
        send, server = self._connection.send, f"PostgreSQL at {self._connection.address}"
        questions = [b"SHOW server_version_num", b"SHOW server_encoding", _EXISTS]
        [(version,)], [(encoding,)], exists = send(questions)
        if int(version) < _OLDEST_SERVER * 10_000:
            raise UsageError(f"{server} is too old; a job needs version {_OLDEST_SERVER} or later")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise UsageError(f"the database in {server} holds {encoding}; a job needs UTF8")
        if not exists:
            begin = b"BEGIN ISOLATION LEVEL READ COMMITTED"
            *_, exists = send(
                [begin, b"SELECT pg_advisory_xact_lock(%d)" % _CREATION_LOCK, _EXISTS]
            )
            send([b"COMMIT"] if exists else [_script("catalog.sql").encode(), b"COMMIT"])
        [[(layout,)]] = send([f"SELECT version FROM {CATALOG}.layout".encode()])
        if layout > _LAYOUT:
            raise CrawlError(f"a newer crawler keeps its jobs in {server}; upgrade this one")

    def _schema_of(self, name: str) -> str | None:
        for schema, version in self._db.execute(
            "SELECT schema, format FROM jobs WHERE name = ?", name
        ):
            check_format(name, version)
            return str(schema)
        return None

    def _take_up(self, name: str, facts: Namespace) -> str:
        db = self._db
        with db.transaction(durable=True):
            db.lock()
            if not (schema := self._schema_of(name)):
                schema = f"crawler_job_{secrets.token_hex(6)}"
                db.execute("INSERT INTO jobs VALUES (?, ?, ?, 0)", name, schema, FORMAT)
                db.execute(f"CREATE SCHEMA {schema}")
                with db.within(schema):
                    db.script(_script("job.sql"))
                    save(db, {"job": {**facts}})
            db.execute("UPDATE jobs SET last_run = clock() WHERE name = ?", name)
        return schema

    def _remove(self, name: str) -> None:
        db = self._db
        with db.transaction(durable=True):
            db.lock()
            query = "DELETE FROM jobs WHERE name = ? RETURNING schema"
            for (schema,) in db.execute(query, name):
                with db.within(schema):
                    db.lock()
                    (job := PostgresStore(name, db)).follow_clock()
                    if job.live("processes") or job.live("entered"):
                        raise UsageError(
                            f'job "{name}" is running; stop its processes first (a killed one '
                            "counts for 10 s more)"
                        )
                    # Without CASCADE, so that nothing of the user's goes with it.
                    tables = re.findall(r"CREATE TABLE (\w+)", _script("job.sql"))
                    db.script(f"DROP TABLE {', '.join(tables)}; DROP FUNCTION fence")
                db.execute(f"DROP SCHEMA {schema}")


def _script(name: str) -> str:
    return (files(__package__) / name).read_text()

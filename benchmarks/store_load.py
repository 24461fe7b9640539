"""What a page costs the server of a fleet, and what a long queue costs on PostgreSQL."""

import asyncio
import contextlib
import select
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import jobs
import servers
from options import Options
from processes import Failed, Process, cost, medians
from tables import Table

_HOSTS = 10
_BATCH = 200  # pages in a round of `long_queue`


class Load(NamedTuple):
    """For each page, but for the first."""

    speed: float
    cpu: float
    trips: float
    traffic: float
    disk: float
    log: float
    memory: float


def stores(options: Options) -> Table:
    pages, queued = _HOSTS * options.scaled(5000), options.scaled(100_000)
    with servers.tree_site() as (port,):
        trials = (partial(_load, kind, pages, port) for kind in (Redis, Postgres))
        redis, postgres = medians(options.rounds, *trials)
        room = [_room_in_queue(kind, queued, port) for kind in (Redis, Postgres)]

    def row(name: str, show: Callable[[Load], str]) -> list[str]:
        return [name, show(redis), show(postgres)]

    rows = [
        row("Pages a second", lambda load: f"{load.speed:,.0f}"),
        row("The server's CPU for a page", lambda load: f"{load.cpu * 1e6:.0f} µs"),
        row("Against Redis", lambda load: f"{load.cpu / redis.cpu:.2f}x"),
        row("Round trips for a page", lambda load: f"{load.trips:.3f}"),
        row("Traffic for a page", lambda load: f"{load.traffic:,.0f} bytes"),
        row("Log written for a page", lambda load: f"{load.log:,.0f} bytes"),
        row("Disk for a finished page", lambda load: f"{load.disk:,.0f} bytes"),
        ["Memory for a finished page", f"{redis.memory:,.0f} bytes", "none that it must have"],
        ["A queued URL", f"{room[0]:,.0f} bytes of memory", f"{room[1]:,.0f} bytes of disk"],
    ]
    method = (
        f"One process crawls {pages:,} pages on {_HOSTS} hosts. Medians of {options.rounds}. "
        "PostgreSQL's CPU is that of all its processes, with a vacuum and a checkpoint at the end."
    )
    return Table(method, ["", "Redis", "PostgreSQL"], rows)


def long_queue(options: Options) -> Table:
    lengths = options.scaled(100_000, 1000), options.scaled(10_000_000, 1000)
    pages, rounds = options.scaled(20_000, 10), options.scaled(500, 5)
    with servers.tree_site() as (port,), contextlib.ExitStack() as stack:
        both = [stack.enter_context(Postgres.started()) for _ in lengths]
        for server, length in zip(both, lengths, strict=True):
            server.fill(length, port)
        before = [server.cpu() for server in both]
        times, own_cpu = asyncio.run(_time_rounds([server.url for server in both], rounds, port))
        waits = [statistics.mean(one) for one in times]
        server_cpu = [server.cpu() - then for server, then in zip(both, before, strict=True)]
        cpu = [sum(pair) / rounds for pair in zip(server_cpu, own_cpu, strict=True)]
        flags, rows = ["--max-pages", str(pages)], []
        for place, server in enumerate(both):
            worker = cost(jobs.command({"store": server.url}, flags, **_without_links(port)))
            figures = (waits, cpu, [one / rounds for one in server_cpu])
            shown = [f"{one[place] * 1000:.1f} ms, {one[place] / one[0]:.2f}x" for one in figures]
            rows.append([f"{lengths[place]:,}", *shown, f"{worker.peak_mb:.0f} MB"])
    method = (
        f"A round leases, claims {_BATCH} requests and commits as many items and new requests. "
        f"Two servers take turns for {rounds} rounds. Then a process crawls {pages:,} pages."
    )
    return Table(
        method, ["Queued", "Mean time", "CPU", "The server's part", "The process's peak"], rows
    )


class Redis:
    def __init__(self, url: str) -> None:
        import redis

        self.url = url
        self._client: Any = redis.Redis.from_url(url)

    @classmethod
    @contextlib.contextmanager
    def started(cls) -> Iterator["Redis"]:
        with servers.redis("--auto-aof-rewrite-percentage", "0") as url:
            yield cls(url)

    def settle(self) -> None:
        pass

    def cpu(self) -> float:
        info = self._client.info()
        return float(info["used_cpu_sys"] + info["used_cpu_user"])

    def log(self) -> int:
        return int(self._client.info()["aof_current_size"])

    def memory(self) -> int:
        return int(self._client.info()["used_memory"])

    room = memory

    def disk(self) -> int:
        self._client.save()
        return (Path(self._client.config_get("dir")["dir"]) / "dump.rdb").stat().st_size


class Postgres:
    def __init__(self, url: str, process: Process) -> None:
        self.url, self._process = url, process

    @classmethod
    @contextlib.contextmanager
    def started(cls) -> Iterator["Postgres"]:
        with servers.postgres() as (url, process):
            yield cls(url, process)

    def settle(self) -> None:
        """Have it do now what it would do later for these pages."""
        for schema in self._schemas():
            self._ask(f"VACUUM {schema}.queue, {schema}.seen, {schema}.items, {schema}.domains")
        self._ask("CHECKPOINT")

    def cpu(self) -> float:
        import psutil

        time.sleep(0.5)  # until the server has reaped the processes of closed connections
        main = psutil.Process(self._process.pid)
        return sum(sum(one.cpu_times()[:4]) for one in (main, *main.children()))

    def log(self) -> int:
        return int(self._ask("SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0])

    def memory(self) -> int:
        return 0

    def room(self) -> int:
        return int(self._ask("SELECT pg_database_size(current_database())")[0][0])

    def disk(self) -> int:
        """Without the queue, which is empty by then, and whose room a longer job uses again."""
        size = "SELECT pg_total_relation_size('{}.queue')"
        return self.room() - sum(self._ask(size.format(one))[0][0] for one in self._schemas())

    def fill(self, length: int, port: int) -> None:
        """Make a job, and add requests and keys to it in bulk."""
        cost(jobs.command({"store": self.url}, **_without_links(port)))
        (schema,) = self._schemas()
        host = f"'site' || n % {_HOSTS} || '.test'"
        self._ask(
            f"""SET search_path = {schema}; SET work_mem = '1GB';
            INSERT INTO queue (domain, priority, due, data)
                SELECT {host}, 0, 0, format('{_request("%s", port, "%s")}', {host}, n)
                FROM generate_series(1, {length}) AS n;
            INSERT INTO seen SELECT left(encode(sha256(int8send(n)), 'base64'), 22) COLLATE "C"
                FROM generate_series(1, {length}) AS n ORDER BY 1;
            UPDATE domains SET queued = queued + {length // _HOSTS}, wake = 0;
            INSERT INTO counts VALUES ('total', 'queued', {length})
                ON CONFLICT (kind, name) DO UPDATE SET n = excluded.n"""
        )
        self._ask("VACUUM ANALYZE")
        self._ask("CHECKPOINT")

    def _schemas(self) -> list[str]:
        names = self._ask("SELECT nspname FROM pg_namespace WHERE nspname ~ '^crawler_job_'")
        return [name for (name,) in names]

    def _ask(self, statement: str) -> list[Any]:
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []


def _without_links(port: int) -> dict[str, Any]:
    return {"port": port, "hosts": _HOSTS, "pages": 0}


def _request(host: str, port: int, number: object) -> str:
    return f'{{"spec":{{"url":"http://{host}:{port}/0/{number}"}},"start":true,"trusted":true}}'


def _load(kind: type[Redis | Postgres], pages: int, port: int) -> Load:
    with kind.started() as server, _Relay(server.url) as relay:
        server.settle()
        disk, log, memory, cpu = server.disk(), server.log(), server.memory(), server.cpu()
        seconds = jobs.crawl(_HOSTS, pages // _HOSTS, port, {"store": relay.url}).seconds
        server.settle()
        cpu, log, memory = server.cpu() - cpu, server.log() - log, server.memory() - memory
        totals = cpu, relay.trips, relay.traffic, server.disk() - disk, log, memory
    return Load(pages / seconds, *(total / pages for total in totals))


def _room_in_queue(kind: type[Redis | Postgres], queued: int, port: int) -> float:
    with kind.started() as server:
        before, slow = server.room(), {"store": server.url, "defaults": {"rate": "1/h"}}
        with Process(jobs.command(slow, port=port, hosts=1, pages=0, listed=queued)) as run:
            run.wait_until(lambda: _has_queued(queued - 1), every=2)
            return (server.room() - before) / queued


def _has_queued(count: int) -> bool:
    try:
        return bool(jobs.status()["queued"] >= count)
    except Failed:  # there is no job yet
        return False


async def _time_rounds(
    urls: list[str], rounds: int, port: int
) -> tuple[list[list[float]], list[float]]:
    """For each job, the time of each round, and our own CPU for all of them."""
    from crawler.store.batch import Batch, Entry, Row
    from crawler.store.catalog import open_job

    hosts = [f"site{number}.test" for number in range(_HOSTS)]
    times: list[list[float]] = [[] for _ in urls]
    cpu = [0.0] * len(urls)
    async with contextlib.AsyncExitStack() as stack:
        opened = [await stack.enter_async_context(open_job(url, "bench")) for url in urls]
        for store in opened:
            await store.join("bench")
            stack.push_async_callback(store.leave)
        for turn in range(rounds):
            entries = []
            for number in range(10**9 + turn * _BATCH, 10**9 + (turn + 1) * _BATCH):
                host = hosts[number % _HOSTS]
                row = Row(host, 0, 0, _request(host, port, number))
                entries.append(Entry(rows=[((row.data,), row)], items=[row.data]))
            for place, store in enumerate(opened):
                began, cpu_before = time.perf_counter(), time.process_time()
                await store.lease(_HOSTS, [])
                claims = await store.claim(dict.fromkeys(hosts, _BATCH // _HOSTS))
                finished = [claim.id for found in claims.values() for claim in found]
                await store.commit(Batch(entries, finished))
                times[place].append(time.perf_counter() - began)
                cpu[place] += time.process_time() - cpu_before
                if len(finished) != _BATCH:
                    raise Failed(f"a round claimed {len(finished)} requests of {_BATCH}")
    return times, cpu


class _Relay:
    """Stands before a server, and counts bytes, and how often a client speaks after an answer."""

    def __init__(self, url: str) -> None:
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}")
        self.trips = self.traffic = 0

    def __enter__(self) -> "_Relay":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            last = server
            with contextlib.suppress(OSError):
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if not (data := source.recv(2**20)):
                        return
                    self.trips += source is client and last is server
                    self.traffic += len(data)
                    (server if source is client else client).sendall(data)
                    last = source

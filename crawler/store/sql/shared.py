"""A SQLite job as one of `--workers` sees it. The leases follow the rules of store.lua.

The supervisor holds the job's lock, and gives each worker a number. That number marks the worker's
domains and claims in the tables that a lone process uses, so all else fits in namespaces:

    processes   process -> its number and the end of its lease
    asked       domain -> the number of the worker that gets it next, and until when
    roles       duty -> process
    workers     how many there are, and the epoch of their clock
"""

from __future__ import annotations

import json
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from crawler.model.errors import CrawlError
from crawler.store.batch import NamespaceChanges
from crawler.store.heartbeat import SILENT_TOO_LONG, SURE_FOR, Heartbeat
from crawler.store.protocol import Lost, Work, domain_namespace
from crawler.store.sql.store import SqliteStore

LEASE = 10.0

_ASKED_FOR = 2.0
_MOST_COUNTED = 2048  # free domains for each worker; beyond that its share is no limit anyway
_CANDIDATES = 8
_RENEW = "UPDATE shelves SET value = ? WHERE shelf = 'processes' AND key = ?"


class Entry(NamedTuple):
    """A worker's place in the job, or in line for a domain."""

    worker: int
    deadline: float


class SharedSqliteStore(SqliteStore):
    shared = True

    def __init__(self, worker: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._worker, self._process = worker, ""
        self._sure_until = 0.0
        self._heartbeat: Heartbeat | None = None
        self._follow_supervisor()

    def may_send(self) -> bool:
        return time.monotonic() < self._sure_until

    async def join(self, process: str) -> None:
        with self.transaction():
            self._follow_supervisor()
            # A number is given out again only when its worker is dead, so its lease can end now.
            for other, entry in self._entries("processes").items():
                if entry.worker == self._worker:
                    self._dismiss(other, entry.worker, crashed=True)
            self._process = process
            self.save({"processes": {process: self._entry(LEASE)}})
        self._stop_heartbeat()
        self._heartbeat = Heartbeat(self._renew)

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        self._sure_until = 0.0
        self._stop_heartbeat()
        with self.transaction():
            if self._process in self._namespace("processes"):
                held = set(map(domain_namespace, self._held()))
                self.save({name: own for name, own in (namespaces or {}).items() if name in held})
                self._dismiss(self._process, self._worker, crashed=False)

    async def take_duty(self, duty: str) -> bool:
        with self._fenced_transaction():
            holder = self._namespace("roles").get(duty)
            if holder not in self._namespace("processes"):
                self.save({"roles": {duty: (holder := self._process)}})
        return holder == self._process

    async def lease(self, room: int, wanted: list[str]) -> Work:
        asked_at = time.monotonic()
        work = await super().lease(room, wanted)
        self._sure_until = asked_at + SURE_FOR
        if self._heartbeat:
            self._heartbeat.loop_is_alive()
        return work

    async def close(self) -> None:
        self._stop_heartbeat()
        await super().close()

    @contextmanager
    def _fenced_transaction(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        with self.transaction(durable) as db:
            if not db.execute(_RENEW, (self._entry(LEASE), self._process)).rowcount:
                self._sure_until = 0.0
                raise Lost(SILENT_TOO_LONG)
            yield db

    def _choose_domains(self, room: int, wanted: list[str], work: Work, now: float) -> list[str]:
        """Up to an even share of the domains that have work, and none that another is to get."""
        processes, asked = self._count_live_processes(now), self._asked(now)
        promised = {name for name, worker in asked.items() if worker != self._worker}
        held = self._held()
        ((active,),) = self._read(
            """SELECT (SELECT count(*) FROM domains WHERE held > 0) + count(*)
               FROM (SELECT 1 FROM domains WHERE held = 0 AND wake <= ? LIMIT ?)""",
            now,
            _MOST_COUNTED * processes,
        )
        share = max(1, math.ceil(active / processes))
        work.contested, work.surplus = promised & held, max(0, len(held) - share)
        work.processes, work.scarce = processes, active < processes and processes > 1
        queued = self._read("SELECT n FROM counts WHERE kind = 'total' AND name = 'queued'")
        work.fair_share = math.ceil(queued[0][0] / processes) if queued else 0

        taken = self._take_or_ask([name for name in wanted if name not in promised], work)
        if (room := min(room, share - len(held) - len(taken))) > 0:
            free = self._free_domains(room + len(promised) + len(taken), now)
            taken += [name for name in free if name not in promised and name not in taken][:room]
            if not (held or taken or wanted):
                # A worker with nothing to do lines up for a turn at a domain that has work.
                busy = self._read(
                    """SELECT name FROM domains WHERE held > 0 AND queued > 0
                       ORDER BY random() LIMIT ?""",
                    _CANDIDATES,
                )
                others = [name for (name,) in busy if name not in promised]
                again = [name for name in asked if name not in promised and self._holder(name)]
                self._take_or_ask((again or others)[:1], work)
        self.save({"asked": {name: None for name in taken if name in asked}})
        return taken

    def _take_or_ask(self, names: list[str], work: Work) -> list[str]:
        """Those of the domains that are free. We get in line for the others."""
        held = [name for name in names if self._holder(name)]
        self.save({"asked": dict.fromkeys(held, self._entry(_ASKED_FOR))})
        work.in_line |= bool(held)
        return [name for name in names if name not in held]

    def _count_live_processes(self, now: float) -> int:
        """Those whose lease has run out are dismissed."""
        entries = self._entries("processes")
        silent = [process for process, entry in entries.items() if entry.deadline < now]
        for process in silent:
            self._dismiss(process, entries[process].worker, crashed=True)
        return len(entries) - len(silent)

    def _asked(self, now: float) -> dict[str, int]:
        """The worker that each domain goes to next."""
        entries = self._entries("asked")
        self.save({"asked": {name: None for name, one in entries.items() if one.deadline < now}})
        return {name: one.worker for name, one in entries.items() if one.deadline >= now}

    def _held(self) -> set[str]:
        query = "SELECT name FROM domains WHERE held = ?"
        return {name for (name,) in self._read(query, self._worker)}

    def _holder(self, domain: str) -> int:
        found = self._read("SELECT held FROM domains WHERE name = ?", domain)
        return found[0][0] if found else 0

    def _dismiss(self, process: str, worker: int, crashed: bool) -> None:
        """From here on the process's commits are refused."""
        self._take_back(worker, worker, crashed)
        self.save({"processes": {process: None}})

    def _entries(self, namespace: str) -> dict[str, Entry]:
        return {key: Entry(*json.loads(text)) for key, text in self._namespace(namespace).items()}

    def _entry(self, seconds: float) -> str:
        return json.dumps(Entry(self._worker, self.now() + seconds))

    def _follow_supervisor(self) -> None:
        if not (workers := self._namespace("workers")):
            raise CrawlError(f'job "{self.name}" is not being run with --workers')
        self._workers, self._epoch = int(workers["count"]), float(workers["epoch"])

    def _renew(self) -> None:
        """Runs in the heartbeat's thread. It gives no leave to send: only `lease` does."""
        # The event loop meets the same fault at its next step, and reports it.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path)) as db, db:
            db.execute(_RENEW, (self._entry(LEASE), self._process))

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._heartbeat = None

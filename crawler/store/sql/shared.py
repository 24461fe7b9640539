"""A job in SQL tables that several processes run. The leases follow the rules of store.lua.

Each process has a number, which marks its domains and claims in the tables that a lone process
uses. All else fits in namespaces:

    processes   process -> its number and the end of its lease
    asked       domain -> the number of the worker that gets it next, and until when
    roles       duty -> process
"""

from __future__ import annotations

import json
import math
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import NamedTuple

from crawler.store.batch import Namespace, NamespaceChanges
from crawler.store.heartbeat import SURE_FOR, Heartbeat
from crawler.store.protocol import Work, domain_namespace
from crawler.store.sql.commit import save
from crawler.store.sql.store import SqlStore

LEASE = 10.0

_ASKED_FOR = 2.0
_MOST_COUNTED = 2048  # free domains for each worker; beyond that its share is no limit anyway
_RECOUNT_EVERY = 1.0  # once there are more than that in all
_CANDIDATES = 8


class Entry(NamedTuple):
    """A worker's place in the job, or in line for a domain."""

    worker: int
    deadline: float


def entries(namespace: Namespace) -> dict[str, Entry]:
    return {key: Entry(*json.loads(text)) for key, text in namespace.items()}


class Survey(NamedTuple):
    """The job as it was read without its lock. Others may have changed it since."""

    processes: dict[str, Entry]
    asked: dict[str, Entry]
    held: set[str]
    queued: int
    has_free: bool


class SharedStore(SqlStore, ABC):
    shared = True

    _process = ""
    _sure_until = 0.0
    _heartbeat: Heartbeat | None = None
    _processes = 1  # at the last count
    _active, _counted_at = 0, 0.0  # domains that are held or have work

    def may_send(self) -> bool:
        return time.monotonic() < self._sure_until

    async def join(self, process: str) -> None:
        def join() -> None:
            with self.locked():
                self._process, self._worker = process, self._take_number()
                save(self.db, {"processes": {process: self._entry(LEASE)}})

        await self.db.call(join)
        self._stop_heartbeat()
        self._heartbeat = Heartbeat(self._renew)

    async def leave(self, namespaces: NamespaceChanges | None = None) -> None:
        def leave() -> None:
            with self.locked():
                if self._process in self._entries("processes"):
                    query = "SELECT name FROM domains WHERE held = ?"
                    held = {domain_namespace(n) for (n,) in self.db.execute(query, self._worker)}
                    save(self.db, {n: own for n, own in (namespaces or {}).items() if n in held})
                    self._dismiss(self._process, self._worker, crashed=False)

        self._sure_until = 0.0
        self._stop_heartbeat()
        await self.db.call(leave)

    async def take_duty(self, duty: str) -> bool:
        def is_free() -> bool:
            roles, processes = self.read_namespaces("roles", "processes")
            return roles.get(duty) == self._process or roles.get(duty) not in processes

        def take() -> bool:
            with self.db.transaction():
                self._fence()
                if is_ours := is_free():
                    save(self.db, {"roles": {duty: self._process}})
            return is_ours

        return await self.db.call(lambda: is_free() and take())

    async def lease(self, room: int, wanted: list[str]) -> Work:
        work = await super().lease(room, wanted)
        if self._heartbeat:
            self._heartbeat.loop_is_alive()
        return work

    @abstractmethod
    def _take_number(self) -> int:
        """Our number as a worker, which no other process has."""

    @abstractmethod
    def _fence(self) -> None:
        """Take the job's lock and renew our lease. If it has ended, the transaction is `Lost`."""

    @abstractmethod
    def _renew(self) -> None:
        """Runs in the heartbeat's thread. It gives no leave to send: only `lease` does."""

    @abstractmethod
    def _leasing(self, sure_until: float, takes_domains: bool) -> AbstractContextManager[None]:
        """The transaction of a lease. Once that counts, we may send until the given time."""

    def _lease(self, room: int, wanted: list[str]) -> Work:
        asked_at, work = time.monotonic(), Work()
        queue, survey = self._ask_of_queue(), self._survey()
        if self._read_queue(work, queue) | self._dismiss_the_silent(survey.processes):
            survey = self._survey()
        chosen, line = self._choose_domains(room, wanted, work, survey)
        with self._leasing(asked_at + SURE_FOR, bool(chosen)):
            self._fence()
            save(self.db, {"asked": line})
            news, taken = self._take(chosen)
        self._note_leases(work, news, taken)
        work.in_line |= len(work.leases) < len(chosen)  # another was quicker
        return work

    def _survey(self) -> Survey:
        db, now = self.db, self.now()
        held = db.execute("SELECT name FROM domains WHERE held = ?", self._worker)
        free = "SELECT 1 FROM domains WHERE held = 0 AND wake <= ? LIMIT ?"
        recounts = self._active <= _MOST_COUNTED or abs(now - self._counted_at) > _RECOUNT_EVERY
        counts = db.execute(
            f"""SELECT (SELECT n FROM counts WHERE kind = 'total' AND name = 'queued'),
                (SELECT count(*) FROM domains WHERE held > 0 AND ?), count(*)
                FROM ({free}) AS free""",
            recounts,
            now,
            _MOST_COUNTED * self._processes if recounts else 1,
        )
        processes, asked = map(entries, self.read_namespaces("processes", "asked"))
        ((queued, held_by_all, free_count),) = counts
        if recounts:
            self._active, self._counted_at = held_by_all + free_count, now
        self._processes = max(1, len(processes))
        return Survey(processes, asked, {name for (name,) in held}, queued or 0, free_count > 0)

    def _dismiss_the_silent(self, processes: dict[str, Entry]) -> bool:
        """Says whether any lease had run out."""
        if all(entry.deadline >= self.now() for entry in processes.values()):
            return False
        with self.db.transaction():
            self._fence()
            for process, entry in self._entries("processes").items():
                if entry.deadline < self.now():
                    self._dismiss(process, entry.worker, crashed=True)
        return True

    def _choose_domains(
        self, room: int, wanted: list[str], work: Work, survey: Survey
    ) -> tuple[list[str], dict[str, str | None]]:
        """Up to an even share of the domains that have work, and none that another is to get.

        Gives those, and the changes to the line.
        """
        now, processes, held = self.now(), self._processes, survey.held
        asked = {name: one.worker for name, one in survey.asked.items() if one.deadline >= now}
        promised = {name for name, worker in asked.items() if worker != self._worker}
        share = max(1, math.ceil(self._active / processes))
        work.contested, work.surplus = promised & held, max(0, len(held) - share)
        work.processes, work.scarce = processes, self._active < processes and processes > 1
        work.fair_share = math.ceil(survey.queued / processes)

        awaited = self._held_by_any([name for name in wanted if name not in promised])
        chosen = [name for name in wanted if name not in promised and name not in awaited]
        if (room := min(room, share - len(held) - len(chosen))) > 0:
            free = self._free_domains(room + len(promised) + len(chosen)) if survey.has_free else []
            chosen += [name for name in free if name not in promised and name not in chosen][:room]
            if not (held or chosen or wanted):
                # A worker with nothing to do lines up for a turn at a domain that has work.
                busy = self.db.execute(
                    """SELECT name FROM domains WHERE held > 0 AND queued > 0
                       ORDER BY random() LIMIT ?""",
                    _CANDIDATES,
                )
                again = self._held_by_any([name for name in asked if name not in promised])
                awaited = [*again, *(name for (name,) in busy if name not in promised)][:1]
        work.in_line = bool(awaited)
        over = [name for name in survey.asked if name not in asked or name in chosen]
        return chosen, dict.fromkeys(over) | dict.fromkeys(awaited, self._entry(_ASKED_FOR))

    def _held_by_any(self, domains: list[str]) -> list[str]:
        query = "SELECT name, held FROM domains WHERE name IN ({})"
        return [name for name, held in self.db.for_rows(query, list(zip(domains))) if held]

    def _dismiss(self, process: str, worker: int, crashed: bool) -> None:
        """From here on the process's commits are refused."""
        self._take_back(worker, worker, crashed)
        save(self.db, {"processes": {process: None}})

    def _entries(self, namespace: str) -> dict[str, Entry]:
        return entries(self.read_namespaces(namespace)[0])

    def _entry(self, seconds: float) -> str:
        return json.dumps(Entry(self._worker, self.now() + seconds))

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._heartbeat = None

"""How a job stands, read from its store. Every view, summary and metric starts here."""

from __future__ import annotations

import json
from typing import Literal

from msgspec import Struct

from crawler.config.units import format_duration
from crawler.model.masking import mask_text, mask_value
from crawler.output.observe.cores import usable_cores
from crawler.scheduler.domain import DomainState, decode_origin, decode_state
from crawler.store.batch import OWN_COUNTER, Namespace
from crawler.store.facts import is_finished, read_facts, unfinished
from crawler.store.history import OUTCOMES, RunSummary, read_runs
from crawler.store.protocol import Store, domain_namespace

_WAITS = {
    "rate": "rate limit",
    "concurrency": "concurrency limit",
    "site": "other hosts of this site",
    "others": "other jobs on this host",
    "robots": "robots.txt",
    "contact": "first answer",
    "identities": "a usable identity",
}
_STALE = 3.0  # seconds without a request, after which a measured rate no longer holds


class DomainStatus(Struct):
    name: str
    queued: int
    sent: int
    retries: int
    refusals: int
    rate: float  # requests a second, lately
    limit: float | None  # the rate in force; None for unlimited
    configured: float | None
    sustained: float  # healthy answers a second, while it was up
    paced: int
    latency: float
    breaker: str
    identities: int
    resting: int
    waiting_for: str
    slowed: int
    crowded: int
    concurrency: int
    refused_for: (
        Literal["rate", "connections", "background"] | None
    )  # None until the crawl has found out
    background: float  # the share that is refused whatever the rate


class Rendering(Struct):
    pages: int
    open_pages: int  # now, over all processes
    seconds: float  # of all those pages together
    requests: int  # that they made


class Shells(Struct):
    """What the first HTML pages of runs without rendering were like."""

    checked: int
    found: int  # empty shells
    first: str | None  # the URL of one


class Status(Struct):
    job: str
    spider: str
    state: Literal["running", "finished", "stopped"]
    processes: list[str]
    pages: int
    items: int
    queued: int
    requests: dict[str, int]
    retries: dict[str, int]
    retry_after_waits: int
    skipped: dict[str, int]
    dead_letters: dict[str, int]
    dropped_items: int
    cache_hits: int
    cache_age: float  # the mean, in seconds
    cache_unchanged: int
    archived: int  # exchanges
    replayed: int  # answers
    domains: list[DomainStatus]
    command: str | None
    limited_by: dict[str, int]  # requests sent while `cpu` or the global `concurrency` ran short
    workers: int  # the processes of the latest run
    cores: int  # that it could use
    rendering: Rendering
    shells: Shells
    run: int | None  # the number of the present run, in a job that repeats
    runs: list[RunSummary]  # those that are over and kept
    stop_reason: str | None
    counters: dict[str, int]  # the spider's own
    arguments: dict[str, str]  # the spider's, with secrets masked

    @property
    def comparison(self) -> RunSummary | None:
        """The present run's, once it is over."""
        return self.runs[-1] if self.runs and self.runs[-1].run == self.run else None


async def read_status(store: Store, domains: int = 10) -> Status:
    is_done, facts = await is_finished(store), await read_facts(store)
    totals, processes = await store.counts(), await store.processes()
    queues = [(name, queued) for name, queued in await store.domains(domains) if name]
    open_pages, *namespaces = await store.namespaces(
        "browser", *(domain_namespace(name) for name, _ in queues)
    )
    sent, hits = _under("sent:", totals), totals.get("cache:hits", 0)
    return Status(
        job=store.name,
        spider=facts.spider,
        state="running" if processes else "finished" if is_done else "stopped",
        processes=processes,
        pages=totals.get("pages", 0),
        items=totals.get("items", 0),
        queued=unfinished(totals),
        requests={outcome: sent[outcome] for outcome in OUTCOMES if outcome in sent},
        retries=_under("retry:", totals),
        retry_after_waits=totals.get("retry_after", 0),
        skipped=_under("skip:", totals),
        dead_letters=_under("dead:", totals),
        dropped_items=totals.get("dropped", 0),
        cache_hits=hits,
        cache_age=totals.get("cache:age", 0) / (hits or 1),
        cache_unchanged=totals.get("cache:unchanged", 0),
        archived=totals.get("archive:written", 0),
        replayed=totals.get("archive:read", 0),
        domains=[
            _domain(name, queued, namespace, store.now(), bool(processes))
            for (name, queued), namespace in zip(queues, namespaces, strict=True)
        ],
        command=facts.command,
        run=facts.run,
        runs=await read_runs(store) if facts.run else [],
        stop_reason=facts.stopped or None,
        counters=dict(sorted(_under(OWN_COUNTER, totals).items())),
        arguments={
            name: mask_value(name, value)
            for name, value in json.loads(facts.arguments or "{}").items()
        },
        limited_by=_under("limit:", totals),
        workers=max(facts.workers or 1, len(processes)),
        cores=facts.cores or usable_cores(),
        rendering=Rendering(
            pages=totals.get("render:pages", 0),
            # A process that was killed has left its last figure behind.
            open_pages=sum(int(open_pages.get(process, 0)) for process in processes),
            seconds=totals.get("render:ms", 0) / 1000,
            requests=totals.get("render:requests", 0),
        ),
        shells=Shells(
            checked=totals.get("shells:checked", 0),
            found=totals.get("shells:found", 0),
            first=mask_text(facts.first_shell or "") or None,
        ),
    )


def _under(prefix: str, totals: dict[str, int]) -> dict[str, int]:
    counts = [(k.removeprefix(prefix), n) for k, n in totals.items() if k.startswith(prefix) and n]
    return dict(sorted(counts, key=lambda pair: -pair[1]))


def _domain(
    name: str, queued: int, namespace: Namespace, now: float, running: bool
) -> DomainStatus:
    state = decode_state(namespace.get("state", "{}"))
    figures = state.figures
    resting = sum(rest.until > now for rest in state.rests.values())
    is_lively = running and now - figures.last_sent < _STALE + 2 / (figures.measured or 1)
    waiting_for = _ruled_wait(state, namespace, now)
    is_lively = is_lively and not waiting_for
    if resting and not waiting_for:
        waiting_for = f"{resting} of {figures.identities} identities resting"
    elif running and queued and not waiting_for:
        waiting_for = _usual_wait(state, now)
    return DomainStatus(
        name=name,
        queued=queued,
        sent=figures.sent,
        retries=figures.retries,
        refusals=figures.refusals,
        rate=figures.measured if is_lively else 0.0,
        limit=figures.limit,
        configured=figures.configured,
        sustained=figures.clean_served / figures.clean_seconds if figures.clean_seconds else 0.0,
        paced=figures.paced,
        latency=figures.latency,
        breaker=state.breaker.state,
        identities=figures.identities,
        resting=resting,
        waiting_for=waiting_for,
        slowed=figures.slowed,
        crowded=figures.crowded,
        concurrency=figures.concurrency,
        refused_for=_refused_for(state),
        background=figures.background,
    )


def _refused_for(state: DomainState) -> Literal["rate", "connections", "background"] | None:
    figures = state.figures
    if state.pace.slots and state.pace.overloads and not state.pace.rate:
        return "connections"
    # Bad luck can look like an overload once, but it does not keep the rate down.
    is_confirmed = state.pace.overloads >= (2 if figures.background else 1)
    if is_confirmed and figures.slowed >= figures.sent / 3:
        return "rate"
    if figures.background:
        return "background"
    return "rate" if figures.refusals and state.paused_until else None


def _ruled_wait(state: DomainState, namespace: Namespace, now: float) -> str:
    """A wait that outlasts the run."""
    if state.down and state.down.until > now:
        return "given up"
    if state.paused_until > now:
        return f"Retry-After {format_duration(state.paused_until - now)}"
    if state.breaker.state == "open" and state.breaker.until > now:
        return f"breaker open, probe in {format_duration(state.breaker.until - now)}"
    if state.breaker.state != "closed":
        return "breaker probing"
    if not state.figures.served:
        for origin in (decode_origin(text) for key, text in namespace.items() if key != "state"):
            if origin.down and origin.down.until > now:
                return "given up"
            if origin.next_at > now:
                what = "robots.txt fails" if origin.answered else "no answer"
                return f"{what}, retry in {format_duration(origin.next_at - now)}"
    return ""


def _usual_wait(state: DomainState, now: float) -> str:
    figures = state.figures
    if figures.waiting == "rate" and figures.limit != figures.configured:
        return "cut rate" if state.pace.rate else "Crawl-delay" if state.crawl_delay else "ramp-up"
    if now - figures.last_sent > 1 + 2 / (figures.limit or 1000):  # longer than the rate explains
        if figures.retries:
            return "an answer or a retry"
        if figures.sent and figures.waiting in ("", "rate", "concurrency"):
            return "an answer or a callback"
    return _WAITS.get(figures.waiting, "")

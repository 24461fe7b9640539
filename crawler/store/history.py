"""What a job remembers of its own course: events, and counts of attempts. Part of the format."""

from __future__ import annotations

import math

import msgspec
from msgspec import Struct

from crawler.scheduler.outcomes import Kind, Outcome
from crawler.store.protocol import Store

OUTCOMES = ("ok", "redirect", "client_error", "blocked", "throttled", "server_error", "no_answer")
DROPPED_PATTERNS = "site:dropped"  # a namespace: the site spider's URL patterns, with an example


class Event(Struct, omit_defaults=True):
    """A change of state of a domain or a proxy."""

    at: float
    kind: str
    subject: str
    text: str
    until: float | None = None


class ProxyState(Struct, omit_defaults=True):
    dead_until: float = 0.0
    fault: str = ""


class RunSummary(Struct):
    """A run that is over, of a job that repeats."""

    run: int
    at: float
    log: str  # the names of its logs begin with this
    items: int
    baseline: int = 0  # items that it was compared with
    added: int = 0
    changed: int = 0
    removed: int = 0
    unconfirmed: int = 0
    keyless: int = 0  # items that lack a field of the key, and were not compared
    conflicts: int = 0  # keys that items with different content share
    keyless_examples: list[str] = []
    conflict_examples: list[str] = []
    rejected: str = ""  # why it wrote no changes, and did not become the baseline
    stand_ins: int = 0  # of the unconfirmed, those for which the run had what may be a notice

    @property
    def changes(self) -> dict[str, int]:
        return {
            name: getattr(self, name) for name in ("added", "changed", "removed", "unconfirmed")
        }


decode_run = msgspec.json.Decoder(RunSummary).decode
decode_event = msgspec.json.Decoder(Event).decode
decode_proxy = msgspec.json.Decoder(ProxyState).decode


async def read_runs(store: Store) -> list[RunSummary]:
    """The kept runs that are over, oldest first."""
    (runs,) = await store.namespaces("runs")
    return sorted(map(decode_run, runs.values()), key=lambda summary: summary.run)


def outcome_name(outcome: Outcome) -> str:
    status = outcome.status
    if outcome.kind is Kind.BLOCKED:
        return "blocked"
    if status is None:
        return "ok" if outcome.kind is Kind.TOO_LARGE else "no_answer"
    if status < 400:
        return "ok" if status < 300 else "redirect"
    if status == 429 or outcome.retry_after is not None:
        return "throttled"
    return "client_error" if status < 500 else "server_error"


def time_slot(now: float, created: float) -> str:
    """The start and width of a slot in the timeline. Slots widen, so a long job stays small."""
    width = 10 ** max(0, math.ceil(math.log10(max(now - created, 1) / 1000)))
    return f"{int(now // width * width)} {width}"


def latency_band(seconds: float) -> int:
    """Bands are a quarter of a doubling wide, from 1 ms up."""
    return math.ceil(4 * math.log2(seconds * 1000)) if seconds > 0.001 else 0


def band_limit(band: int) -> float:
    return float(2 ** (band / 4) / 1000)

"""A job's status as the terminal shows it. Every cell is `Text`, so nothing is read as markup."""

from __future__ import annotations

from collections import deque

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from crawler.config.units import format_rate
from crawler.model.masking import printable
from crawler.output.observe.status import DomainStatus, Status
from crawler.output.observe.summary import cpu_note, plural, rendering_figures

_ALARMING = ("given up", "breaker", "no answer", "robots.txt fails")
_NOTEWORTHY = ("Retry-After", "cut rate", "resting")


class Speed:
    """Pages and items a second, over the last few readings."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, Status]] = deque(maxlen=8)

    @property
    def first(self) -> Status:
        return self._readings[0][1]

    def update(self, status: Status, now: float) -> tuple[float, float]:
        self._readings.append((now, status))
        then, first = self._readings[0]
        span = now - then or 1
        return (status.pages - first.pages) / span, (status.items - first.items) / span


def live_view(
    status: Status, speed: tuple[float, float], before: Status | None = None
) -> RenderableType:
    """`before` is the status of a few seconds ago."""
    dead = sum(status.dead_letters.values())
    done = status.pages + dead
    progress = Table.grid(padding=(0, 1))
    progress.add_row(
        Text(printable(status.job), "bold", no_wrap=True),
        ProgressBar(max(done + status.queued, 1), done, width=20),
        Text(f"{done:,} of {done + status.queued:,} known", no_wrap=True),
    )
    totals = Text(
        f"{plural(status.pages, 'page')} ({speed[0]:,.1f}/s)   "
        f"{plural(status.items, 'item')} ({speed[1]:,.1f}/s)   "
    )
    totals.append(plural(dead, "dead letter"), "red" if dead else "")
    if len(status.processes) > 1:
        totals.append(f"   {len(status.processes)} processes")
    rendered = rendering_figures(status.rendering)
    notes = [Text(f"rendered {rendered}")] if rendered else []
    if note := cpu_note(status, before):
        notes.append(Text(note, "yellow"))
    return Group(Text(), progress, totals, *notes, domain_table(status.domains))


def domain_table(domains: list[DomainStatus]) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
    table.add_column("domain", no_wrap=True, max_width=18)
    for name in "queue", "rate/limit", "latency", "retries":
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column(" waiting for")
    for domain in domains:
        wait = domain.waiting_for
        style = "red" if wait.startswith(_ALARMING) else ""
        style = style or ("yellow" if any(word in wait for word in _NOTEWORTHY) else "")
        table.add_row(
            Text(printable(domain.name)),
            Text(f"{domain.queued:,}"),
            Text(f" {domain.rate:.{domain.rate < 100:d}f} of {_limit(domain)}"),
            Text(f"{domain.latency * 1000:,.0f} ms"),
            Text(f"{domain.retries:,}"),
            Text(f" {wait}", style),
        )
    return table


def _limit(domain: DomainStatus) -> str:
    return "any" if domain.limit is None else format_rate(domain.limit)

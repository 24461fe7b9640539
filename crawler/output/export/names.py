"""The placeholders in an output's name: `{job}`, `{spider}` and `{date}`."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from crawler.store.facts import Facts, note_facts
from crawler.store.protocol import Store

_PLACEHOLDER = re.compile(r"\{(job|spider|date)\}")


@dataclass(frozen=True, slots=True)
class Placeholders:
    job: str
    spider: str
    date: str
    of_that_day: int = 1  # which of the day's runs it is

    @classmethod
    def of(cls, job: str, facts: Facts, run: int | None = None) -> Placeholders:
        """The date is the day on which the run began, so that a resume writes the same file."""
        date, _, number = _run_dates(facts).get(str(run or facts.run), "").partition("_")
        # Any text can name a spider, also `../x`.
        spider = re.sub(r"[^\w.-]+", "-", facts.spider).strip(".-") or "spider"
        return cls(job, spider, date or _date(facts.created), int(number or 1))

    def for_changes(self) -> Placeholders:
        """A day's later runs have other changes than its first, so they get files of their own."""
        suffix = f"_{self.of_that_day:02}" if self.of_that_day > 1 else ""
        return Placeholders(self.job, self.spider, self.date + suffix)

    def fill(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: getattr(self, found[1]), template)


class Named(Protocol):
    name: str

    def fill_name(self, values: Placeholders) -> None: ...


async def note_run_date(
    store: Store, facts: Facts, kept_runs: int, changes: Sequence[Named]
) -> None:
    """Each run of a job that repeats gets its date once. The first has the date of the job."""
    dates = _run_dates(facts)
    if not facts.run or str(facts.run) in dates:
        return
    today = _date(time.time() if facts.run > 1 else facts.created)
    earlier = (Placeholders.of(store.name, facts, int(run)) for run in dates)
    number = max((one.of_that_day for one in earlier if one.date == today), default=0) + 1
    values = replace(Placeholders.of(store.name, facts), date=today, of_that_day=number)
    while any(_is_taken(output, values) for output in changes):  # as after --fresh
        values = replace(values, of_that_day=values.of_that_day + 1)
    dates = dict(list(dates.items())[-kept_runs:]) | {str(facts.run): values.for_changes().date}
    facts.run_dates = json.dumps(dates)
    await note_facts(store, Facts(run_dates=facts.run_dates))


def _is_taken(output: Named, values: Placeholders) -> bool:
    output.fill_name(replace(values, date="0"))
    undated = output.name
    output.fill_name(values.for_changes())
    return output.name != undated and Path(output.name).expanduser().exists()


def _run_dates(facts: Facts) -> dict[str, str]:
    return dict(json.loads(facts.run_dates))


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))

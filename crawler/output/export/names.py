"""The placeholders in an output's name: `{job}`, `{spider}` and `{date}`."""

from __future__ import annotations

import json
import re
import time
from dataclasses import dataclass

from crawler.store.facts import Facts, note_facts
from crawler.store.protocol import Store

_PLACEHOLDER = re.compile(r"\{(job|spider|date)\}")


@dataclass(frozen=True, slots=True)
class Placeholders:
    job: str
    spider: str
    date: str

    @classmethod
    def of(cls, job: str, facts: Facts, run: int | None = None) -> Placeholders:
        """The date is the day on which the run began, so that a resume writes the same file."""
        date = _run_dates(facts).get(str(run or facts.run))
        # Any text can name a spider, also `../x`.
        spider = re.sub(r"[^\w.-]+", "-", facts.spider).strip(".-") or "spider"
        return cls(job, spider, date or _date(facts.created))

    def fill(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: getattr(self, found[1]), template)


async def note_run_date(store: Store, facts: Facts, kept_runs: int) -> None:
    """A job's first run has the date of the job. Each later one gets its own, once."""
    run, dates = str(facts.run or 1), _run_dates(facts)
    if run != "1" and run not in dates:
        dates = dict(list(dates.items())[-kept_runs:]) | {run: _date(time.time())}
        facts.run_dates = json.dumps(dates)
        await note_facts(store, Facts(run_dates=facts.run_dates))


def _run_dates(facts: Facts) -> dict[str, str]:
    return dict(json.loads(facts.run_dates))


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))

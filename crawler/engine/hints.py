"""Watches a crawl's pages for what its user should be told: empty shells."""

from __future__ import annotations

from crawler.engine.calls.guard import Call, Guard
from crawler.engine.journal.journal import Journal
from crawler.model.task import Task
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.empty_shell import can_be_rendered, is_empty_shell
from crawler.spider.response import Response
from crawler.store.facts import Facts

_PAGES_CHECKED = 20  # for being empty shells


class Hints:
    def __init__(self, scheduler: Scheduler, journal: Journal, guard: Guard) -> None:
        self.pages_to_check = _PAGES_CHECKED
        self._scheduler, self._journal, self._guard = scheduler, journal, guard

    async def look_for_shell(self, task: Task, response: Response) -> None:
        """Among the pages for which nobody has said whether they need a browser."""
        limits = self._scheduler.settings.limits(self._scheduler.domain_name(task))
        if task.spec.render is not None or limits.render or not can_be_rendered(task, response):
            return

        async def parse() -> bool:
            return is_empty_shell(response)

        self.pages_to_check -= 1
        self._journal.count("shells:checked")
        if await self._guard.run(Call("parse_html", response.url), parse()):
            self._journal.count("shells:found")
            self._journal.note(Facts(first_shell=response.url))

"""Watches a crawl's pages for what its user should be told: empty shells, and likely traps."""

from __future__ import annotations

from collections.abc import Collection

from crawler.engine.calls.guard import Call, Guard
from crawler.engine.journal.journal import Journal
from crawler.model.encoding import encode
from crawler.model.task import Task
from crawler.output.observe.trap_finder import Traps
from crawler.output.observe.traps import name_trap
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.spider.empty_shell import can_be_rendered, is_empty_shell
from crawler.spider.response import Response
from crawler.store.facts import Facts

_PAGES_CHECKED = 20  # for being empty shells


class Hints:
    def __init__(self, scope: Scope, scheduler: Scheduler, journal: Journal, guard: Guard) -> None:
        self.pages_to_check = _PAGES_CHECKED
        self._scope, self._scheduler, self._journal, self._guard = scope, scheduler, journal, guard
        self._traps = Traps()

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

    def look_for_trap(self, task: Task, new_links: Collection[str]) -> None:
        for trap in self._traps.observe(task.spec.url, new_links):
            named = name_trap(trap, self._scope.can_deny)
            self._journal.save("traps", trap.pattern, encode(named))
            self._journal.announce("trap", self._scheduler.domain_name(task), named.sentence)

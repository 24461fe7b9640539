"""Looks for walls in answers. It parses under the guard, so a failure costs only its page."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from crawler.engine.attempt import Attempt
from crawler.engine.calls.guard import Call, Guard
from crawler.engine.walls.challenges import challenge_in
from crawler.engine.walls.logins import LoginWall, login_wall, may_be_login
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.task import Task
from crawler.scheduler.outcomes import Kind, Outcome
from crawler.spider.large_pages import is_large_page
from crawler.spider.response import Response

Result = TypeVar("Result")


class Walls:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def look_for_challenge(self, task: Task, raw: RawResponse, outcome: Outcome) -> bool:
        """If there is one, the outcome becomes a block."""
        if maker := await self._parse(task, lambda: challenge_in(raw)):
            outcome.kind, outcome.wanted = Kind.BLOCKED, False
            outcome.error = f"challenge: HTTP {raw.status} with a bot challenge by {maker}"
        return bool(maker)

    async def login(self, attempt: Attempt) -> LoginWall | None:
        task, raw, page = attempt.task, attempt.raw, attempt.response
        assert raw and page
        if raw.path:
            page = Response(task.url, headers=raw.headers, body=raw.head)
        if not may_be_login(task, page) or is_large_page(page.body, page.headers):
            return None
        return await self._parse(task, lambda: login_wall(task, page))

    async def _parse(self, task: Task, read: Callable[[], Result]) -> Result:
        async def work() -> Result:
            return read()

        return await self._guard.run(Call("parse_html", task.url), work())

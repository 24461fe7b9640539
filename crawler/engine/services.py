"""What the engine does for an extension."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from multidict import CIMultiDict

from crawler.engine.calls.guard import CALL
from crawler.engine.letters import Letters
from crawler.engine.walls.challenges import challenge_in
from crawler.engine.walls.logins import login_wall, may_be_login
from crawler.fetch.cookies.jar import Jar
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.errors import Failure
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.spider.large_pages import is_large_page
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.store.batch import Entry
from crawler.store.protocol import Store

if TYPE_CHECKING:
    from crawler.engine.calls.callbacks import Callbacks
    from crawler.engine.dispatcher import Dispatcher
    from crawler.engine.journal.journal import Journal

Result = TypeVar("Result")


class Services:
    def __init__(
        self,
        process: str,
        store: Store,
        scope: Scope,
        scheduler: Scheduler,
        jar: Jar,
        fetcher: Fetcher,
        journal: Journal,
        callbacks: Callbacks,
        dispatcher: Dispatcher,
    ) -> None:
        self.process, self.scope, self.scheduler, self.jar = process, scope, scheduler, jar
        self.store, self.now = store, store.now  # to read; changes go into the next commit
        self._fetcher, self._journal = fetcher, journal
        self._callbacks, self._dispatcher = callbacks, dispatcher
        self._letters = Letters(scheduler, store.now)

    # The next commit.

    def add(self, entry: Entry) -> None:
        self._journal.add(entry)

    def letter(self, task: Task, dead: Dead) -> tuple[str, str]:
        """For an entry's `letters`, about a request that was never in the queue."""
        return self._letters.make(task, dead)

    def count(self, name: str, amount: int = 1) -> None:
        self._journal.count(name, amount)

    def skip(self, reason: str, url: str, why: str) -> None:
        """Count and list a URL that was never in the queue."""
        self._journal.count_skip(reason, url, None, why)

    def save(self, namespace: str, key: str, value: str | None) -> None:
        self._journal.save(namespace, key, value)

    def enqueue(self, request: Request) -> None:
        """Queue a request that comes from no callback."""
        self._callbacks.enqueue(request)

    def stop(self, reason: str) -> None:
        self._journal.stop(reason)

    def wake(self) -> None:
        """An extension is no longer behind."""
        self._dispatcher.dispatch()

    async def committed(self) -> None:
        await self._journal.committed()

    async def record_acted(self, page: Task) -> None:
        """Commit the page's `acted_in`, so that no crash can have it run again."""
        self._journal.mark_maybe_sent(page)
        await self._journal.committed(durable=True)

    # Duplicate keys.

    def is_recent(self, key: str) -> bool:
        """A quick `has_seen`, which knows only the latest keys."""
        return key in self._journal.seen

    async def has_seen(self, key: str) -> bool:
        return await self._journal.has_seen(key)

    # Requests.

    async def fetch(self, task: Task) -> Response:
        """Send a transient request under all the limits. Raises `Failure`."""
        return await self._dispatcher.fetch_task(task)

    def is_login_wall(self, page: Response) -> bool:
        """For the answer to an inline fetch, which the engine leaves to whoever awaits it."""
        task = self.task_of(page)
        if not may_be_login(task, page) or is_large_page(page.body, page.headers):
            return False
        return login_wall(task, page) is not None

    @staticmethod
    def is_challenge(answer: RawResponse) -> bool:
        return challenge_in(answer) is not None

    def outgoing(self, task: Task) -> Outgoing:
        """What would be sent for a request, `on_request` aside."""
        return self._fetcher.outgoing(task, None)

    async def after_on_request(self, task: Task) -> Outgoing | None:
        """Run the hook, and say what would then be sent. None if the hook itself answers."""
        if not (self._callbacks.has_on_request and task.role.runs_on_request):
            return self.outgoing(task)
        changed = await self._callbacks.on_request(task)
        return None if isinstance(changed, Response) else self._fetcher.outgoing(task, changed)

    async def headers(self, task: Task, outgoing: Outgoing) -> dict[str, CIMultiDict[str]]:
        """The headers that it would have, by the name of each identity that may send it."""
        return await self._fetcher.likely_headers(task, self.scheduler.settings, outgoing)

    # Users' code, which runs only under the guard.

    async def call(self, name: str, function: Callable[[], Awaitable[Result]]) -> Result | None:
        """An error ends the run, and `Stop` stops it."""
        return await self._callbacks.lifecycle(name, function)

    async def call_for(
        self, task: Task, name: str, private: bool, function: Callable[[], Awaitable[Result]]
    ) -> Result:
        """An error costs only the request, if it passes through `transform`."""
        return await self._callbacks.for_task(task, name, private, function)

    @staticmethod
    def task_of(source: Response | Failure | None = None) -> Task:
        """The request behind an answer or a failure, or else the one of the running hook."""
        task = source._task if source else CALL.get().task
        assert isinstance(task, Task)
        return task

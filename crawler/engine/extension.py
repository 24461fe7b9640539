"""The one way into the engine for a feature. docs/architecture.md has an example."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec.structs import replace

from crawler.config.settings import Settings
from crawler.engine.attempt import Attempt
from crawler.engine.calls.output import Output
from crawler.engine.gate import StandIn
from crawler.engine.options import RunOptions
from crawler.engine.services import Services
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError, Failure
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, Dead, Decision, Deliver, Outcome, Skip
from crawler.scheduler.scope import Scope
from crawler.store.facts import Facts
from crawler.store.protocol import Store

__all__ = ["Attempt", "Ending", "Extension", "Output", "RunOptions", "Services"]

Ending = Literal["finished", "max_pages", "stopped", "interrupted"]


class Extension:
    """A subclass overrides the points that it needs. Each group is in the order of its calls."""

    scope: Scope | None = None  # in place of the spider's `allowed_domains`
    sees_links = False  # `Output.links` is filled, so even known links cost some time
    identity = ""  # what a failed attempt names, if the extension has answered it
    stand_in: StandIn | None = None  # see `has_answer`
    services: Services

    def __init__(self, options: RunOptions) -> None:
        """It may refuse the run with a `UsageError`."""
        self.options = options

    # A run.

    async def open(self, store: Store) -> None:
        """The job is open, and no process of this run has joined it."""

    def start(self, services: Services) -> None:
        """This process joins the job. After it has lost its store, it closes and starts again."""
        self.services = services

    def is_behind(self) -> bool:
        """While it is, no further page is fetched."""
        return False

    async def on_idle(self) -> bool:
        """The queue is empty. True if there is more to come, and then later ones are not asked."""
        return False

    def before_commit(self) -> None:
        """All that has happened so far is about to be committed, unless this raises."""

    async def finish(self, ending: Ending) -> None:
        """No page is at work any more, and one more commit follows. A run that fails skips this."""

    async def close(self) -> None:
        """This process has left the job, for whatever cause."""

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        """The outputs are written. It is told what was wrong with the run, and says what is now."""
        return error

    # A request.

    def has_answer(self, task: Task) -> bool:
        """If so, the request needs no permit of the scheduler's, and `answer` is asked.

        With a `stand_in` it takes the usual steps instead, through that gate. `send` must then
        give it a connection of its own, through `RawRequest.via`.
        """
        return False

    async def answer(self, task: Task) -> RawResponse | None:
        """After a None the request is queued again, and `has_answer` must then be False."""
        return None

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        """Change what is sent, after `on_request`. It is also asked what would be sent."""

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        """Wrap the exchange, under its permit. `send` takes the token, and uses the network."""
        return await send(request)

    def on_exchange(self, attempt: Attempt, outcome: Outcome) -> None:
        """A site has answered, and the answer is classified."""

    async def review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        """An attempt has failed or was redirected. A skip ends the request, through its errback."""
        return None

    def on_rejected(self, task: Task) -> None:
        """The spider has not taken the request's last answer as it came."""

    async def transform(self, attempt: Attempt) -> Decision | None:
        """Replace the attempt's answer before it is delivered. A stop cancels a slow one.

        Any other decision ends the attempt. None means that the scheduler has kept the request.
        """
        return DELIVER

    def after_errback(self, task: Task, failure: Dead | Skip) -> Deliver | Dead | Skip:
        """What becomes of the request. `DELIVER` means that the errback has handled its page."""
        return failure

    def on_fetch(self, task: Task, caller: Task | None, failure: Failure | None) -> None:
        """A `self.fetch` has ended. `caller` is the request whose callback or hook made it."""

    def on_output(self, output: Output) -> None:
        """A call of the spider has ended. Changes to `output.entry` are committed with it."""

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        """A page leaves the queue. What is given to the services now is committed with that."""


# Which extensions a run needs, for its options, its job and perhaps a request that asks for one.
Needed = Callable[[RunOptions, Facts, Spec | None], Iterable[type[Extension]]]


class Extensions(list[Extension]):
    """Those that a run has needed so far. One that a request or a reload brings is not opened."""

    def __init__(self, options: RunOptions, needed: Needed) -> None:
        self._options, self._needed = options, needed
        self._facts = Facts()
        self._services: Services | None = None
        self.load()

    @property
    def scope(self) -> Scope:
        own = next((one.scope for one in self if one.scope), None)
        return own or Scope(self._options.spider.allowed_domains)

    def source_of(self, task: Task) -> Extension | None:
        """The one that has the request's answer."""
        for extension in self:
            if extension.has_answer(task):
                return extension
        return None

    def reject(self, task: Task) -> None:
        for extension in self:
            extension.on_rejected(task)
            if task.hops:  # nor the redirect that led to it
                extension.on_rejected(replace(task, hops=()))

    def load(self, spec: Spec | None = None, settings: Settings | None = None) -> None:
        options = replace(self._options, settings=settings) if settings else self._options
        kinds = list(self._needed(options, self._facts, spec))
        for number, kind in enumerate(kinds):
            if kind not in map(type, self):
                later = (place for place, one in enumerate(self) if type(one) in kinds[number:])
                self.insert(next(later, len(self)), extension := kind(self._options))
                if self._services:
                    extension.start(self._services)

    async def open(self, store: Store, facts: Facts) -> None:
        self._facts = facts
        self.load()
        for extension in self:
            await extension.open(store)

    def start(self, services: Services) -> None:
        self._services = services
        for extension in self:
            extension.start(services)

"""`--cache` answers from what is stored, and `--revalidate` asks whether that still holds."""

from __future__ import annotations

from pathlib import Path

from crawler.engine.extension import Attempt, Extension, Services
from crawler.extensions.cache.answers import Answers, Stored
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.task import Task
from crawler.scheduler.outcomes import Outcome
from crawler.store.catalog import is_redis
from crawler.store.protocol import Store


class Cache(Extension):
    async def open(self, store: Store) -> None:
        self._open_answers().close()  # workers that all created the file would find it locked

    def start(self, services: Services) -> None:
        super().start(services)
        self._answers = self._open_answers()

    async def close(self) -> None:
        self._answers.close()

    def has_answer(self, task: Task) -> bool:
        replays = self.options.cache == "replay" and not task.skips_cache
        return replays and self._answers.has(task, self.options.settings)

    async def answer(self, task: Task) -> RawResponse | None:
        services, settings = self.services, self.options.settings
        if not (stored := self._answers.get(task, settings)):
            return None  # another job has just dropped it
        suits = (
            any(map(stored.suits, await services.headers(task)))
            if stored.variant
            else stored.suits({})
        )
        if self._misses_body(stored, task) or not suits:
            self._answers.pass_over(task, settings)
            return None
        services.count("cache:hits")
        services.count("cache:age", int(services.now() - stored.at))
        stored.answer.private = stored.private
        return stored.answer

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        if not (stored := self._to_revalidate(attempt)):
            return await send(request)
        request.headers.update(stored.conditions(request.headers))
        raw = await send(request)
        if isinstance(raw, RawResponse) and (unchanged := stored.refreshed(raw, request.headers)):
            self.services.count("cache:unchanged")
            return unchanged
        return raw

    def on_exchange(self, attempt: Attempt, outcome: Outcome) -> None:
        assert attempt.raw
        self._answers.put(attempt.task, attempt.settings, attempt.raw, outcome, self.services.now())

    def on_rejected(self, task: Task) -> None:
        self._answers.forget(task, self.options.settings)

    def _open_answers(self) -> Answers:
        location = self.options.settings.config.store
        folder = Path(".crawl" if is_redis(location) else location).expanduser()
        return Answers(folder, lambda task: self.services.outgoing(task).login)

    def _to_revalidate(self, attempt: Attempt) -> Stored | None:
        # On other methods a condition means "act only if", and the answer is a 412.
        if self.options.cache != "revalidate" or attempt.task.method not in ("GET", "HEAD"):
            return None
        stored = self._answers.get(attempt.task, attempt.settings)
        return None if stored and self._misses_body(stored, attempt.task) else stored

    def _misses_body(self, stored: Stored, task: Task) -> bool:
        """Whether this spider would read a body that is not stored."""
        if not stored.lacks_body:
            return False
        wants = self.services.outgoing(task).wants_body
        return wants is None or wants(stored.answer.headers)

"""`--archive`: an exchange is in the file before anything that came of it is committed."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from pathlib import Path

from crawler.engine.extension import (
    Attempt,
    Ending,
    Extension,
    RunOptions,
    Services,
)
from crawler.extensions.archive import dropped, matching
from crawler.extensions.archive.batches import Batches, Records
from crawler.extensions.archive.exchange import Exchange
from crawler.extensions.archive.passwords import PasswordFields, Passwords
from crawler.extensions.archive.routes import Routes
from crawler.extensions.archive.writing import ArchiveFile, owner_of, taken
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError, UsageError
from crawler.model.task import Task
from crawler.output.export.names import Placeholders, note_run_date
from crawler.scheduler.outcomes import DELIVER, Decision, Outcome
from crawler.spider.base import spider_name
from crawler.store.facts import Facts, is_finished, note_facts, read_facts
from crawler.store.history import DROPPED_PATTERNS
from crawler.store.protocol import Store

_ENDS = "archive:ends"  # a namespace: where an exchange near the end of each file begins

log = logging.getLogger("crawler")


class Recording(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._path: Path | None = None
        self._routes = Routes()
        self._failure: CrawlError | None = None  # where it could not be raised
        if not (name := options.archive):
            return
        if options.replay:
            raise UsageError("--archive and --replay exclude each other: a replay sends nothing")
        if not name.endswith(".warc.gz"):
            raise UsageError(f"--archive {name}: the name of an archive ends in .warc.gz")
        self._refuse_cache()
        # Before --fresh removes the job, or a new one is made in vain.
        if options.fresh and options.job:
            spider = options.spider.name or spider_name(type(options.spider))
            new = Facts(spider=spider, created=time.time())
            name = Placeholders.of(options.job, new).fill(name)
        if (owner := owner_of(Path(name))) and (options.fresh or owner[0] != options.job):
            raise taken(Path(name))

    async def open(self, store: Store) -> None:
        """A resume goes on with the job's archive, whether or not it names that again."""
        options, facts = self.options, await read_facts(store)
        if options.archive:
            await note_run_date(store, facts, options.settings.config.changes.keep, options.changes)
            name = Placeholders.of(store.name, facts).for_changes().fill(options.archive)
        elif facts.archive and (Path(facts.archive).exists() or not await is_finished(store)):
            name = facts.archive
        else:
            return
        self._refuse_cache()
        (ends,) = await store.namespaces(_ENDS)
        self._path, self._job, self._known = Path(name), (store.name, facts.id), ends.get(name, "0")
        is_new = name != facts.archive or owner_of(self._path) is None
        await self._open_file().close()
        if is_new and (pages := (await store.counts()).get("pages")):
            log.warning("%s lacks the pages that the job has so far (%d)", name, pages)
        await note_facts(store, Facts(archive=name))

    def start(self, services: Services) -> None:
        super().start(services)
        self._passwords = PasswordFields(services)
        self._file = self._open_file() if self._path else None
        if self._file:
            self._batches, self._added = Batches(self._file, services.store.shared), 0

    async def close(self) -> None:
        if self._file:
            await self._file.close()
            self._known = str(self._file.last_began or self._known)

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if self._path:
            (patterns,) = await store.namespaces(DROPPED_PATTERNS)
            # Opening it mends it, and the last worker to write may have been killed.
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback((file := self._open_file()).close)
                if patterns:
                    await file.add([dropped.record_of(patterns)])
        return error

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        if not (file := self._file):
            return await send(request)
        task = attempt.task
        passwords = await self._passwords.of(task, request)
        exchange = Exchange(file.path, request)
        try:
            result = await send(request)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and exchange.sent and task.role.is_raw:
                # Its page has ended without it.
                records = self._records(task, request, exchange, passwords, None)
                self._add_at_once(file, exchange, records)
            exchange.close()
            raise
        request.via = None  # a cycle would keep the body until the next collection
        if not exchange.sent:
            return result
        if answer := result if isinstance(result, RawResponse) else None:
            self._passwords.learn(request.url, answer.body)
        records = self._records(task, request, exchange, passwords, answer)
        if exchange.is_stream:  # it ends with its page, and before that page's callback
            exchange.when_released(lambda: self._add_at_once(file, exchange, records))
            return result
        if request.part or not self._batches.hold(records, exchange.size + len(request.body)):
            with contextlib.closing(exchange):
                await self._batches.write(records(), exchange.size)
        self._added += 1
        return result

    async def transform(self, attempt: Attempt) -> Decision | None:
        raw, response = attempt.raw, attempt.response
        may_be_rendered = attempt.settings.renders or attempt.task.spec.render
        if self._file and may_be_rendered and raw and response:  # a script may have made a form
            self._passwords.learn(response.url, raw.body)
        return DELIVER

    def before_commit(self) -> None:
        if self._failure:  # or a page would be committed whose stream is not in the file
            raise self._failure
        if self._file and self._added:
            self._batches.flush()
            self.services.count("archive:written", self._added)
            self.services.save(_ENDS, str(self._file.path), str(self._file.last_began))
            self._added = 0

    def _records(
        self,
        task: Task,
        request: RawRequest,
        exchange: Exchange,
        passwords: Passwords,
        answer: RawResponse | None,
    ) -> Records:
        """They can be made later, when the task has changed."""
        route, turn = self._routes.of(task, request, passwords.in_body, passwords.hide)
        if not answer or answer.status >= 400:  # or it would be replayed, and not its remedy
            turn = []
        marks = f"{matching.ROUTE}: {' '.join([*route, *turn])}\r\n"
        if visitor := matching.visitor_of(task):
            marks += f"{matching.VISITOR}: {visitor}\r\n"
        if passwords.in_body or passwords.in_urls:
            marks += f"{matching.PASSWORDS}: {passwords.names}\r\n"
        return exchange.end(request, answer, marks, passwords)

    def _add_at_once(self, file: ArchiveFile, exchange: Exchange, records: Records) -> None:
        try:
            file.add_at_once([records()])
            self._added += 1
        except CrawlError as error:
            self._failure = error
        finally:
            exchange.close()

    def _open_file(self) -> ArchiveFile:
        assert self._path
        file = ArchiveFile(self._path, *self._job, int(self._known))
        self._known = str(file.last_began or self._known)
        return file

    def _refuse_cache(self) -> None:
        if self.options.cache:
            raise UsageError(
                "a job with --archive cannot use --cache, --revalidate or HTTPCACHE_ENABLED, "
                "because the archive would lack the pages that come from the cache"
            )

"""`--archive`: an exchange is in the file before anything that came of it is committed."""

from __future__ import annotations

import contextlib
import functools
import logging
from pathlib import Path

from crawler.engine.extension import Attempt, Ending, Extension, RunOptions, Services
from crawler.extensions.archive import matching
from crawler.extensions.archive.exchange import Exchange
from crawler.extensions.archive.passwords import PasswordFields
from crawler.extensions.archive.writing import ArchiveFile, owner_of, taken
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model.errors import CrawlError, UsageError
from crawler.output.export.names import Placeholders, note_run_date
from crawler.scheduler.outcomes import Outcome
from crawler.store.facts import Facts, is_finished, note_facts, read_facts
from crawler.store.protocol import Store

_ENDS = "archive:ends"  # a namespace: where an exchange near the end of each file begins

log = logging.getLogger("crawler")


class Recording(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._path: Path | None = None
        self._routes = matching.Routes()
        if not (name := options.archive):
            return
        if options.replay:
            raise UsageError("--archive and --replay exclude each other: a replay sends nothing")
        if not name.endswith(".warc.gz"):
            raise UsageError(f"--archive {name}: the name of an archive ends in .warc.gz")
        self._refuse_cache()
        # Before --fresh removes the job, or a new one is made in vain.
        if (owner := owner_of(Path(name))) and (options.fresh or owner[0] != options.job):
            raise taken(Path(name))

    async def open(self, store: Store) -> None:
        """A resume goes on with the job's archive, whether or not it names that again."""
        options, facts = self.options, await read_facts(store)
        if options.archive:
            await note_run_date(store, facts, options.settings.config.changes.keep, options.changes)
            name = Placeholders.of(store.name, facts).fill(options.archive)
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

    async def close(self) -> None:
        if self._file:
            await self._file.close()

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if self._path:
            await self._open_file().close()  # the last worker to write may have been killed
        return error

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        if not (file := self._file):
            return await send(request)
        passwords = await self._passwords.sent_to(request.url) if request.body else ()
        with contextlib.closing(Exchange(file.path)) as exchange:
            request.via = functools.partial(exchange.connect, via=request.via)
            result = await send(request)
            request.via = None  # a cycle would keep the body until the next collection
            if not exchange.sent:
                return result
            answer = result if isinstance(result, RawResponse) else None
            marks = {
                matching.VISITOR: matching.visitor_of(attempt.task),
                matching.ROUTE: self._routes.of(attempt.task),
            }
            lines = "".join(f"{name}: {mark}\r\n" for name, mark in marks.items() if mark)
            records = exchange.records(request, answer, lines, passwords)
            await file.add(records, exchange.size)
        self.services.count("archive:written")
        self.services.save(_ENDS, str(file.path), str(file.last_began))
        if answer:
            self._passwords.learn(request.url, answer.body)
        return result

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

"""Carries out what became of a request: it is handled, queued again, skipped or dead."""

from __future__ import annotations

from msgspec.structs import replace

from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Raised
from crawler.engine.calls.output import OutputBuffer
from crawler.engine.journal.journal import Journal
from crawler.engine.letters import Letters
from crawler.engine.options import RunOptions
from crawler.extensions.changes.records import Doubt, final_page, redirect_record, requested_page
from crawler.extensions.site.spider import SiteSpider
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.encoding import encode
from crawler.model.errors import Failure, one_line, user_traceback
from crawler.model.masking import mask_text
from crawler.model.task import Task
from crawler.output.observe.trap_finder import Traps
from crawler.output.observe.traps import name_trap
from crawler.scheduler.outcomes import AGAIN, Dead, Decision, Requeue, Skip
from crawler.scheduler.redirects import final_key, is_always_delivered
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.request import from_spec
from crawler.spider.response import Response
from crawler.store.protocol import CallbackOutput, Diversion

_WORTH_A_REPLAY = ("exhausted", "host_down")


def needs_errback(task: Task, decision: Decision) -> bool:
    if not (task.id and task.spec.errback) or task.links_only or isinstance(decision, Requeue):
        return False
    return not (isinstance(decision, Dead) and decision.reason in ("callback_error", "poison"))


class Decisions:
    def __init__(
        self, options: RunOptions, scheduler: Scheduler, journal: Journal, callbacks: Callbacks
    ) -> None:
        self._options, self._spider = options, options.spider
        self._scheduler = scheduler
        self._journal = journal
        self._callbacks = callbacks
        self._letters = Letters(scheduler, journal.now)
        self._traps = Traps()

    async def drop_duplicate(self, task: Task) -> bool:
        """Complete a redirected page if another request owns its final URL, and say if so."""
        is_wanted = is_always_delivered(task) or task.links_only
        key = None if is_wanted else final_key(task, self._strip)
        if key is None or not await self._journal.has_seen(key):
            return False
        diversion = self._letters.diversion(task)
        has_depths = self._options.max_depth is not None and not diversion
        if has_depths and await self._journal.is_shorter_way(key, task.depth):
            task.links_only = True
            return False
        self._spider._on_duplicate(task.spec)
        self._complete(task, skip="duplicate", diversion=diversion)
        return True

    def handled(self, task: Task, buffer: OutputBuffer) -> None:
        """Complete a page whose callback has run to its end."""
        if task.links_only:
            return self._complete(task, buffer, skip="duplicate")
        if task.keep_items is None:
            self._count_page(task, buffer)
        for items, why, item in buffer.invalid:
            dead = Dead("invalid_item", f"An item is not valid: {why}")
            letter = self._letters.make(replace(task, keep_items=items), dead, item=item)
            buffer.output.letters.append(letter)
        if self._journal.repeats:
            doubt = Doubt.IF_CUT_SHORT if task.spec.dont_filter else Doubt.NONE
            buffer.note_page(final_page(task, self._strip), doubt)
        if not task.hops:
            return self._journal.complete(task, buffer)
        key, also_seen = final_key(task, self._strip) or final_key(task), None
        depth = None if self._options.max_depth is None else task.depth
        if key and is_always_delivered(task):
            also_seen = CallbackOutput(key, depths=None if depth is None else {key: depth})
        elif key:
            # The job drops the output if another request has come to own the final URL by then.
            buffer.output.key = key
            buffer.note_key(key, final_key(task), depth)
        return self._complete(task, buffer, also_seen, diversion=self._letters.diversion(task))

    async def carry_out(
        self,
        task: Task,
        decision: Decision,
        raw: RawResponse | None = None,
        response: Response | None = None,
    ) -> None:
        buffer = None
        if isinstance(decision, Dead | Skip) and needs_errback(task, decision):
            # Only an answer can plant a link, so without one the request's own trust holds.
            trusted = task.trusted and (raw is None or raw.private)
            failure = self._failure(task, decision, response)
            try:
                buffer = await self._callbacks.errback(task, failure, trusted)
            except Raised as raised:
                why = f"{decision.explanation}. Then its errback raised {one_line(raised.error)}"
                decision = Dead("callback_error", why, user_traceback(raised.error))
            if buffer:
                buffer.note_page(requested_page(task.spec, self._strip), Doubt.ALWAYS)
            for _, why, item in buffer.invalid if buffer else ():
                dead = Dead("invalid_item", f"An item of its errback is not valid: {why}")
                assert buffer
                buffer.output.letters.append(self._letters.make(task, dead, item=item))
        self.record(task, decision, raw, response, buffer)

    def record(
        self,
        task: Task,
        decision: Decision,
        raw: RawResponse | None = None,
        response: Response | None = None,
        buffer: OutputBuffer | None = None,
    ) -> None:
        """Carry out a decision whose errback has run, or that needs none."""
        if isinstance(decision, Requeue):
            return self._journal.requeue(task, self._scheduler.domain_name(task), decision.due)
        assert isinstance(decision, Dead | Skip)
        if not task.id:
            if task.reply and not task.reply.done():
                task.reply.set_exception(self._failure(task, decision, response))
        elif task.links_only and decision.reason not in _WORTH_A_REPLAY:
            self._complete(task, skip="duplicate")  # the page's own request tells of this
        elif isinstance(decision, Skip):
            self._letters.log_skip(task, decision)
            # A login is often off-site or closed by robots.txt, and then it is never fetched.
            led = replace(task, hops=(*task.hops, decision.hop)) if decision.hop else task
            diversion = self._letters.diversion(led)
            self._complete(task, buffer, skip=decision.reason, diversion=diversion)
        else:
            letter = self._letters.make(task, decision, raw)
            self._complete(task, buffer, CallbackOutput(letters=[letter]))
        return None

    def give_back(self, task: Task) -> None:
        """Return a stopped worker's request to the job, unless it may have been acted on."""
        if task.id and (task.repeatable or not task.maybe_sent):
            self.record(task, AGAIN)

    def _complete(
        self,
        task: Task,
        buffer: OutputBuffer | None = None,
        extra: CallbackOutput | None = None,
        skip: str | None = None,
        diversion: Diversion | None = None,
    ) -> None:
        if task.hops and self._journal.repeats:
            self._journal.note_redirect(redirect_record(task, self._strip))
        self._journal.complete(task, buffer, extra, skip, diversion)

    def _count_page(self, task: Task, buffer: OutputBuffer) -> None:
        buffer.output.is_page = True
        settings = self._options.settings
        if settings.limits_pages:
            domain = self._scheduler.domain_name(task)
            buffer.output.domain = domain if settings.limits(domain).max_pages else None
        for trap in self._traps.observe(task.spec.url, buffer.keys):
            named = name_trap(trap, can_deny=isinstance(self._spider, SiteSpider))
            self._journal.save("traps", trap.pattern, encode(named))
            self._journal.announce("trap", self._scheduler.domain_name(task), named.sentence)

    def _strip(self, url: str) -> str:
        return self._options.settings.without_ignored(url)

    def _failure(self, task: Task, decision: Dead | Skip, response: Response | None) -> Failure:
        request, status = from_spec(task.spec, self._spider), response.status if response else None
        if status is None and decision.reason == "exhausted" and task.attempts:
            status = task.attempts[-1].status  # it waited for a probe, and its answer is gone
        failure = Failure(
            decision.reason, mask_text(decision.explanation), request, status, response
        )
        failure._task = task
        return failure

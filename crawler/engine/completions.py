"""Carries out what became of a request: it is handled, queued again, skipped or dead."""

from __future__ import annotations

from msgspec.structs import replace

from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Raised
from crawler.engine.calls.output import Output
from crawler.engine.diversions import Diversions
from crawler.engine.extension import Extensions
from crawler.engine.journal.journal import Journal
from crawler.engine.letters import Letters
from crawler.engine.page_limits import count_page
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.errors import Failure, one_line, user_traceback
from crawler.model.masking import mask_text
from crawler.model.stored_request import Slice
from crawler.model.task import Task
from crawler.scheduler.outcomes import AGAIN, REPLACED, Dead, Decision, Deliver, Requeue, Skip
from crawler.scheduler.redirects import final_key, is_always_delivered
from crawler.scheduler.retry.plain_http import by_http, lacks_https
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.base import Spider
from crawler.spider.request import from_spec
from crawler.spider.response import Response
from crawler.store.batch import Entry
from crawler.store.skips import is_keyed_by_url, mark, url_key

DUPLICATE = Skip("duplicate", "Its redirects led to a page that the job has")
_NOT_FOUND = Dead(
    "invalid_item",
    "The replay kept nothing, as the page's items have changed too much to tell which of them the "
    "job lacks",
)


def needs_errback(task: Task, decision: Decision) -> bool:
    if task.is_transient or not task.spec.errback or task.acted_in == "errback":
        return False
    if lacks_https(task, decision):
        return False
    if isinstance(decision, Dead):
        return decision.reason not in ("callback_error", "poison")
    return isinstance(decision, Skip) and decision is not DUPLICATE


def _errback_raised(failure: Dead | Skip, error: BaseException) -> Dead:
    why = f"{failure.explanation}. Then its errback raised {one_line(error)}"
    return Dead("callback_error", why, user_traceback(error))


def _replay_for(task: Task, output: Output, items: Slice) -> Task:
    if output.is_lost:
        return task
    return replace(task, keep_items=items, landmarks=output.landmarks_for(items))


class Completions:
    def __init__(
        self,
        spider: Spider,
        scheduler: Scheduler,
        journal: Journal,
        callbacks: Callbacks,
        extensions: Extensions,
        diversions: Diversions,
    ) -> None:
        self._spider, self._scheduler, self._journal = spider, scheduler, journal
        self._callbacks, self._extensions = callbacks, extensions
        self._diversions = diversions
        self._letters = Letters(scheduler, journal.now)

    async def is_duplicate(self, task: Task) -> bool:
        """Whether another request owns the URL at which a page's redirects ended."""
        strip = self._scheduler.settings.without_ignored
        key = None if is_always_delivered(task) else final_key(task, strip)
        return key is not None and await self._journal.has_seen(key)

    def handled(self, task: Task, output: Output, raw: RawResponse | None, identity: str) -> None:
        """Complete a page whose callback has run to its end."""
        if is_page := task.keep_items is None:
            count_page(output, task, self._scheduler)
            if not is_keyed_by_url(task):  # for `crawl why`
                output.entry.then.append(Entry((mark("handled", url_key(task.spec.url)),)))
        for items, why, item in output.invalid:
            dead = Dead("invalid_item", f"An item is not valid: {why}")
            letter = self._letters.make(_replay_for(task, output, items), dead, item=item)
            output.entry.letters.append(letter)
        if error := output.error:
            what, status = one_line(error), raw.status if raw else None
            task.note_failure(self._journal.now(), status, f"callback: {what}", identity)
            why = f"The spider raised {what}; what it had yielded is kept"
            dead = Dead("callback_error", why, user_traceback(error))
            letter = self._letters.make(_replay_for(task, output, output.rest), dead, raw)
            output.entry.letters.append(letter)
        if output.is_lost and not output.entry.letters:
            output.entry.letters.append(self._letters.make(task, _NOT_FOUND))
        if task.hops:
            self._own_final_url(task, output)
            self._divert(task)
        self._end(task, output, None, is_page)

    async def carry_out(
        self,
        task: Task,
        decision: Decision,
        raw: RawResponse | None = None,
        response: Response | None = None,
    ) -> None:
        """Any decision but to deliver, with the errback if there is one."""
        output = None
        if isinstance(decision, Dead | Skip) and needs_errback(task, decision):
            # Only an answer can plant a link, so without one the request's own trust holds.
            trusted = task.trusted and (raw is None or raw.private)
            failure = self._failure(task, decision, response)
            try:
                output = await self._callbacks.errback(task, failure, trusted)
            except Raised as raised:
                decision = _errback_raised(decision, raised.error)
            else:
                for extension in self._extensions:
                    if isinstance(after := extension.after_errback(task, decision), Deliver):
                        return self.handled(task, output, raw, task.via or "direct")
                    decision = after
                if output.error:
                    decision = _errback_raised(decision, output.error)
                for _, why, item in output.invalid:
                    dead = Dead("invalid_item", f"An item of its errback is not valid: {why}")
                    output.entry.letters.append(self._letters.make(task, dead, item=item))
        return self.record(task, decision, raw, response, output)

    def record(
        self,
        task: Task,
        decision: Decision,
        raw: RawResponse | None = None,
        response: Response | None = None,
        output: Output | None = None,
    ) -> None:
        """Carry out a decision whose errback has run, or that needs none."""
        if lacks_https(task, decision):
            task, decision = by_http(task), AGAIN
        if isinstance(decision, Requeue):
            return self._journal.requeue(task, self._scheduler.domain_name(task), decision.due)
        assert isinstance(decision, Dead | Skip)
        if task.is_transient:
            if task.reply and not task.reply.done():
                task.reply.set_exception(self._failure(task, decision, response))
            return None
        if isinstance(decision, Skip):
            self._letters.log_skip(task, decision)
            self._journal.count(f"skip:{decision.reason}")
            reason = "copy" if decision is DUPLICATE else decision.reason
            self._journal.list_skip(task, reason, decision.explanation)
            # A login is often off-site or closed by robots.txt, and then it is never fetched.
            if decision is not REPLACED:
                hop = decision.hop
                self._divert(replace(task, hops=(*task.hops, hop)) if hop else task)
        else:
            self._journal.add(Entry(letters=[self._letters.make(task, decision, raw)]))
        return self._end(task, output, decision, is_page=False)

    def give_back(self, task: Task) -> None:
        """Return a stopped worker's request to the job, unless it may have been acted on."""
        if not task.is_transient and (task.repeatable or not task.maybe_sent):
            self.record(task, AGAIN)

    def _end(
        self, task: Task, output: Output | None, failure: Dead | Skip | None, is_page: bool
    ) -> None:
        hook_counts = self._journal.take_counts(task)
        for extension in self._extensions:
            extension.on_end(task, failure)
        if output:
            output.add_counts(hook_counts)
            output.keep()
        elif failure is not DUPLICATE:
            self._journal.count_own(hook_counts)
        self._journal.finish(task, is_page)

    def _own_final_url(self, task: Task, output: Output) -> None:
        exact = final_key(task)
        if not (key := final_key(task, self._scheduler.settings.without_ignored) or exact):
            return
        if is_always_delivered(task):
            output.entry.then.append(Entry((key,)))
        else:  # the job drops the output if another request has come to own it by then
            output.entry.keys = (key, exact) if exact and exact != key else (key,)
            output.entry.is_request = True

    def _divert(self, task: Task) -> None:
        if diversion := self._letters.diversion(task):
            self._diversions.add(*diversion)

    def _failure(self, task: Task, decision: Dead | Skip, response: Response | None) -> Failure:
        request, status = from_spec(task.spec, self._spider), response.status if response else None
        if status is None and decision.reason == "exhausted" and task.attempts:
            status = task.attempts[-1].status  # it waited for a probe, and its answer is gone
        failure = Failure(
            decision.reason, mask_text(decision.explanation), request, status, response
        )
        failure._task = task
        return failure

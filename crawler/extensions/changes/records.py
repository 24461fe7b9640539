"""What a repeated run notes about each page, so that a failure can be told from a removal."""

from __future__ import annotations

import hashlib
import zlib
from enum import IntEnum

from msgspec import Struct

from crawler.model.errors import Failure
from crawler.model.keys import request_key
from crawler.model.spec import Spec
from crawler.model.stored_request import StoredRequest
from crawler.model.urls import Strip
from crawler.scheduler.outcomes import TEMPORARY_REDIRECTS
from crawler.store.letters import Letter

PAGE_LOG = "pages"  # a `PageRecord` for each call
START = "start"  # stands for the spider's `start()`, from which all pages are reached
FETCH = "fetch:"  # before the id of an inline fetch, which counts as a page of its own
FAMILY = 4  # characters of an id, which are equal for URLs that differ only in query or body
BARRING = ("robots", "offsite", "pattern", "private")  # reasons to skip a page in every run
# Reasons for which the site spider passes a page over. What it met first can decide them.
PASSING = ("view", "copy", "action")


class Mark(IntEnum):
    """What happened to a page. Part of the job format."""

    READ = 0
    FAILED = 1  # its items and links may be incomplete
    REPEATED = 2  # another request for the same page may still have been queued
    MOVED = 3  # for good, to its one link
    DETOUR = 4  # for now, to its one link
    BARRED = 5  # a rule or the site keeps us out, which is a failure only if we have been in
    GONE = 6
    UNREACHED = 7
    PASSED = 8  # it was taken out of the queue as a view

    @classmethod
    def of_status(cls, status: int) -> Mark:
        if status in (404, 410):
            return cls.GONE
        if status >= 500 or status in (408, 429):
            return cls.FAILED
        return cls.BARRED if status >= 400 else cls.READ


class PageRecord(Struct, array_like=True, omit_defaults=True, gc=False):
    """One call of the spider, or one more fact about a page. Part of the job format."""

    page: str
    links: list[str]
    items: int = 0
    mark: Mark = Mark.READ
    caller: str | None = None  # the page that made this inline fetch
    passed: list[str] = []  # its links that were passed over
    # If the page itself was passed over: the canonical page that it names, or else its own id.
    stands_for: str | None = None


def page_id(url: str, method: str = "GET", body: bytes = b"", session: str | None = None) -> str:
    """Of a URL without its `ignore_params`. Part of the job format."""
    family = zlib.crc32(url.partition("?")[0].encode(errors="replace")) & 0xFFFF
    key = request_key(url, method, body, session).encode(errors="replace")
    return f"{family:04x}{hashlib.blake2b(key, digest_size=8).hexdigest()}"


def requested_page(spec: Spec, strip: Strip) -> str:
    return page_id(strip(spec.url), spec.method, spec.body, spec.session)


def final_page(task: StoredRequest, strip: Strip) -> str:
    return page_id(strip(task.url), task.method, task.body, task.spec.session)


def _is_detour(task: StoredRequest) -> bool:
    return any(hop.status in TEMPORARY_REDIRECTS for hop in task.hops)


def redirect_record(task: StoredRequest, strip: Strip) -> PageRecord | None:
    """A redirect is a page with one link."""
    requested, final = requested_page(task.spec, strip), final_page(task, strip)
    if requested == final:
        return None  # it only gained a session id or a cookie
    return PageRecord(requested, [final], 0, Mark.DETOUR if _is_detour(task) else Mark.MOVED)


def letter_records(letter: Letter, strip: Strip) -> list[PageRecord]:
    task = letter.task
    status = task.attempts[-1].status if letter.reason == "terminal" and task.attempts else None
    mark = Mark.GONE if status and Mark.of_status(status) is Mark.GONE else Mark.FAILED
    marks = {
        requested_page(task.spec, strip): Mark.FAILED if _is_detour(task) else mark,
        final_page(task, strip): mark,
    }
    return [PageRecord(page, [], 0, mark) for page, mark in marks.items()]


def fetch_record(
    task: StoredRequest, caller: str, failure: Failure | None, strip: Strip
) -> PageRecord:
    mark = Mark.FAILED if failure else Mark.READ
    if failure and failure.reason in BARRING:
        mark = Mark.BARRED
    elif failure and Mark.of_status(failure.status or 0) is Mark.GONE and not _is_detour(task):
        mark = Mark.GONE
    return PageRecord(FETCH + requested_page(task.spec, strip), [], 0, mark, caller)

"""What a repeated run notes about each page, so that a failure can be told from a removal."""

from __future__ import annotations

import hashlib
import zlib
from enum import IntEnum

from msgspec import Struct

from crawler.model.keys import request_key
from crawler.model.spec import Spec
from crawler.model.stored_request import StoredRequest
from crawler.model.urls import Strip
from crawler.scheduler.outcomes import TEMPORARY_REDIRECTS

PAGE_LOG = "pages"  # a `PageRecord` for each call
START = "start"  # stands for the spider's `start()`, from which all pages are reached
FAMILY = 4  # characters of an id, which are equal for URLs that differ only in query or body


class Doubt(IntEnum):
    NONE = 0
    ALWAYS = 1  # its items and links may be incomplete
    IF_CUT_SHORT = 2  # another request for the same page may still have been queued
    WITH_TARGET = 3  # it has moved, and is in doubt if the page that it moved to is


class PageRecord(Struct, array_like=True, omit_defaults=True, gc=False):
    """One call of the spider. Part of the job format."""

    page: str
    links: list[str]
    items: int = 0
    doubt: Doubt = Doubt.NONE


def page_id(url: str, method: str = "GET", body: bytes = b"", session: str | None = None) -> str:
    """Of a URL without its `ignore_params`. Part of the job format."""
    family = zlib.crc32(url.partition("?")[0].encode(errors="replace")) & 0xFFFF
    key = request_key(url, method, body, session).encode(errors="replace")
    return f"{family:04x}{hashlib.blake2b(key, digest_size=8).hexdigest()}"


def requested_page(spec: Spec, strip: Strip) -> str:
    return page_id(strip(spec.url), spec.method, spec.body, spec.session)


def final_page(task: StoredRequest, strip: Strip) -> str:
    return page_id(strip(task.url), task.method, task.body, task.spec.session)


def was_redirected_temporarily(task: StoredRequest) -> bool:
    return any(hop.status in TEMPORARY_REDIRECTS for hop in task.hops)


def redirect_record(task: StoredRequest, strip: Strip) -> PageRecord | None:
    """A redirect is a page with one link. A temporary one may hide the page that was asked for."""
    doubt = Doubt.ALWAYS if was_redirected_temporarily(task) else Doubt.WITH_TARGET
    requested, final = requested_page(task.spec, strip), final_page(task, strip)
    if requested == final and task.url != task.spec.url:
        return None  # it only gained a session id, so it is neither hidden nor reached by this
    return PageRecord(requested, [final], 0, doubt)

"""What a job keeps of the URLs that it left out, for `crawl why` and `crawl skipped`."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from crawler.model.encoding import encode
from crawler.model.keys import request_key
from crawler.model.stored_request import StoredRequest
from crawler.store.batch import TOTAL, Entry
from crawler.store.catalog import pages
from crawler.store.protocol import Store

MOST_LISTED = 20_000  # for each reason
LISTED = "skips"  # the log, and the group that counts its lines by reason
EXPLANATIONS = {
    "action": "The link does something, such as logging out or deleting",
    "copy": "It has the same content as another URL",
    "depth": "It lies deeper than --max-depth",
    "ignored": "A middleware has ignored it",
    "invalid": "It is not an http or https URL",
    "max_pages": "Its domain has had its `max_pages`",
    "not_html": "It is not an HTML page; --files saves such files",
    "offsite": "It is off-site",
    "pattern": "--allow or --deny leaves it out",
    "private": "It leads to a private address",
    "replaced": "The spider has put another request in its place",
    "robots": "robots.txt does not allow it",
    "view": "It is a view of a page, such as its history or its editor",
}

_LONGEST = 1000  # characters that are kept of a text


class Skipped(Struct, array_like=True, gc=False):
    """Part of the job format."""

    url: str
    reason: str
    referer: str | None = None
    explanation: str = ""  # empty for the reason's usual one
    was_queued: bool = False  # a mere link may yet be queued from another page
    key: str = ""  # the URL's, if that is too long to be kept whole

    @property
    def url_key(self) -> str:
        return self.key or url_key(self.url)


class SkipList:
    """Makes the entries that list skipped URLs, until the job has enough for their reason."""

    def __init__(self) -> None:
        self._listed: Counter[str] = Counter()

    async def read(self, store: Store) -> None:
        self._listed = Counter(await store.counts(LISTED))

    def entry(self, skipped: Skipped, is_counted: bool) -> Entry | None:
        """With `is_counted`, it also adds to the job's totals, once for each URL."""
        reason = skipped.reason
        has_room = self._listed[reason] < MOST_LISTED
        if not (has_room or skipped.was_queued):
            return None
        key = url_key(skipped.url)
        # Even past the bound a request leaves this mark, or it would pass for a handled one.
        entry = Entry((mark(reason, key) if skipped.was_queued else f"link {reason} {key}",))
        if is_counted:
            entry.counts.append((TOTAL, f"skip:{reason}", 1))
        if has_room:
            self._listed[reason] += 1
            if len(skipped.url) > _LONGEST:
                skipped.url, skipped.key = f"{skipped.url[:_LONGEST]}…", key
            skipped.referer = skipped.referer and skipped.referer[:_LONGEST]
            skipped.explanation = skipped.explanation[:_LONGEST]
            entry.lines.append((LISTED, encode(skipped)))
            entry.counts.append((LISTED, reason, 1))
        return entry


def url_key(url: str) -> str:
    return request_key(url, "GET", b"", None)


def mark(ending: str, key: str) -> str:
    """The duplicate key that says how a URL's request ended: "handled", or a reason to skip."""
    return f"ended {ending} {key}"


def is_keyed_by_url(request: StoredRequest) -> bool:
    spec = request.spec
    return spec.method == "GET" and not (
        spec.dont_filter or spec.session or spec.body or spec.save_as or request.reads_sitemaps
    )


async def read_skipped(store: Store) -> AsyncIterator[Skipped]:
    if await store.counts(LISTED):  # a job of an older format has no logs
        async for page in pages(lambda after, limit: store.lines(LISTED, after, limit), 2000):
            for _, line in page:
                yield _decode(line.partition(" ")[2])


_decode = msgspec.json.Decoder(Skipped).decode

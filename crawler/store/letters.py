"""Dead letters: what is kept, how it is shown, and what a replay queues."""

from __future__ import annotations

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from crawler.model.encoding import encode
from crawler.model.masking import MASK, mask_body, mask_data, mask_text
from crawler.model.stored_request import StoredRequest
from crawler.store.batch import Row
from crawler.store.catalog import pages
from crawler.store.protocol import Store

REASONS = (
    "exhausted",
    "terminal",
    "forbidden",
    "unsafe",
    "too_large",
    "redirect_loop",
    "host_down",
    "callback_error",
    "invalid_item",
    "poison",
    "diverted",
    "render",
    "not_archived",
    "unreadable",
)
MAX_PAGE_SIZE = 4 * 2**20


class Letter(Struct, omit_defaults=True):
    """Part of the job format."""

    task: StoredRequest
    domain: str
    reason: str
    explanation: str
    at: float
    policy: dict[str, Any]
    traceback: str | None = None
    page: str | None = None
    item: str | None = None
    diverted_to: str | None = None
    own_domain: str | None = None  # of the request's own URL, if redirects led it to another

    @property
    def may_repeat_an_action(self) -> bool:
        """Whether a replay would send again what the site may have acted on."""
        turned_down = ("exhausted", "terminal", "host_down", "not_archived")
        return not self.task.repeatable and self.reason not in turned_down

    def replay(self, now: float) -> Row:
        """The request, starting afresh."""
        old = self.task
        is_diverted = self.reason == "diverted"
        task = StoredRequest(
            spec=old.spec,
            depth=old.depth,
            referer=old.referer,
            start=old.start,
            trusted=old.trusted,
            replayed_at=now,
            keep_items=old.keep_items,
            landmarks=old.landmarks,
            links_only=old.links_only,
            skips_cache=is_diverted,
        )
        if old.hops and not (old.spec.repeatable or is_diverted):
            task.hops, domain = old.hops, self.domain  # the POST itself went through
        else:
            # Queued under the last hop's domain, it would bring that one's pause to its own.
            domain = self.own_domain or self.domain
            task.trusted |= old.lost_trust
        return Row(domain, old.spec.priority, 0, encode(task))

    def shown(self, id: int, whole: bool = False) -> dict[str, Any]:
        """The letter as JSON, without secrets."""
        task, spec = self.task, self.task.spec
        shown = {
            "id": id,
            "url": mask_text(spec.url),
            "method": spec.method,
            "body": mask_body(spec.body) if spec.body else None,
            "referer": task.referer and mask_text(task.referer),
            "reason": self.reason,
            "explanation": mask_text(self.explanation),
            "attempts": [
                mask_data(msgspec.structs.asdict(attempt)) | {"at": iso_time(attempt.at)}
                for attempt in task.attempts
            ],
            "policy": self.policy,
            "domain": self.domain,
            "at": iso_time(self.at),
            "redirects": [mask_text(hop.url) for hop in task.hops],
            "headers": mask_data(spec.headers or {}),
            "cookies": dict.fromkeys(spec.cookies or (), MASK),
            "callback": spec.callback or "parse",
            "meta": mask_data(spec.meta or {}),
            "cb_kwargs": mask_data(spec.cb_kwargs or {}),
            "session": spec.session,
            "traceback": self.traceback and mask_text(self.traceback),
            "item": self.item and mask_body(self.item.encode()),
        }
        return shown | {"page": self.page and mask_body(self.page.encode())} if whole else shown


decode_letter = msgspec.json.Decoder(Letter).decode


async def read_letters(store: Store) -> AsyncIterator[tuple[int, Letter]]:
    async for page in pages(store.letters, 200):
        for id, data in page:
            yield id, decode_letter(data)


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")

"""One try at a request, as its worker holds it."""

from __future__ import annotations

from msgspec import Struct

from crawler.config.settings import Settings
from crawler.engine.gate import Gate
from crawler.fetch.download import Part
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.task import Task
from crawler.scheduler.permit import Permit
from crawler.spider.response import Response


class Attempt(Struct, eq=False):
    task: Task
    permit: Permit | None  # None if an extension has the answer
    settings: Settings  # as it began; a reload may have changed them since
    gate: Gate
    identity: str  # of its permit, or of the extension that answers
    is_on_wire: bool = False  # it has had its token
    # The latest answer. If any step fails, the dead letter keeps it.
    raw: RawResponse | None = None
    response: Response | None = None
    part: Part | None = None  # of a download
    is_from_hook: bool = False  # `on_request` gave that answer

"""Permission to send one request."""

from __future__ import annotations

from msgspec import Struct

from crawler.model.task import Task
from crawler.scheduler.domain import BanCheck, Domain, Origin
from crawler.scheduler.proxies.identities import Identity


class Permit(Struct, eq=False):
    task: Task
    domain: Domain
    origin: Origin
    host: str
    identity: Identity
    generation: int  # of the breaker, when the permit was given
    timeout: float
    sent_at: float
    alongside: int = 0  # the domain's other requests in flight, as it was written
    probe: bool = False
    free: bool = False  # a queued page that serves as a probe: its failure uses no attempt
    first_contact: bool = False  # the origin's other pages wait for its answer
    is_for_hook: bool = False  # nothing is sent: `on_request` is to say how robots.txt travels
    slow_lane: bool = False
    proxy_was_dead: bool = False
    ban_check: BanCheck | None = None
    waiting: bool = False  # it is connected, and waits for its token
    rerouted: bool = False  # its proxy had no route, so another is tried before the site is blamed

"""Where a redirect leads, and what may go along."""

from __future__ import annotations

from urllib.parse import quote

import can_ada

from crawler import urls
from crawler.masking import is_secret
from crawler.policy.outcomes import AGAIN, Dead, Decision, Outcome, Skip
from crawler.policy.scope import Scope
from crawler.task import Hop, Task

MAX_REDIRECTS = 20

_ASCII = bytes(range(128))


def next_hop(task: Task, status: int, location: str) -> Hop | None:
    """None if the redirect leads to nothing that can be fetched."""
    # Raw bytes go back to the server as they came, whatever their encoding.
    escaped = quote(location, safe=_ASCII, errors="surrogateescape")
    url = urls.resolve(can_ada.parse(task.url), escaped)
    method = task.method
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method = "GET"
    return Hop(status, url, method) if url else None


def follow(task: Task, outcome: Outcome, scope: Scope | None) -> Decision:
    """Take a request on to where it was redirected. AGAIN means that it has a new hop."""
    hop = next_hop(task, outcome.status or 0, outcome.location or "")
    if hop is None:
        return Dead("terminal", "It redirects to something that is not an http or https URL")
    if len(task.hops) >= MAX_REDIRECTS:
        return Dead("redirect_loop", f"It still redirects after {MAX_REDIRECTS} hops")
    if scope and not scope.allows(*urls.locate(hop.url)):
        return Skip("offsite", f"It redirects to {hop.url}, which is off-site")
    task.hops += (hop,)
    task.trusted &= outcome.private
    return AGAIN


def headers_for_hop(task: Task, headers: dict[str, str]) -> dict[str, str]:
    """Credentials stay with their origin, and a body's headers with the body."""
    abroad = urls.locate(task.url)[0] != urls.locate(task.spec.url)[0]
    bodiless = task.method != task.spec.method
    return {
        name: value
        for name, value in headers.items()
        if not (abroad and (is_secret(name) or name.lower() == "host"))
        and not (bodiless and name.lower().startswith("content-"))
    }


def referer(source: str, origin: str) -> str | None:
    """The Referer header that a browser would send from a page to an origin."""
    home, _ = urls.locate(source)
    if home == origin:
        return f"{home}/{source.split('/', 3)[3]}"
    return None if home.startswith("https:") and origin.startswith("http:") else f"{home}/"

"""Where a redirect leads, and what may go along."""

from __future__ import annotations

from urllib.parse import quote

import can_ada

from crawler.model import urls
from crawler.model.keys import request_key
from crawler.model.masking import is_secret
from crawler.model.stored_request import Hop
from crawler.model.task import Task
from crawler.scheduler.outcomes import AGAIN, Dead, Decision, Outcome, Skip
from crawler.scheduler.scope import Scope

MAX_REDIRECTS = 20

_ASCII = bytes(range(128))


def next_hop(task: Task, status: int, location: str) -> Hop | None:
    """None if the redirect leads to nothing that can be fetched."""
    # Raw bytes go back to the server as they came, whatever their encoding.
    escaped = quote(location, safe=_ASCII, errors="surrogateescape")
    url = urls.resolve(can_ada.parse(task.url), escaped)
    if url and "#" in task.url:  # as in a browser, the route goes along unless it is replaced
        url += urls.route(escaped if "#" in escaped else task.url)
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
    if scope and (reason := scope.refuses_hop(task, hop.url)):
        why = "is off-site" if reason == "offsite" else "--deny leaves out"
        return Skip(reason, f"It redirects to {hop.url}, which {why}", hop)
    task.hops += (hop,)
    if task.trusted and not outcome.private:
        task.trusted, task.lost_trust = False, True
    return AGAIN


def plan_retry(task: Task) -> None:
    """Have a failed hop tried again from its request's own URL, if that can be repeated.

    Where a redirect leads can change: a signed link expires, or a login is renewed. The hops stay
    until the request is queued again, because a rule or a dead letter may yet need them.
    """
    task.starts_over = bool(task.hops) and task.spec.repeatable and task.role.for_spider


def start_over(task: Task) -> None:
    task.hops, task.via, task.starts_over, task.skips_cache = (), None, False, True
    task.trusted, task.lost_trust = task.trusted or task.lost_trust, False


def history(task: Task) -> list[str]:
    """The URLs that redirected."""
    return [task.spec.url, *(hop.url for hop in task.hops[:-1])] if task.hops else []


def final_key(task: Task, strip: urls.Strip = str) -> str | None:
    """The duplicate key of where a page's redirects ended, unless that is where they began."""
    spec = task.spec
    if not task.hops or spec.save_as is not None:
        return None
    key = request_key(strip(task.url), task.method, task.body, spec.session)
    own = request_key(strip(spec.url), spec.method, spec.body, spec.session)
    return None if key == own else key


def is_always_delivered(task: Task) -> bool:
    """Whether its answer reaches the callback even if another request owns the final URL."""
    is_action = task.spec.method not in ("GET", "HEAD")
    return task.start or is_action or task.spec.dont_filter or bool(task.keep_items)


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
        return f"{home}/{source.split('/', 3)[3].partition('#')[0]}"
    return None if home.startswith("https:") and origin.startswith("http:") else f"{home}/"

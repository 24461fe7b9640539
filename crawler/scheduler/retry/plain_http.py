"""A URL that was typed without a scheme is asked for by https, and else by http."""

from __future__ import annotations

import re

from msgspec.structs import replace

from crawler.model import urls
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, Decision

_HAS_A_CERTIFICATE = re.compile(r"tls: the (TLS certificate is not|site wants a|site refuses `tls)")


def lacks_https(task: Task, decision: Decision) -> bool:
    """Any answer shows that the host has https, and so does a certificate that is refused."""
    return (
        task.spec.or_http
        and isinstance(decision, Dead)
        and decision.reason in ("host_down", "exhausted", "terminal")
        and not (task.hops or task.is_transient)
        and bool(task.attempts)
        and not any(a.status or _HAS_A_CERTIFICATE.match(a.error or "") for a in task.attempts)
    )


def by_http(task: Task) -> Task:
    """The same request, with all of its attempts before it."""
    url = urls.clean_with_route(task.spec.url.replace("https:", "http:", 1))
    return Task(
        id=task.id,
        spec=replace(task.spec, url=url, or_http=False),
        depth=task.depth,
        referer=task.referer,
        start=task.start,
        trusted=task.trusted,
        replayed_at=task.replayed_at,
    )

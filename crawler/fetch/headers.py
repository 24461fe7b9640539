"""A request's headers, apart from its cookies and those that the protocol adds."""

from __future__ import annotations

from functools import lru_cache

from multidict import CIMultiDict

from crawler.config.settings import Settings
from crawler.fetch.decoding import ACCEPT_ENCODING
from crawler.fetch.outgoing import Outgoing
from crawler.model.masking import is_secret
from crawler.model.task import ROBOTS
from crawler.scheduler.permit import Permit
from crawler.scheduler.redirects import headers_for_hop, referer

_HTML_FIRST = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"


def build_headers(permit: Permit, settings: Settings, outgoing: Outgoing) -> CIMultiDict[str]:
    """Later sources win: ours, the domain's, the proxy's, and then the request's own."""
    task, spec, proxy = permit.task, permit.task.spec, permit.identity.proxy
    headers = _usual_headers(settings.config.user_agent).copy()
    if task.role is ROBOTS or spec.save_as is not None or (spec.body and _is_json(outgoing)):
        headers["Accept"] = "*/*"  # no page is wanted, and a site that negotiates would send one
    if outgoing.referer and (source := referer(outgoing.referer, permit.origin.name)):
        headers["Referer"] = source
    if permit.domain.limits.headers:
        headers.update(_configured_headers(permit, settings))
    if proxy and proxy.headers:
        headers.update(proxy.headers)
    if spec.idempotency_key:
        headers["Idempotency-Key"] = spec.idempotency_key
    if own := outgoing.headers:
        headers.update(headers_for_hop(task, own) if task.hops else own)
    if outgoing.login:
        headers.setdefault("Authorization", outgoing.login)
    return headers


def _is_json(outgoing: Outgoing) -> bool:
    return "json" in CIMultiDict(outgoing.headers or {}).get("Content-Type", "").lower()


def _configured_headers(permit: Permit, settings: Settings) -> dict[str, str]:
    """An entry's credentials are for all of its hosts, but a redirect takes no others along."""
    task, headers = permit.task, permit.domain.limits.headers
    has_entry = permit.domain.name in settings.entries
    if task.anonymous and not has_entry:
        return {name: value for name, value in headers.items() if not is_secret(name)}
    is_downgrade = task.spec.url.startswith("https:") and task.url.startswith("http:")
    return headers_for_hop(task, headers) if is_downgrade or not has_entry else headers


@lru_cache(maxsize=8)
def _usual_headers(user_agent: str) -> CIMultiDict[str]:
    return CIMultiDict(
        {"User-Agent": user_agent, "Accept": _HTML_FIRST, "Accept-Encoding": ACCEPT_ENCODING}
    )

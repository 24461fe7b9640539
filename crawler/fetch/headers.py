"""A request's headers, apart from its cookies and those that the protocol adds."""

from __future__ import annotations

from functools import lru_cache

from multidict import CIMultiDict

from crawler.config.settings import Settings
from crawler.fetch.decoding import ACCEPT_ENCODING
from crawler.fetch.outgoing import Outgoing
from crawler.model.masking import is_secret
from crawler.scheduler.permit import Permit
from crawler.scheduler.redirects import headers_for_hop, referer


def build_headers(permit: Permit, settings: Settings, outgoing: Outgoing) -> CIMultiDict[str]:
    """Later sources win: ours, the domain's, the proxy's, and then the request's own."""
    task, spec, proxy = permit.task, permit.task.spec, permit.identity.proxy
    headers = _usual_headers(settings.config.user_agent).copy()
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
        {"User-Agent": user_agent, "Accept": "*/*", "Accept-Encoding": ACCEPT_ENCODING}
    )

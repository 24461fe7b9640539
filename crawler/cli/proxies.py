"""`crawl proxies check`."""

from __future__ import annotations

import asyncio
import time
from argparse import Namespace

from multidict import CIMultiDict

from crawler.cli.loading.spiders import checked_url
from crawler.cli.options import sources_of
from crawler.cli.terminal import print_table, say
from crawler.config.proxy_list import Proxy
from crawler.fetch.client import Client
from crawler.fetch.transport.protocol import RawRequest, RawResponse
from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.scheduler.outcomes import Kind, classify
from crawler.scheduler.proxies.identities import Identity

_STATES = {Kind.OK: "ok", Kind.REDIRECT: "ok", Kind.BLOCKED: "blocked", Kind.PROXY_FAULT: "dead"}


async def check(options: Namespace) -> int:
    settings, url = sources_of(options).load(), checked_url(options.url)
    origin, host = urls.locate(url)
    limits, route = (
        settings.limits(settings.domain_of(host)),
        settings.route(settings.domain_of(host)),
    )
    if not route.proxies:
        advice = settings.unused_proxy_notice or "list some under `proxies` in config.yaml"
        raise UsageError(f"no proxy is set for {host}; {advice}")
    client, slots = (
        Client(settings.config.concurrency),
        asyncio.Semaphore(settings.config.concurrency),
    )

    async def try_out(proxy: Proxy) -> tuple[str, str, str, str]:
        headers = CIMultiDict({"User-Agent": settings.config.user_agent})
        headers.update(limits.headers | dict(proxy.headers))
        identity = Identity(proxy.name, proxy.serving(url))
        request = RawRequest(
            "GET", url, origin, host, headers, b"", identity, True, limits, limits.timeout
        )
        request.wants_body = lambda _: False
        async with slots:
            began = time.monotonic()
            answer = await client.fetch(request)
            took = f"{(time.monotonic() - began) * 1000:,.0f} ms"
        if isinstance(answer, RawResponse):
            answer = classify(answer.status, answer.headers, None, time.time())
        return proxy.name, _STATES.get(answer.kind, "failed"), took, answer.words

    try:
        rows = await asyncio.gather(*map(try_out, route.proxies))
    finally:
        await client.close()
    print_table(("proxy", "state", "latency", "cause"), rows)
    working = sum(row[1] == "ok" for row in rows)
    say(f"{working} of {len(rows)} work")
    return 0 if working else 1

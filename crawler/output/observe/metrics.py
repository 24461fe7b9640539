"""Prometheus metrics for a job."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, cast

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from crawler.model.errors import CrawlError, UsageError
from crawler.output.observe.status import Status, read_status
from crawler.store.history import band_limit, decode_proxy
from crawler.store.protocol import Store

# Only the busiest domains get labels, so the series stay few however many there are.
LABELLED_DOMAINS = 20

_BANDS = range(8, 65, 4)  # 4 ms to 65 s, doubling
_BREAKER_STATES = ("closed", "checking", "open", "half_open")


@contextlib.asynccontextmanager
async def serve_metrics(store: Store, host: str, port: int) -> AsyncIterator[None]:
    async def scrape(_: web.BaseRequest) -> web.Response:
        try:
            return web.Response(
                body=await render(store), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )
        except CrawlError as error:
            return web.Response(status=503, text=str(error))

    runner = web.ServerRunner(web.Server(scrape, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UsageError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()


async def render(store: Store) -> bytes:
    status = await read_status(store, LABELLED_DOMAINS)
    bands = {int(band): count for band, count in (await store.counts("latency")).items()}
    buckets = [(f"{band_limit(b):g}", sum(n for k, n in bands.items() if k <= b)) for b in _BANDS]
    latency = HistogramMetricFamily(
        "crawler_latency_seconds",
        "From a request's leaving to its answer's end",
        [*buckets, ("+Inf", sum(bands.values()))],
        (await store.counts()).get("latency_us", 0) / 1e6,
    )
    proxies = [decode_proxy(text) for text in (await store.namespaces("proxies"))[0].values()]
    dead = sum(bool(proxy.fault) for proxy in proxies)
    states = {"working": len(proxies) - dead, "dead": dead}
    identities = _labelled(GaugeMetricFamily, "identities", "Proxies tried", "state", states)
    families = [*_job(status), *_domains(status), latency, identities]
    return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families)))


def _job(status: Status) -> Iterator[Metric]:
    counter, gauge = CounterMetricFamily, GaugeMetricFamily
    yield counter("crawler_pages", "Pages handled", status.pages)
    yield counter("crawler_items", "Items kept", status.items)
    yield counter(
        "crawler_retry_after_waits", "Waits that sites asked for", status.retry_after_waits
    )
    yield gauge("crawler_queue_depth", "Requests not yet finished", status.queued)
    yield gauge("crawler_processes", "Processes at work", len(status.processes))
    yield _labelled(counter, "requests", "Requests sent", "outcome", status.requests)
    yield _labelled(counter, "retries", "Retries scheduled", "cause", status.retries)
    yield _labelled(counter, "skipped", "Requests skipped", "reason", status.skipped)
    yield _labelled(gauge, "dead_letters", "Dead letters held", "reason", status.dead_letters)
    yield _labelled(counter, "spider_counter", "The spider's own counts", "name", status.counters)
    rendering = status.rendering
    yield counter("crawler_rendered_pages", "Pages rendered", rendering.pages)
    yield counter("crawler_render_seconds", "Time that rendered pages took", rendering.seconds)
    yield counter("crawler_render_requests", "Requests of rendered pages", rendering.requests)
    yield gauge("crawler_browser_pages", "Pages open in a browser", rendering.open_pages)


def _domains(status: Status) -> Iterator[Metric]:
    for name, field, meaning in (
        ("domain_queue_depth", "queued", "Requests not yet finished"),
        ("domain_rate", "rate", "Requests a second"),
        ("domain_identities_resting", "resting", "Identities resting after a block"),
    ):
        values = {domain.name: getattr(domain, field) for domain in status.domains}
        yield _labelled(GaugeMetricFamily, name, meaning, "domain", values)
    labels = ["domain", "state"]
    breakers = GaugeMetricFamily("crawler_breaker_state", "1 for the state it is in", labels=labels)
    for domain in status.domains:
        for state in _BREAKER_STATES:
            breakers.add_metric([domain.name, state], domain.breaker == state)
    yield breakers


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"crawler_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family

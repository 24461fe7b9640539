"""Settings that are each valid, and defeat one another."""

from __future__ import annotations

import math
from collections.abc import Iterator

from crawler.config.settings import Settings
from crawler.model import urls


def conflicts(settings: Settings) -> Iterator[str]:
    general = list(_of_domain(settings, "*"))
    yield from (f"defaults: {text}" for text in general)
    for name in settings.entries:
        yield from (f"{name}: {text}" for text in _of_domain(settings, name) if text not in general)
        for parent in urls.with_parents(name)[1:]:
            if parent in settings.entries:
                yield f"{name}: its entry stands alone; nothing set for {parent} applies to it"
    for host in sorted(settings.no_proxy.hosts):
        if settings.route(name := settings.domain_of(host)).from_environment:
            yield f"NO_PROXY names {host}, but it shares the entry of {name}; give it its own"
    if notice := settings.unused_proxy_notice:
        yield notice
    proxies = settings.config.proxies
    if proxies.from_environment and (proxies.urls or proxies.file):
        yield "proxies.from_environment has no effect beside a list of proxies"
    if proxies.rotating and not settings.proxies:
        yield "proxies.rotating is set, but there is no proxy, so the crawl goes direct"


def _of_domain(settings: Settings, name: str) -> Iterator[str]:
    limits = settings.limits(name)
    retry, breaker = limits.retry, limits.breaker
    if limits.concurrency > settings.config.concurrency:
        yield f"concurrency is capped by the top-level concurrency of {settings.config.concurrency}"
    if limits.connect_timeout > limits.timeout and settings.source_of(("connect_timeout",), name):
        yield "connect_timeout is longer than timeout, which ends the attempt first"
    if limits.rate == math.inf and not limits.adaptive:
        yield "with an unlimited rate and adaptive off, only concurrency holds the crawl back"
    if limits.rate == math.inf and limits.burst > 1:
        yield "burst means nothing at an unlimited rate"
    if retry.schedule is None and retry.base_delay > retry.max_delay:
        yield "retry.base_delay is above retry.max_delay, so the waits never grow"
    if retry.schedule is not None:
        for key in retry.model_fields_set & {
            "max_attempts",
            "base_delay",
            "multiplier",
            "max_delay",
        }:
            yield f"retry.{key} has no effect beside retry.schedule"
    if breaker.cooldown > breaker.max_cooldown:
        yield "breaker.cooldown is above breaker.max_cooldown, so it never grows"
    if breaker.cooldown > limits.give_up_after:
        yield "breaker.give_up_after is shorter than breaker.cooldown, so an outage gets one probe"
    if limits.rate * breaker.window + limits.burst < breaker.min_requests:
        yield (
            "at this rate breaker.window never holds breaker.min_requests, so only failures in a "
            "row can open the breaker"
        )
    if limits.tls.verify is False:
        yield "tls.verify is false, so anyone on the way can read and change the pages"
    if breaker.failure_ratio == 1:
        yield "breaker.failure_ratio of 1 is never exceeded"

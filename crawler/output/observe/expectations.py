"""Holds a job against the config's `expect`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import msgspec

from crawler.config.models import Expectations
from crawler.model.errors import CrawlError, MissedExpectation
from crawler.output.observe.status import Status
from crawler.output.observe.summary import all_failed, why_no_items
from crawler.store.catalog import pages
from crawler.store.protocol import Store


async def verdict(store: Store, status: Status, expect: Expectations) -> CrawlError | None:
    """What was wrong with a run that reached its end."""
    if all_failed(status):
        return CrawlError(await why_no_items(status, store))
    missed = []
    if expect.min_items is not None and status.items < expect.min_items:
        missed.append(f"min_items is {expect.min_items:,}, and there are {status.items:,} items")
    dead = sum(status.dead_letters.values())
    ratio = dead / (status.pages + dead or 1)
    if expect.max_dead_ratio is not None and ratio > expect.max_dead_ratio:
        missed.append(
            f"max_dead_ratio is {expect.max_dead_ratio:g}, and {dead:,} of {status.pages + dead:,} "
            "requests are dead letters"
        )
    filled = await _count_filled(store, list(expect.fields)) if expect.fields else Counter()
    for name, least in expect.fields.items():
        if filled[name] / (status.items or 1) < least:
            missed.append(
                f'"{name}" is wanted in {least * 100:g}% of the items, and is in {filled[name]:,} '
                f"of {status.items:,}"
            )
    return MissedExpectation(f"`expect` was missed: {'; '.join(missed)}") if missed else None


async def _count_filled(store: Store, names: list[str]) -> Counter[str]:
    filled: Counter[str] = Counter()
    async for page in pages(store.items, 1000):
        for _, text in page:
            item = msgspec.json.decode(text)
            filled.update(name for name in names if _is_filled(item.get(name)))
    return filled


def _is_filled(value: Any) -> bool:
    return (value.strip() if isinstance(value, str) else value) not in (None, "", [], {})

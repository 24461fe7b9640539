"""The domain key `max_pages`: no more requests are claimed than could still become pages."""

from __future__ import annotations

from crawler.config.settings import Settings
from crawler.engine.calls.output import Output
from crawler.model.task import Task
from crawler.scheduler.outcomes import Skip
from crawler.scheduler.scheduler import Scheduler
from crawler.store.protocol import Store

_PAGES = "pages"  # the group of counts, by domain
OVER_THE_LIMIT = Skip("max_pages", "Its domain has had its `max_pages`")


def count_page(output: Output, task: Task, scheduler: Scheduler) -> None:
    output.count("pages")
    settings = scheduler.settings
    if settings.limits_pages and settings.limits(domain := scheduler.domain_name(task)).max_pages:
        output.count(domain, _PAGES)


async def limit_claims(
    store: Store, settings: Settings, sizes: dict[str, int]
) -> tuple[dict[str, int], set[str]]:
    """How many requests to claim of each domain, and the domains whose requests are skipped.

    Only a domain's holder claims its requests, so the room cannot shrink before they are claimed.
    """
    limits = {name: most for name in sizes if (most := settings.limits(name).max_pages)}
    sizes, full = dict(sizes), set()
    # In this order, a page that another process finishes meanwhile counts twice, and not never.
    claimed, pages = await store.claimed(list(limits)), await store.counts(_PAGES, list(limits))
    for name, most in limits.items():
        if (room := most - pages.get(name, 0)) <= 0:
            full.add(name)
        else:
            sizes[name] = min(sizes[name], room - claimed[name])
    return {name: size for name, size in sizes.items() if size > 0}, full

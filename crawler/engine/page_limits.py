"""The domain key `max_pages`: no more requests are claimed than could still become pages."""

from __future__ import annotations

from crawler.config.settings import Settings
from crawler.scheduler.outcomes import Skip
from crawler.store.protocol import Store

OVER_THE_LIMIT = Skip("max_pages", "Its domain has had its `max_pages`")


async def limit_claims(
    store: Store, settings: Settings, sizes: dict[str, int]
) -> tuple[dict[str, int], set[str]]:
    """How many requests to claim of each domain, and the domains whose requests are skipped.

    Only a domain's holder claims its requests, so the room cannot shrink before they are claimed.
    """
    limits = {name: most for name in sizes if (most := settings.limits(name).max_pages)}
    sizes, full = dict(sizes), set()
    for name, (pages, pending) in (await store.domain_pages(list(limits))).items():
        if pages >= limits[name]:
            full.add(name)
        else:
            sizes[name] = min(sizes[name], limits[name] - pages - pending)
    return {name: size for name, size in sizes.items() if size > 0}, full

"""What `crawl check` says of Scrapy spiders: what is mapped, what differs and what stops."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

import scrapy
from scrapy.settings import Settings

from crawler.cli.loading.targets import open_project
from crawler.cli.options import sources_of
from crawler.extensions.scrapy.finding import Finding, gravest_first
from crawler.extensions.scrapy.findings import findings
from crawler.extensions.scrapy.project import make_bridge
from crawler.model.errors import UsageError
from crawler.model.masking import mask_text, printable


async def check_scrapy_spiders(kinds: Sequence[type[scrapy.Spider]], options: Namespace) -> int:
    """Print the findings, and give the number of spiders that cannot run.

    It is a coroutine because Scrapy's components expect a running loop when they are made.
    """
    settings = open_project(options)
    each = [(kind.name, _rows_of(kind, settings, options)) for kind in kinds]
    shared = set.intersection(*(set(rows) for _, rows in each)) if each[1:] else set()
    if shared:
        _print("Every Scrapy spider", [row for row in each[0][1] if row in shared])
    for name, rows in each:
        if (own := [row for row in rows if row not in shared]) or not shared:
            _print(f"Scrapy spider {name}", own)
    return sum(any(row.kind == "stops" for row in rows) for _, rows in each)


def _rows_of(kind: type[scrapy.Spider], settings: Settings, options: Namespace) -> list[Finding]:
    rows = []
    try:
        try:
            bridge = make_bridge(kind, settings, {})
        except UsageError as error:
            bridge = make_bridge(_without_init(kind), settings, {})
            text = f"checked without its __init__, which may need -a: {error}"
            rows.append(Finding("differs", text))
        rows += findings(bridge)
        sources_of(options, bridge).load()
    except UsageError as error:
        rows.append(Finding("stops", str(error)))
    return rows


def _without_init(kind: type[scrapy.Spider]) -> type[scrapy.Spider]:
    members = {"__init__": scrapy.Spider.__init__, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), members)


def _print(heading: str, rows: list[Finding]) -> None:
    print(f"\n{printable(heading)}")
    for row in gravest_first(rows):
        print(f"  {row.kind:<8} {printable(mask_text(row.text))}")

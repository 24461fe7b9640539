"""What `crawl check` says of Scrapy spiders: what is mapped, what differs and what stops."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Sequence

import scrapy
from scrapy.settings import Settings

from crawler.cli.loading.targets import open_project
from crawler.cli.options import sources_of
from crawler.extensions.scrapy.finding import Finding, gravest_first
from crawler.extensions.scrapy.findings import findings
from crawler.extensions.scrapy.internals import QuickSettings
from crawler.extensions.scrapy.project import make_bridge
from crawler.model.errors import UsageError
from crawler.model.masking import mask_text, printable

_NAMED = 8  # spiders in a heading


async def check_scrapy_spiders(kinds: Sequence[type[scrapy.Spider]], options: Namespace) -> int:
    """Print the findings, and give the number of spiders that cannot run.

    It is a coroutine because Scrapy's components expect a running loop when they are made.
    """
    settings = QuickSettings()
    settings.attributes = open_project(options).attributes
    if not options.verbose:
        logging.disable(logging.INFO)  # spiders and extensions each say something as they are made
    each = [(kind.name, _rows_of(kind, settings, options)) for kind in kinds]
    logging.disable(logging.NOTSET)
    spiders: dict[Finding, list[str]] = {}
    for name, rows in each:
        for row in dict.fromkeys(rows):
            spiders.setdefault(row, []).append(name)
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for row, names in spiders.items():
        # What is only translated is listed for all, or for a spider that is checked alone.
        if row.kind != "mapped" or len(names) == len(each) or len(each) <= _NAMED:
            groups.setdefault(tuple(names), []).append(row)
    for group in sorted(groups, key=lambda group: (-len(group), group)):
        _print(_heading(group, [name for name, _ in each]), groups[group])
    return sum(any(row.kind == "stops" for row in rows) for _, rows in each)


def _heading(names: Sequence[str], everyone: Sequence[str]) -> str:
    if len(names) == 1:
        return f"Scrapy spider {names[0]}"
    if len(names) == len(everyone):
        return "Every Scrapy spider"
    if len(everyone) - len(names) <= _NAMED < len(names):
        return f"Every Scrapy spider but {', '.join(sorted(set(everyone) - set(names)))}"
    more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    return f"Scrapy spiders {', '.join(names[:_NAMED])}{more}"


def _rows_of(kind: type[scrapy.Spider], settings: Settings, options: Namespace) -> list[Finding]:
    rows = []
    try:
        try:
            bridge = make_bridge(kind, settings, {})
        except UsageError as error:
            try:
                bridge = make_bridge(_without_init(kind), settings, {})
            except UsageError:
                raise error from None  # what fails without its __init__ is not the cause
            cause = str(error).removeprefix(f"cannot create {kind.__name__}: ")
            rows.append(Finding("differs", f"checked without its __init__, which raised {cause}"))
        rows += findings(bridge)
        sources_of(options, bridge).load()
    except UsageError as error:
        rows.append(Finding("stops", str(error).replace(f" {kind.__name__}:", " the spider:", 1)))
    return rows


def _without_init(kind: type[scrapy.Spider]) -> type[scrapy.Spider]:
    members = {"__init__": scrapy.Spider.__init__, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), members)


def _print(heading: str, rows: list[Finding]) -> None:
    print(f"\n{printable(heading)}")
    for row in gravest_first(rows):
        print(f"  {row.kind:<8} {printable(mask_text(row.text))}")

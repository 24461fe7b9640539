"""`crawl check`."""

from __future__ import annotations

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crawler.cli.loading.spiders import Found, checked_url
from crawler.cli.loading.targets import every_spider, load_target
from crawler.cli.options import sources_of
from crawler.cli.terminal import print_table, report_error, say
from crawler.config.conflicts import conflicts
from crawler.config.layers import KeyPath
from crawler.config.models import Config, RetrySettings
from crawler.config.settings import Settings
from crawler.config.units import format_duration, format_rate, format_size
from crawler.engine.loop import run_on_fastest_loop
from crawler.extensions.render.finding import find_browser
from crawler.extensions.scrapy.signs import is_bridge, is_scrapy_spider, need_extra
from crawler.model import urls
from crawler.model.errors import UsageError
from crawler.model.masking import mask_data
from crawler.output.observe.summary import plural
from crawler.scheduler.retry.backoff import wait_ranges
from crawler.spider.checking import check_spider

_DURATIONS = ("timeout", "delay", "pause", "window", "cooldown", "after")
_TIMETABLE_ROWS = 20


def check(options: Namespace) -> int:
    if options.schema:
        print(json.dumps(Config.model_json_schema(), indent=2))
        return 0
    spider = load_target(options.spider, {}, options) if options.spider else None
    sources = sources_of(options, spider)
    settings = sources.load()
    domain = settings.domain_of(urls.locate(checked_url(options.url))[1]) if options.url else "*"
    print(f"Settings for {domain if options.url else 'a domain with no entry'}\n")
    print_table(("key", "value", "from"), _rows(settings, domain))
    print()
    print_table(
        ("attempt", "wait before it", "since the first"), _timetable(settings.limits(domain).retry)
    )
    for warning in conflicts(settings):
        say(f"warning: {warning}", logging.WARNING)
    can_run = _check_browser(settings)
    good, bad = _check_spiders(options, spider)
    bad += not can_run
    if not bad:
        say(f"\n{sources.file or 'The settings'} and {plural(good, 'spider')} are valid")
    return UsageError.exit_code if bad else 0


def _check_browser(settings: Settings) -> bool:
    """False if the settings need a browser that is not there."""
    try:
        say(f"\nThe browser for rendering is {find_browser(settings.config.browser)}")
    except UsageError as error:
        if settings.renders:
            report_error(error)
            return False
        say(f"\nNo page can be rendered yet: {error}")  # a spider may still ask for it
    return True


def _check_spiders(options: Namespace, chosen: Any) -> tuple[int, int]:
    """Counts the valid ones and the faults. A chosen Scrapy spider is checked alone."""
    found = Found([(Path(), type(chosen.spider))]) if is_bridge(chosen) else every_spider(options)
    good, stopped, errors = 0, 0, found.errors()
    if theirs := [kind for _, kind in found.spiders if is_scrapy_spider(kind)]:
        need_extra()
        from crawler.cli.check_scrapy import check_scrapy_spiders

        stopped = run_on_fastest_loop(check_scrapy_spiders(theirs, options))
        good = len(theirs) - stopped
    for kind in (kind for _, kind in found.spiders if not is_scrapy_spider(kind)):
        try:
            spider = object.__new__(kind)  # its __init__ may need arguments
            check_spider(spider)
            sources_of(options, spider).load()
            good += 1
        except UsageError as error:
            errors.append(error)
    for fault in errors:
        report_error(fault)
    if stopped:
        report_error(UsageError(f"{plural(stopped, 'Scrapy spider')} cannot run; see `stops`"))
    return good, len(errors) + stopped


def _rows(settings: Settings, domain: str) -> Iterator[tuple[str, str, str]]:
    general = mask_data(settings.config.model_dump(exclude={"defaults", "domains", "proxies"}))
    general["changes"] = settings.config.changes.model_dump()  # its `key` is no secret
    for path, value in _flat(general):
        name = ".".join(map(str, path))
        label = "concurrency (all domains)" if name == "concurrency" else name
        yield label, _shown(name, value), settings.source_of(path) or "default"
    for path, value in _flat(settings.shown(domain)):
        name = ".".join(map(str, path))
        if name == "proxies.count":
            path = path[:1]
        source = settings.source_of(path, domain)
        source = source or (settings.source_of(path) if path[0] == "proxies" else None)
        yield name, _shown(name, value), source or "default"


def _flat(data: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flat(value, (*path, key))
        elif value is not None or key == "rate":
            yield (*path, key), value


def _shown(name: str, value: Any) -> str:
    if name == "rate":
        return format_rate(value or float("inf"))
    if name == "retry.schedule":
        return ", ".join(map(format_duration, value))
    if name in ("max_body", "max_download"):
        return format_size(value)
    if name.endswith(_DURATIONS) and isinstance(value, float):
        return format_duration(value)
    return value if isinstance(value, str) else json.dumps(value)


def _timetable(retry: RetrySettings) -> Iterator[tuple[object, str, str]]:
    least = most = 0.0
    yield 1, "", ""
    for number, (low, high) in zip(range(2, _TIMETABLE_ROWS + 1), wait_ranges(retry), strict=False):
        least, most = least + low, most + high
        yield number, _between(low, high), _between(least, most)
    if retry.attempts > _TIMETABLE_ROWS:
        yield f"and so on, to {retry.attempts:,}", "", ""


def _between(low: float, high: float) -> str:
    return " to ".join(map(format_duration, dict.fromkeys((low, high))))

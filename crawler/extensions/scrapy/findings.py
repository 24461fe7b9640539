"""Says how a Scrapy spider runs here, and gives a run the outputs and limits of its project."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

from scrapy import signals
from scrapy.extensions.closespider import CloseSpider
from scrapy.settings import Settings

from crawler.engine.extension import RunOptions
from crawler.extensions.scrapy import internals
from crawler.extensions.scrapy.bridge import Bridge
from crawler.extensions.scrapy.components import replace, taken_over
from crawler.extensions.scrapy.feeds import feed_findings, feed_outputs
from crawler.extensions.scrapy.finding import Finding, gravest_first
from crawler.extensions.scrapy.settings import SAFE_POSTS, Translation, is_set
from crawler.model.errors import UsageError

__all__ = ["Finding", "apply_to_run", "findings", "take_feeds"]

_LIMITS = {"CLOSESPIDER_ITEMCOUNT": "--max-items", "CLOSESPIDER_PAGECOUNT": "--max-pages"}
# Where our default is not that of Scrapy.
_DEFAULTS = {
    "DOWNLOAD_DELAY": "a domain gets 2 requests a second (`rate`), and not as many as it takes",
    "CONCURRENT_REQUESTS_PER_DOMAIN": "a domain gets 4 requests at once (`concurrency`), not 8",
    "ROBOTSTXT_OBEY": "robots.txt is obeyed (`robots`)",
    "USER_AGENT": "the User-Agent is ours (`user_agent`)",
    "RETRY_TIMES": "a request gets 5 attempts (`retry.max_attempts`), not 3",
    "DOWNLOAD_VERIFY_CERTIFICATES": "certificates are verified (`tls.verify`)",
}
_UNSENT_SIGNALS = {
    "headers_received": ", so every body is read whole",
    "bytes_received": ", so every body is read whole",
    "request_dropped": " for the duplicates that the job filters",
}


def findings(bridge: Bridge) -> list[Finding]:
    """Those that stop the spider come first, and those that are mapped come last."""
    crawler, addon = bridge.crawler, taken_over(bridge.crawler)
    found = [
        *addon.findings,
        *Translation(crawler.settings).findings,
        *(feed_findings(crawler) if addon.writes_feeds else ()),
        *_limits(crawler.settings),
        *_standing_differences(bridge),
    ]
    return gravest_first(dict.fromkeys(found))


def apply_to_run(bridge: Bridge, run_options: RunOptions) -> None:
    """What the command gave stands. Raises one UsageError with all that stops the spider."""
    if stops := [f"  {one.text}" for one in findings(bridge) if one.kind == "stops"]:
        raise UsageError("\n".join([f'the spider "{bridge.name}" cannot run here:', *stops]))
    crawler, config = bridge.crawler, run_options.settings.config
    if crawler.settings["USER_AGENT"]:
        replace(crawler.settings, "USER_AGENT", config.user_agent)  # the config may have one too
    run_options.cache = run_options.cache or Translation(crawler.settings).cache
    _apply_limits(bridge, run_options)
    if taken_over(crawler).writes_feeds and not run_options.worker:
        given = {Path(output.name).resolve() for output in run_options.outputs}
        feeds = feed_outputs(crawler, config.csv_formula_guard)
        run_options.outputs += [feed for feed in feeds if feed.path not in given]


def take_feeds(bridge: Bridge, outputs: list[str]) -> list[str]:
    """Make feeds of the outputs that name one of Scrapy's formats, and give the others."""
    settings, others = bridge.crawler.settings, []
    feeds, known = settings.getdict("FEEDS"), settings.getwithbase("FEED_EXPORTERS")
    for output in outputs:
        uri, _, kind = output.rpartition(":")
        if not (uri and known.get(kind)):
            uri, kind = output, Path(output).suffix[1:]
            if not settings["FEED_EXPORTERS"].get(kind):
                others.append(output)
                continue
        feeds["stdout:" if uri == "-" else uri] = {"format": kind, "overwrite": uri != "-"}
    if others != outputs and not taken_over(bridge.crawler).writes_feeds:
        raise UsageError("-o FILE:FORMAT needs Scrapy's FeedExporter, which the project turns off")
    replace(settings, "FEEDS", feeds)
    return others


def _apply_limits(bridge: Bridge, options: RunOptions) -> None:
    """Scrapy's extension runs too, for the reason that it gives. Ours hold across processes."""
    if (extension := bridge.crawler.get_extension(CloseSpider)) is None:
        return
    limits = extension.close_on
    given = {
        "itemcount": options.max_items,
        "pagecount": options.max_pages,
        "timeout": options.max_time,
    }
    limits |= {name: math.inf for name, limit in given.items() if limit and limits[name]}
    options.max_items = options.max_items or max(limits["itemcount"], 0) or None
    options.max_pages = options.max_pages or max(limits["pagecount"], 0) or None


def _limits(settings: Settings) -> Iterator[Finding]:
    for name in sorted(settings):
        if name.startswith("CLOSESPIDER_") and settings[name] not in (0, "0", None):
            if name in _LIMITS:
                yield Finding("mapped", f"{name} is {_LIMITS[name]} {settings[name]}")
            else:
                yield Finding("mapped", f"{name} stops the run, as in Scrapy")


def _standing_differences(bridge: Bridge) -> Iterator[Finding]:
    settings = bridge.crawler.settings
    if not bridge.settings.get("defaults", {}).get("safe_posts"):
        yield Finding(
            "differs",
            "a POST that may have been acted on is not retried, but kept as a dead letter. If "
            f"the spider's POSTs only read, set {SAFE_POSTS} to True, or to a list of domains",
        )
    yield Finding(
        "differs",
        "limits are kept: retries wait and count towards a domain's rate, Retry-After and "
        "Crawl-delay are obeyed, and a domain that keeps failing is paused",
    )
    for name, text in _DEFAULTS.items():
        if not is_set(settings, name):
            yield Finding("differs", f"{name} is not set, so by default {text}")
    for name, effect in _UNSENT_SIGNALS.items():
        if internals.has_listener(bridge.crawler, getattr(signals, name)):
            yield Finding("differs", f"the signal {name} is not sent{effect}")
    if settings["FEED_EXPORT_FIELDS"]:
        yield Finding("differs", "FEED_EXPORT_FIELDS: for -o, only in the form FILE:FORMAT")

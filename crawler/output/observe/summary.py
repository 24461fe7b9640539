"""A job's figures in words, and what to type next."""

from __future__ import annotations

from collections import Counter

from crawler.config.settings import Settings
from crawler.config.units import format_duration, format_rate
from crawler.model.masking import mask_text, printable
from crawler.output.observe.status import DomainStatus, Rendering, Status
from crawler.store.facts import read_facts
from crawler.store.history import DROPPED_PATTERNS
from crawler.store.letters import decode_letter, read_letters
from crawler.store.protocol import Store

_SKIPS = {
    "robots": "robots.txt",
    "offsite": "off-site",
    "private": "private address",
    "replaced": "replaced by another request",
    "pattern": "--allow or --deny",
    "not_html": "not HTML",
    "action": "action links",
    "view": "views",
    "copy": "copies",
}
_ALL_SKIPPED = {
    "not_html": "the start URLs are not HTML pages; --files saves such files",
    "robots": "robots.txt does not allow the start URLs",
    "offsite": "the start URLs lie, or redirect, outside the spider's domains",
    "private": "the URLs lead to private addresses; see `allow_private`",
}
_SAMPLED_DIVERSIONS = 1000
_NAMED_PAGES = 3
_NAMED_PATTERNS = 10
_ENOUGH_TO_TELL = 6  # requests that waited for a limit
_NEAR_LIMIT = 0.8  # of a domain's rate


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figures(status: Status) -> list[str]:
    skipped = dict(status.skipped)
    duplicates = skipped.pop("duplicate", 0)
    rows = {
        "arguments": arguments(status),
        "stopped early": status.stop_reason,
        "pages": f"{status.pages:,}",
        "items": f"{status.items:,}",
        "dropped": status.dropped_items and f"{status.dropped_items:,} by pipelines",
        "queued": status.queued and f"{status.queued:,}",
        "requests": _split({k.replace("_", " "): n for k, n in status.requests.items()}),
        "rendered": rendering_figures(status.rendering),
        "retries": _split(status.retries),
        "Retry-After": status.retry_after_waits and plural(status.retry_after_waits, "wait"),
        "skipped": _split({_SKIPS.get(k, k): n for k, n in skipped.items()}),
        "duplicates": duplicates and f"{duplicates:,}",
        "dead letters": _split(status.dead_letters),
        "cache": status.cache_hits
        and f"{plural(status.cache_hits, 'hit')}, mean age {format_duration(status.cache_age)}",
        "unchanged": status.cache_unchanged and plural(status.cache_unchanged, "page"),
        "archived": status.archived and plural(status.archived, "exchange"),
        "replayed": status.replayed and plural(status.replayed, "answer"),
    }
    if run := status.comparison:
        counts = ", ".join(f"{name}: {count:,}" for name, count in run.changes.items())
        rows[f"run {run.run}"] = f"no changes written: {run.rejected}" if run.rejected else counts
        rows["not compared"] = run.keyless and (
            f"{plural(run.keyless, 'item')} without the key, such as {run.keyless_examples[0]}"
        )
        rows["ambiguous"] = run.conflicts and (
            f"{plural(run.conflicts, 'key')} shared by items that differ, such as "
            + ", ".join(run.conflict_examples)
        )
    lines = [f"  {name:<13} {value}" for name, value in rows.items() if value]
    for place, (name, count) in enumerate(status.counters.items()):
        lines.append(f"  {'' if place else 'counters':<13} {name}: {count:,}")
    return lines


def arguments(status: Status) -> str:
    return printable(", ".join(f"{name}={value}" for name, value in status.arguments.items()))


def rendering_figures(rendering: Rendering) -> str:
    """Empty for a job that has not rendered."""
    pages, parts = rendering.pages, []
    if pages or rendering.open_pages:
        parts.append(plural(pages, "page"))
    if pages:
        seconds, requests = rendering.seconds / pages, rendering.requests / pages
        parts.append(f"{seconds:,.2f} s and {requests:,.1f} requests a page")
    if rendering.open_pages:
        parts.append(f"{rendering.open_pages:,} open")
    return ", ".join(parts)


def shell_note(status: Status) -> str | None:
    shells = status.shells
    if not shells.found or status.rendering.pages:
        return None
    what = "was an empty shell" if shells.found == 1 else "were empty shells"
    example = f", such as {shells.first}" if shells.first else ""
    return (
        f"{shells.found:,} of {plural(shells.checked, 'page')} checked {what} for scripts to "
        f"fill{example}. To run the scripts, start the crawl over with `--render`."
    )


def _split(counts: dict[str, int]) -> str:
    parts = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    return parts and f"{sum(counts.values()):,} ({parts})"


def all_failed(status: Status) -> bool:
    return not status.pages and bool(status.dead_letters)


async def why_no_items(status: Status, store: Store) -> str:
    for _, text in await store.letters(0, 1):
        letter = decode_letter(text)
        if all_failed(status) or letter.reason in ("callback_error", "invalid_item"):
            lead = (
                "every request failed" if all_failed(status) else "the spider failed on its pages"
            )
            return mask_text(f"{lead}. {letter.task.spec.url}: {letter.explanation}")
    if status.dropped_items:
        return "the pipelines dropped every item"
    if status.pages and shell_note(status) and status.shells.found >= status.shells.checked / 2:
        return "the pages arrived empty"
    reason = next((why for name, why in _ALL_SKIPPED.items() if status.skipped.get(name)), None)
    # Each of a site's pages gives an item, so those that were handled are other files.
    if reason and (not status.pages or (await read_facts(store)).site):
        return reason
    if status.pages:
        return (
            f"the spider yielded no item from {plural(status.pages, 'page')}; if it should have, "
            "try its selectors in `crawl shell URL`"
        )
    return "it stopped before its first page" if status.queued else "the spider made no request"


async def _diversion_notes(status: Status, store: Store, flags: str) -> list[str]:
    """Name the pages that the `diverted` letters were redirected to."""
    if not (count := status.dead_letters.get("diverted")):
        return []
    pages: Counter[str] = Counter()
    async for _, letter in read_letters(store):
        if letter.diverted_to:
            pages[letter.diverted_to] += 1
            if pages.total() >= min(count, _SAMPLED_DIVERSIONS):
                break
    named = ", ".join(mask_text(url) for url, _ in pages.most_common(_NAMED_PAGES))
    more = " and others" if len(pages) > _NAMED_PAGES else ""
    return [
        f"Redirects took {plural(count, 'request')} to {named}{more}, likely a login or consent "
        f"page. Once the spider gets past it: crawl dlq replay {flags} --reason diverted"
    ]


async def dropped_patterns(store: Store) -> list[tuple[str, str]]:
    """Each with an example, the plainest first."""
    (dropped,) = await store.namespaces(DROPPED_PATTERNS)
    return [(mask_text(one), mask_text(dropped[one])) for one in sorted(sorted(dropped), key=len)]


async def notes(status: Status, store: Store, flags: str) -> list[str]:
    return [*await _pattern_notes(store), *await _diversion_notes(status, store, flags)]


async def _pattern_notes(store: Store) -> list[str]:
    if not (dropped := await dropped_patterns(store)):
        return []
    more = len(dropped) - _NAMED_PATTERNS
    return [
        "These URL patterns kept giving nothing new, and were dropped. --every-link follows them:",
        *(f"  {printable(pattern)}" for pattern, _ in dropped[:_NAMED_PATTERNS]),
        *[f"  and {more:,} more"] * (more > 0),
    ]


def is_most(waited: int, sent: int) -> bool:
    return waited >= max(_ENOUGH_TO_TELL, sent / 2)


def is_held_back(domain: DomainStatus) -> bool:
    is_welcome = not domain.refusals or domain.refused_for == "background"
    return is_welcome and is_most(domain.paced, domain.sent)


def is_cpu_bound(status: Status, before: Status | None = None) -> bool:
    """Whether most requests, since `before`, were made with a core busy and below their rate."""
    busy, made = _cpu_counts(status)
    at_rate = sum(
        d.sent if d.limit and max(d.rate, d.sustained) >= _NEAR_LIMIT * d.limit else d.slowed
        for d in status.domains
    )
    busy_before, made_before = _cpu_counts(before) if before else (0, 0)
    return is_most(busy - busy_before, made - made_before) and not is_most(at_rate, made)


def _cpu_counts(status: Status) -> tuple[int, int]:
    return status.limited_by.get("cpu", 0), sum(status.requests.values()) + status.cache_hits


def workers_flag(status: Status) -> str | None:
    """The flag that gives a crawl more cores. None if it has them all."""
    more = min(status.cores, max(4, 2 * status.workers))
    return f"--workers {more}" if more > status.workers else None


def cpu_note(status: Status, before: Status | None = None) -> str | None:
    flag = workers_flag(status) if is_cpu_bound(status, before) else None
    return flag and f"The crawl is bound by its CPU; {flag} would use more cores"


def default_rate_note(status: Status, settings: Settings) -> str | None:
    if is_cpu_bound(status):
        return None
    for domain in filter(is_held_back, status.domains):
        if settings.source_of(("rate",), domain.name) is None:
            return (
                f"{domain.name} was held back by the default rate of "
                f"{format_rate(settings.limits(domain.name).rate)}. If it can take more, raise "
                f"`rate` in config.yaml, or add -s domains.{domain.name}.rate=10"
            )
    return None


def next_steps(status: Status, flags: str, exported: bool) -> list[str]:
    """`flags` are those that lead another command to the same job."""
    steps = []
    if status.state == "stopped" and status.command and not status.comparison:
        steps.append(f"Resume with: {status.command}")
    if status.dead_letters:
        steps.append(f"See what failed: crawl dlq list {flags}")
    if status.skipped.keys() & {"action", "view", "copy", "not_html"}:
        steps.append(f"See what was left out: crawl skipped {flags}")
    if status.items and not exported:
        steps.append(f"Get the items: crawl export {flags} -o items.jsonl")
    return steps or [f"See how it went: crawl report {flags} -o report.html"]

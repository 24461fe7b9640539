"""What a job's figures suggest for its config."""

from __future__ import annotations

import json

from crawler.config.units import format_rate
from crawler.observe.status import DomainStatus, Status
from crawler.observe.summary import is_held_back, plural

_MARGIN = 0.9
_ENOUGH_REFUSALS = 3
_ENOUGH_REQUESTS = 20
_FOR_LETTERS = {
    "too_large": "Some pages were too large; raise `max_body`, then replay them.",
    "host_down": "Some hosts stayed down; `crawl dlq replay --reason host_down` tries them again.",
    "exhausted": "Some pages ran out of attempts; replay them, or give `retry` a `schedule`.",
    "callback_error": "The spider raised on some pages; `crawl dlq show ID` has each traceback.",
    "invalid_item": "Some items were not valid; `crawl dlq show ID` names the field.",
    "unsafe": "Some requests may have been acted on; check with the site before replaying them.",
}


def advise(status: Status) -> tuple[list[str], str]:
    """Sentences, and YAML to paste."""
    sentences, entries = [], []
    for domain in status.domains:
        if found := _for_domain(domain):
            sentences.append(f"{domain.name} {found[0]}")
            entries += [f"  {json.dumps(domain.name)}: {{{found[1]}}}"] if found[1] else []
    sentences += [text for reason, text in _FOR_LETTERS.items() if reason in status.dead_letters]
    return sentences, "\n".join(["domains:", *entries]) if entries else ""


def _for_domain(domain: DomainStatus) -> tuple[str, str] | None:
    if not domain.sustained:
        return None
    sustained = format_rate(domain.sustained)
    if domain.refusals >= _ENOUGH_REFUSALS:
        rate = min(domain.sustained, domain.configured or domain.sustained) * _MARGIN
        refused = plural(domain.refusals, "request")
        return (
            f"sustained {sustained}, and refused {refused} above that.",
            f"rate: {format_rate(rate)}",
        )
    if is_held_back(domain) and domain.configured:
        text = f"sustained {sustained} with no refusal; our own limit held it back."
        return (
            f"{text} If its owner allows it, try twice that.",
            f"rate: {format_rate(2 * domain.configured)}",
        )
    if domain.sent >= _ENOUGH_REQUESTS:
        return f"sustained {sustained} while it was up.", f"rate: {format_rate(domain.sustained)}"
    return None

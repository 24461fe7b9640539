"""What a job's figures suggest for its config."""

from __future__ import annotations

import json

from crawler.config.units import format_rate
from crawler.output.observe.status import DomainStatus, Status
from crawler.output.observe.summary import is_cpu_bound, is_held_back, is_most, plural, workers_flag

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
    "render": "Some pages could not be rendered whole; `crawl dlq list --reason render` says why.",
}


def advise(status: Status) -> tuple[list[str], str]:
    """Sentences, and YAML to paste."""
    shortage = _shortage(status)
    sentences, entries = [_for_shortage(shortage, status)] if shortage else [], []
    for domain in status.domains:
        if domain.background:
            sentences.append(
                f"{domain.name} refused about {domain.background:.0%} of requests whatever their "
                "rate. A lower `rate` would not help with those."
            )
        if found := _for_domain(domain, shortage):
            sentences.append(f"{domain.name} {found[0]}")
            entries += [f"  {json.dumps(domain.name)}: {{{found[1]}}}"] if found[1] else []
    sentences += [text for reason, text in _FOR_LETTERS.items() if reason in status.dead_letters]
    return sentences, "\n".join(["domains:", *entries]) if entries else ""


def _shortage(status: Status) -> str | None:
    """What the whole crawl ran short of. Without CPU the slots fill up too, so that comes first."""
    sent = sum(status.requests.values())
    if sent + status.cache_hits < _ENOUGH_REQUESTS:
        return None
    if is_cpu_bound(status):
        return "cpu"
    if is_most(sum(d.paced + d.slowed for d in status.domains), sent):
        return None
    return "concurrency" if is_most(status.limited_by.get("concurrency", 0), sent) else None


def _for_shortage(shortage: str, status: Status) -> str:
    if shortage == "concurrency":
        return (
            "The global `concurrency` held the crawl back: most requests waited for one of its "
            "slots. Raise it at the top of config.yaml, or with `-s concurrency=N`."
        )
    if flag := workers_flag(status):
        return (
            "CPU held the crawl back: it kept a core busy for most requests. Use more cores with "
            f"`{flag}`, or make the callbacks cheaper."
        )
    return "CPU held the crawl back, with no core to spare. Make the callbacks cheaper."


def _for_domain(domain: DomainStatus, shortage: str | None) -> tuple[str, str] | None:
    if not domain.sustained:
        return None
    sustained = f"sustained {format_rate(domain.sustained)}"
    taken = domain.sustained / (1 - domain.background)  # what it refused by chance was no load
    if domain.refused_for == "connections":
        text = (
            f"{sustained}, and refused more than {plural(domain.concurrency, 'request')} at once."
        )
        return text, f"concurrency: {domain.concurrency}"
    if domain.refusals >= _ENOUGH_REFUSALS and domain.refused_for != "background":
        entry = f"rate: {format_rate(min(taken, domain.configured or taken) * _MARGIN)}"
        refused = f"{sustained}, and refused {plural(domain.refusals, 'request')}"
        if domain.refused_for == "rate":
            return f"{refused}{', more' if domain.background else ''} above that.", entry
        return f"{refused}. The crawl did not show if the rate was why; if so, set `{entry}`.", ""
    if shortage != "cpu" and is_held_back(domain) and domain.configured:
        clean = "" if domain.refusals else " with no refusal"
        text = f"{sustained}{clean}; our own limit held it back."
        return (
            f"{text} If its owner allows it, try twice that.",
            f"rate: {format_rate(2 * domain.configured)}",
        )
    if shortage != "cpu" and domain.concurrency and is_most(domain.crowded, domain.sent):
        text = (
            f"{sustained}; its `concurrency` of {domain.concurrency} held it back, at "
            f"{domain.latency * 1000:,.0f} ms an answer. If its owner allows it, try twice that."
        )
        return text, f"concurrency: {2 * domain.concurrency}"
    if domain.sent >= _ENOUGH_REQUESTS and not (shortage or domain.background):
        return f"{sustained} while it was up.", f"rate: {format_rate(domain.sustained)}"
    return None

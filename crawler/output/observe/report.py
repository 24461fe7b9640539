"""One self-contained HTML page about a job. It has no script, and loads nothing."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from crawler.config.units import format_rate
from crawler.model.masking import mask_text, printable
from crawler.output.observe.advice import advise
from crawler.output.observe.chart import timeline
from crawler.output.observe.status import Rendering, Status, read_status
from crawler.output.observe.summary import arguments, dropped_patterns, shell_note
from crawler.store.history import OUTCOMES, ProxyState, band_limit, decode_event, decode_proxy
from crawler.store.letters import iso_time, read_letters
from crawler.store.protocol import Store

_ROWS = 50  # in each table
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


async def render_report(store: Store) -> str:
    status = await read_status(store, _ROWS)
    events = [decode_event(text) for text in await store.events()]
    shown = [name for name in OUTCOMES if name in status.requests] + ["outage", "pause"]
    legend = "".join(f'<i class="{name}"></i>{name.replace("_", " ")}' for name in shown)
    chart = timeline(await store.counts("timeline"), events)
    changes = [(iso_time(e.at)[11:19], e.subject, e.text) for e in events[-_ROWS:]]
    dropped = await dropped_patterns(store)
    sections = {
        "Dropped URL patterns": _table(("pattern", "such as"), dropped[:_ROWS]),
        "Changes": _runs(status),
        "Counters": _table(("counter", "count"), status.counters.items()),
        "Requests over time": f'{chart}<p class="legend">{legend}</p>',
        "Advice": _advice(status),
        "Latency": _latency(await store.counts("latency")),
        "Rendering": _rendering(status.rendering),
        "Domains": _domains(status),
        "Proxies": await _proxies(store),
        "Dead letters": await _letters(store, status),
        "Latest changes of state": _table(("time (UTC)", "of", "what"), changes),
    }
    body = "\n".join(f"<h2>{title}</h2>\n{html}" for title, html in sections.items() if html)
    style = (files(__package__) / "report.css").read_text()
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<meta name="viewport" content="width=device-width">\n'
        f"<title>{_text(status.job)}: crawl report</title>\n<style>{style}</style>\n"
        f"<h1>{_text(status.job)}</h1><p>{_text(_about(status))}</p>\n"
        f"{_tiles(status)}\n{body}\n</html>\n"
    )


def _about(status: Status) -> str:
    given = f". Arguments: {arguments(status)}" if status.arguments else ""
    stop = f". It stopped early: {status.stop_reason}" if status.stop_reason else ""
    return f"Spider {status.spider}, {status.state}{stop}{given}"


def _text(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else escape(printable(mask_text(str(value))))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        kind = ' class="long"' if len(str(value)) > 30 else ""
        return f"<td{kind}>{_text(value)}</td>"

    body = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    head = "".join(f"<th>{_text(name)}</th>" for name in header)
    return body and f"<table><tr>{head}</tr>\n{body}</table>"


def _tiles(status: Status) -> str:
    counts = {
        "pages": status.pages,
        "items": status.items,
        "requests": sum(status.requests.values()),
        "retries": sum(status.retries.values()),
        "queued": status.queued,
        "dead letters": sum(status.dead_letters.values()),
    }
    tiles = "".join(f"<div><b>{n:,}</b><span>{name}</span></div>" for name, n in counts.items())
    return f'<div class="tiles">{tiles}</div>'


def _runs(status: Status) -> str:
    header = "run", "ended (UTC)", "items", "added", "changed", "removed", "unconfirmed", "note"
    rows = []
    for run in reversed(status.runs):
        counts = [""] * 4 if run.rejected else run.changes.values()
        odd = {"without the key": run.keyless, "keys shared": run.conflicts}
        note = run.rejected or ", ".join(f"{n:,} {what}" for what, n in odd.items() if n)
        rows.append((run.run, iso_time(run.at)[:16].replace("T", " "), run.items, *counts, note))
    return _table(header, rows)


def _advice(status: Status) -> str:
    sentences, yaml = advise(status)
    sentences += filter(None, [shell_note(status)])
    listed = "".join(f"<li>{_text(sentence)}</li>" for sentence in sentences)
    listed = re.sub(r"`([^`<]+)`", r"<code>\1</code>", listed)
    return listed and f"<ul>{listed}</ul>" + (yaml and f"<pre>{escape(yaml, quote=False)}</pre>")


def _latency(counts: dict[str, int]) -> str:
    bands = sorted((int(band), count) for band, count in counts.items())
    if not bands:
        return ""
    running = list(itertools.accumulate(count for _, count in bands))
    shares = {"median": 0.5, "90th percentile": 0.9, "99th percentile": 0.99, "slowest": 1}
    found = (
        next(i for i, n in enumerate(running) if n >= s * running[-1]) for s in shares.values()
    )
    return _table(list(shares), [[f"≤ {band_limit(bands[i][0]) * 1000:,.0f} ms" for i in found]])


def _rendering(rendering: Rendering) -> str:
    if not (rendering.pages or rendering.open_pages):
        return ""
    pages = rendering.pages or 1
    means = f"{rendering.seconds / pages:,.2f} s", f"{rendering.requests / pages:,.1f}"
    header = "pages rendered", "pages open", "time a page", "requests a page"
    return _table(header, [(rendering.pages, rendering.open_pages, *means)])


def _domains(status: Status) -> str:
    header = "domain", "sent", "retries", "429 and 503", "rate set", "sustained", "queued"
    rows = []
    for d in status.domains:
        rates = format_rate(d.configured or float("inf")), d.sustained and format_rate(d.sustained)
        rows.append((d.name, d.sent, d.retries, d.refusals, rates[0], rates[1] or "", d.queued))
    return _table(header, rows)


async def _proxies(store: Store) -> str:
    states = {
        name: decode_proxy(text) for name, text in (await store.namespaces("proxies"))[0].items()
    }
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter, {n: Counter() for n in states})
    for key, count in (await store.counts("identities")).items():
        name, _, outcome = key.rpartition(" ")
        counts[name][outcome] = count
    rows = []
    for name, own in counts.items():
        rests, fault = own.pop("rests", 0), states.get(name, ProxyState()).fault
        state = f"dead: {fault}" if fault else "was blocked" if rests else "working"
        rows.append((name, own.total(), own["ok"], own["blocked"], own["no_answer"], rests, state))
    rows.sort(key=lambda row: (row[-1] == "working", row[0]))
    return _table(("proxy", "sent", "ok", "blocked", "no answer", "rests", "state"), rows[:_ROWS])


async def _letters(store: Store, status: Status) -> str:
    rows = []
    async for id, one in read_letters(store):
        rows.append((id, one.reason, one.task.spec.url, one.explanation))
        if len(rows) == _ROWS:
            break
    more = sum(status.dead_letters.values()) - len(rows)
    note = f"<p>And {more:,} more; see <code>crawl dlq list</code>.</p>" if more > 0 else ""
    return _table(("id", "reason", "URL", "why"), rows) + note

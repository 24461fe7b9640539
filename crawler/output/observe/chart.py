"""Requests over time, as SVG."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from html import escape

from crawler.model.masking import printable
from crawler.store.history import OUTCOMES, Event

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 240, 50, 10, 24
_MOST_BARS = 150
_MARKED = {"open": "outage", "down": "outage", "pause": "pause"}
_MOST_MARKS = 200


def timeline(counts: dict[str, int], events: list[Event]) -> str:
    slots = [(int(a), int(w), name, n) for key, n in counts.items() for a, w, name in [key.split()]]
    if not slots:
        return "<p>No request has been sent.</p>"
    first, last = min(slot[0] for slot in slots), max(slot[0] + slot[1] for slot in slots)
    widest = max(slot[1] for slot in slots)
    step = widest * math.ceil((last - first) / _MOST_BARS / widest)
    first -= first % widest
    bars: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for at, _, name, count in slots:
        bars[(at - first) // step][name] += count
    span = (max(bars) + 1) * step
    tallest, floor = max(bar.total() for bar in bars.values()), _HEIGHT - _BOTTOM

    def x(at: float) -> float:
        return _LEFT + (_WIDTH - _LEFT) * min(max((at - first) / span, 0), 1)

    shapes = list(_marks(events, x, floor))
    for index, bar in bars.items():
        left, y = x(first + index * step), float(floor)
        width = (x(first + (index + 1) * step) - left) * 0.85
        for name in filter(bar.get, OUTCOMES):
            y -= (height := (floor - _TOP) * bar[name] / tallest)
            shapes.append(_box(name, left, y, width, height, f"{bar[name]:,} {name}"))
    for share in 0, 0.5, 1:
        label = f"{tallest * share / step:,.4g}/s"
        shapes.append(_text(_LEFT - 6, floor - (floor - _TOP) * share + 4, "end", label))
    for share, anchor in (0, "start"), (0.5, "middle"), (1, "end"):
        moment = datetime.fromtimestamp(first + span * share, UTC)
        label = moment.strftime("%H:%M:%S UTC" if span < 86400 else "%d %b %H:%M UTC")
        shapes.append(_text(x(first + span * share), _HEIGHT - 6, anchor, label))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Requests over time">'
        f"{''.join(shapes)}</svg>"
    )


def _marks(events: list[Event], x: Callable[[float], float], floor: float) -> Iterator[str]:
    for event in [e for e in events if e.kind in _MARKED and e.until][-_MOST_MARKS:]:
        left, right = x(event.at), x(event.until or event.at)
        title = f"{event.subject}: {event.text}"
        yield _box(_MARKED[event.kind], left, _TOP, max(right - left, 2), floor - _TOP, title)


def _box(kind: str, x: float, y: float, width: float, height: float, title: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" {place}><title>{escape(printable(title))}</title></rect>'


def _text(x: float, y: float, anchor: str, label: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{label}</text>'

"""Durations, rates and sizes, as people write them and as we print them."""

from __future__ import annotations

import math
import re

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {
    **dict.fromkeys(["ms"], 0.001),
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}
_BYTES = {"": 1, "b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40}
_LONGEST = 3650 * 86400


def parse_duration(value: object) -> float:
    seconds = _measure(value, _SECONDS)
    if seconds is None or seconds > _LONGEST:
        raise ValueError(
            f"{value!r} is not a duration of up to ten years; write seconds, or 500ms, 30s, 5m, "
            "2h, 7d"
        )
    return seconds


def parse_rate(value: object) -> float:
    """Requests a second."""
    count: object = value
    seconds: float | None = 1.0
    if isinstance(value, str):
        if value.strip().lower() == "unlimited":
            return math.inf
        count, slash, period = value.partition("/")
        if slash:
            seconds = _measure(f"1{period}" if period.strip().isalpha() else period, _SECONDS)
    requests = _measure(count, {"": 1})
    if not requests or not seconds:
        raise ValueError(
            f"{value!r} is not a rate; write a number a second above 0, or 30/min, 1000/h, "
            "unlimited"
        )
    return requests / seconds


def parse_size(value: object) -> int:
    size = _measure(value.lower().replace("ib", "b") if isinstance(value, str) else value, _BYTES)
    if size is None or size < 1:
        raise ValueError(f"{value!r} is not a size; write bytes, or 500KB, 32MB, 2GB")
    return int(size)


def _measure(value: object, units: dict[str, float] | dict[str, int]) -> float | None:
    amount = math.nan
    if isinstance(value, str):
        found = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", value.strip().lower(), re.ASCII)
        if found and found[2] in units:
            amount = float(found[1]) * units[found[2]]
    elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
        amount = float(value)
    return amount if 0 <= amount < math.inf else None


def format_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{_round(seconds / size)} {unit}"
    return f"{_round(seconds)} s"


def format_rate(rate: float) -> str:
    if rate == math.inf:
        return "unlimited"
    if rate >= 1:
        return f"{_round(rate)}/s"
    return f"{_round(rate * 60)}/min" if rate * 60 >= 1 else f"{_round(rate * 3600)}/h"


def format_size(size: float) -> str:
    for unit in ("GB", "MB", "KB"):
        if size >= _BYTES[unit.lower()]:
            return f"{_round(size / _BYTES[unit.lower()])} {unit}"
    return f"{size:.0f} B"


def _round(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{round(number, 1 if number >= 1 else 2):g}"

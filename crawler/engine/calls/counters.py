"""The spider's own counters. What a call counts is kept with the call, until it is committed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from crawler.engine.calls.guard import CALL
from crawler.model.masking import mask_text, printable

MOST_COUNTERS = 200

_LONGEST_NAME = 100
_LARGEST_AMOUNT = 10**12  # Redis adds in doubles, which must stay exact


def count(name: str, amount: int = 1) -> None:
    """Add to a counter of the spider's own. Outside a crawl, as in a test, nothing is counted.

    Counts are saved with the call's output, so they are exact after a crash. A job can have 200.
    """
    if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_NAME:
        raise ValueError(f"a counter's name is text of 1 to {_LONGEST_NAME} characters")
    if not isinstance(amount, int) or not 0 <= amount <= _LARGEST_AMOUNT:
        raise ValueError(f"count() adds a whole number from 0 to {_LARGEST_AMOUNT:,}")
    call = CALL.get(None)
    if call and call.counters and amount:
        name = call.counters.admit(name)
        if call.has_ended:  # this is a task that the call left running
            call.counters.add({name: amount})
        else:
            call.counts = call.counts or Counter()
            call.counts[name] += amount


class Counters:
    """The names in use. `add` takes counts that belong to no page."""

    def __init__(self, add: Callable[[dict[str, int]], None]) -> None:
        self.add = add
        self._names: set[str] = set()

    def restore(self, names: Iterable[str]) -> None:
        self._names.update(names)

    def admit(self, name: str) -> str:
        """The name as it is kept, which is fit to show."""
        if name not in self._names:
            name = printable(mask_text(name))
            if name not in self._names and len(self._names) >= MOST_COUNTERS:
                raise ValueError(
                    f'"{name}" is one counter too many: a job has up to {MOST_COUNTERS}. Keep '
                    "values such as URLs and ids out of their names"
                )
            self._names.add(name)
        return name

import asyncio
from types import SimpleNamespace

import pytest

from crawler.engine import time_slices


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(time_slices, "time", clock)
    return clock


async def test_slow_callbacks_run_in_order_and_let_the_loop_turn_between_them(clock):
    slices, events = time_slices.TimeSlices(), []

    async def callback(number):
        await slices.enter()
        events.append(number)
        clock.now += 1

    callbacks = asyncio.gather(*map(callback, range(20)))
    while not callbacks.done():
        events.append("loop")
        await asyncio.sleep(0)
    assert [event for event in events if event != "loop"] == list(range(20))
    assert all(events[events.index(number) - 1] == "loop" for number in range(20))


async def test_a_cancelled_wait_holds_nobody_up(clock):
    slices = time_slices.TimeSlices()

    async def callback():
        await slices.enter()
        clock.now += 1

    *cancelled, last = [asyncio.create_task(callback()) for _ in range(10)]
    while not slices.waiting:
        await asyncio.sleep(0)
    for task in cancelled:
        task.cancel()
    await last
    assert slices.waiting == 0

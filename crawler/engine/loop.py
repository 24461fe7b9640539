"""The event loop: uvloop, except on Windows."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from crawler.model.errors import is_from_a_signal

Result = TypeVar("Result")


def run_on_fastest_loop(work: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        factory = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as factory
    # With a factory, the runner leaves the thread's current loop and the policy as they are.
    with asyncio.Runner(loop_factory=factory) as runner:
        main = runner.get_loop().create_task(work)
        while True:
            try:
                return runner.run(_result_of(main))
            except (SystemExit, KeyboardInterrupt) as error:
                # asyncio lets these two stop the loop from any task, such as one that a callback
                # has started. That callback still gets the exception when the loop goes on.
                if main.done() or is_from_a_signal(error):
                    raise


async def _result_of(task: asyncio.Task[Result]) -> Result:
    return await task

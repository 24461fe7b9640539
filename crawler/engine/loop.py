"""The event loop: uvloop, except on Windows."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_on_fastest_loop(work: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        factory = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as factory
    # With a factory, the runner leaves the thread's current loop and the policy as they are.
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(work)

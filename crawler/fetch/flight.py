"""The attempt that the current task is making, for the hooks that aiohttp calls on the way."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


class Recalled(Exception):
    """The request was stopped just before it was written."""


class PrivateAddress(Exception):
    """The request would have gone to a private address."""


@dataclass(slots=True)
class Flight:
    depart: Callable[[], Awaitable[bool]]  # waits for leave to write the request
    guarded: bool  # it must not reach a private address
    direct: bool
    deadline: Any = None  # the attempt's asyncio.Timeout
    connection: Any = None
    private: bool = False
    sent: bool = False


FLIGHT: ContextVar[Flight] = ContextVar("flight")

"""The attempt that the current task is making, which the resolver must know of too."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct


class Recalled(Exception):
    """The request was stopped just before it was written."""


class PrivateAddress(Exception):
    """The request would have gone to a private address."""


class Flight(Struct):
    depart: Callable[[], Awaitable[bool]]  # waits for leave to write the request
    guarded: bool  # it must not reach a private address
    direct: bool
    deadline: Any = None  # the attempt's asyncio.Timeout
    private: bool = False
    sent: bool = False


FLIGHT: ContextVar[Flight] = ContextVar("flight")

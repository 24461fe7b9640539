"""What the shared SQL asks of a database."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

Rows = Sequence[Sequence[Any]]


class Database(Protocol):
    """One job's tables.

    Statements run in order, but a server may get them only when a result is looked at or the
    transaction ends. So a step saves round trips by asking for all that it needs before it looks.
    """

    async def call(self, step: Callable[..., T], *arguments: Any) -> T:
        """Run a step, which alone may use the methods below. One that is undone is run again."""

    def execute(self, statement: str, *values: Any) -> Iterable[Any]: ...

    def for_rows(self, statement: str, rows: Rows, *first: Any) -> Iterable[Any]:
        """Run a statement whose `{}` stands for a list of rows, after its `first` parameters.

        It is spelled `{texts}` if each row ends with a text that no index holds.
        """

    def page(self, query: str, *values: Any) -> Iterable[tuple[int, str]]:
        """A query's `id` and `data`, up to the row that brings them to PAGE_BYTES."""

    def empty(self, table: str) -> None: ...

    def transaction(self, durable: bool = False) -> AbstractContextManager[None]: ...

    def lock(self) -> None:
        """Take the job's lock, until the transaction ends. One that writes must.

        Before that it may touch only `queue` and `seen`, beside other processes. After it, each
        look at a result keeps all of them waiting for a round trip.
        """

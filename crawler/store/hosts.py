"""Where the processes of all of a store's jobs leave each other notes about hosts."""

from __future__ import annotations

from typing import Protocol

# A host, a writer, a text, and seconds: how long to keep it when written, and its age when read.
HostNote = tuple[str, str, str, float]


class HostTable(Protocol):
    """It holds one note for each host and writer, and is part of no job."""

    async def exchange(self, notes: list[HostNote]) -> list[HostNote] | None:
        """Write the notes, and then read all that their hosts have. None if it is locked just now.

        The read must see every write that came before this one.
        """

    async def close(self) -> None: ...

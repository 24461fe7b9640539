"""The likely traps that a job has met, in words."""

from __future__ import annotations

import shlex

import msgspec
from msgspec import Struct

from crawler.model.masking import mask_text
from crawler.output.observe.trap_finder import Trap
from crawler.store.protocol import Store

_LONGEST_EXAMPLE = 200


class NamedTrap(Struct):
    """An entry of the namespace "traps". Part of the job format."""

    kind: str
    pattern: str
    example: str
    flag: str  # empty for a spider that has no --deny

    @property
    def sentence(self) -> str:
        cure = f"To stop it, add {self.flag}" if self.flag else f"Its URLs match {self.pattern}"
        return (
            f"likely a trap: most pages now come from {self.kind}, such as {self.example} and "
            f"they keep leading to more. {cure}"
        )


def name_trap(trap: Trap, can_deny: bool) -> NamedTrap:
    flag = f"--deny {shlex.quote(trap.pattern)}" if can_deny else ""
    return NamedTrap(trap.kind, trap.pattern, mask_text(trap.example)[:_LONGEST_EXAMPLE], flag)


async def read_traps(store: Store) -> list[NamedTrap]:
    (entries,) = await store.namespaces("traps")
    return [msgspec.json.decode(text, type=NamedTrap) for _, text in sorted(entries.items())]

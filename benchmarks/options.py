"""The flags that every table is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    entrants: tuple[str, ...]
    rounds: int
    scale: float
    limit: float  # seconds after which a peer is stopped in the speed tables

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def chosen(self, *entrants: str) -> list[str]:
        return [name for name in entrants if name in self.entrants]

"""What a run is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from crawler.config.settings import Settings, Sources
from crawler.export.outputs import Output
from crawler.spider import Spider


class RunOptions(Struct):
    spider: Spider
    sources: Sources
    settings: Settings
    job: str | None = None
    fresh: bool = False
    max_pages: int | None = None
    max_depth: int | None = None
    cache: Literal["replay", "revalidate"] | None = None
    scratch: str | None = None  # a folder for the job, in place of the store
    outputs: list[Output] = field(default_factory=list)
    max_items: int | None = None
    max_time: float | None = None
    supervised: bool = False  # a worker, in a run that its supervisor has begun
    facts: dict[str, str] = field(default_factory=dict)  # for the job to keep
    again: bool = False
    changes: list[Output] = field(default_factory=list)
    command: Callable[[str], str] | None = None  # what a person types to resume the named job

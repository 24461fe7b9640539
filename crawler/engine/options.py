"""What a run is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from crawler.config.settings import Settings, Sources
from crawler.output.export.outputs import Output
from crawler.spider.base import Spider
from crawler.store.facts import Facts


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
    worker: int = 0  # under --workers, the number that the supervisor gave this process
    facts: Facts = field(default_factory=Facts)  # for the job to keep
    again: bool = False
    changes: list[Output] = field(default_factory=list)
    archive: str | None = None
    replay: list[str] = field(default_factory=list)
    command: Callable[[str], str] | None = None  # what a person types to resume the named job

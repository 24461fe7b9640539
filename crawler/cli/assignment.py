"""What a supervisor tells a worker. It goes through a pipe, so that `ps` shows no secret."""

from __future__ import annotations

import contextlib
import json
from argparse import Namespace

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from crawler.cli.site_flags import SiteFlags


class Assignment(Struct, kw_only=True, frozen=True):
    """The options of `crawl run` that a worker has, by the same names."""

    job: str
    target: str
    arg: list[str]
    site: SiteFlags | None
    config: str | None
    settings: list[str]
    cache: str | None
    replay: list[str]
    render: bool
    cookies: str | None
    verbose: bool
    max_depth: int | None
    max_pages: int | None
    max_items: int | None

    def send(self, descriptor: int) -> None:
        # Not msgspec's JSON, which refuses a command line that is not UTF-8.
        line = json.dumps(msgspec.to_builtins(self)).encode() + b"\n"
        # If the worker has died already, its exit code says so.
        with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as pipe:
            pipe.write(line)

    @classmethod
    def receive(cls) -> Assignment:
        # Unbuffered, because an order to stop may follow the line at once.
        with open(0, "rb", buffering=0, closefd=False) as pipe:
            return msgspec.convert(json.loads(pipe.readline()), cls)

    def apply_to(self, options: Namespace) -> None:
        vars(options).update(asdict(self), **asdict(self.site or SiteFlags()))

"""Crawls of tree_site.py by this project alone, as the job `bench` of the current folder."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from entrants import CRAWL, SPIDERS
from processes import Cost, Failed, cost


def command(
    config: dict[str, Any] | None = None, flags: Sequence[str] = ("--fresh",), **arguments: object
) -> list[object]:
    """The `arguments` are the attributes of spiders/tree.py."""
    limits = {"defaults": {"rate": "unlimited", "concurrency": 32}}
    Path("config.yaml").write_text(json.dumps(limits | (config or {})))
    return [*CRAWL, "run", SPIDERS / "tree.py", "--job", "bench", *flags, *assigned(**arguments)]


def assigned(**arguments: object) -> list[str]:
    return [word for name, value in arguments.items() for word in ("-a", f"{name}={value}")]


def crawl(
    hosts: int,
    pages: int,
    port: int,
    config: dict[str, Any] | None = None,
    flags: Sequence[str] = (),
    work: float = 0,
    terminal: bool = False,
    open_files: int = 0,
) -> Cost:
    """A whole crawl of `pages` on each host."""
    words = command(config, ["--fresh", *flags], hosts=hosts, pages=pages, port=port, work=work)
    spent = cost(words, terminal, open_files)
    if (fetched := status()["pages"]) != hosts * pages:
        raise Failed(f"the crawl got {fetched:,} pages of {hosts * pages:,}")
    return spent


def status() -> Any:
    words = [*CRAWL, "status", "--job", "bench", "--json"]
    if (ran := subprocess.run(words, capture_output=True, text=True)).returncode:
        raise Failed(ran.stderr)
    return json.loads(ran.stdout)

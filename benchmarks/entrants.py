"""The crawlers that are compared. Each has a spider that does what plan.json says."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import peers

SPIDERS = Path(__file__).resolve().with_name("spiders")
CRAWL = [sys.executable, "-m", "crawler"]

LABELS = {
    "crawler": "crawler",
    "bare": "`bare`",
    "scrapy": "Scrapy",
    "crawlee": "Crawlee",
    "scrapling": "Scrapling",
    "wget2": "wget2",
}
PEERS = ("scrapy", "crawlee", "scrapling")


@dataclass
class Plan:
    """Fetch `urls`, follow every link, and write `{url, title}` for each page to items.jsonl."""

    urls: list[str]
    posts: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)  # more to extract: CSS, or XPath from "/"
    rate: float | None = None  # requests a second to each host
    concurrency: int = 64
    per_host: int = 8
    attempts: int = 3
    base_delay: float = 0.5
    timeout: float = 5
    resumable: bool = False  # we always are; a peer pays for it only when it is asked to
    watched: bool = False  # `bare` flushes each item, so that its progress shows
    made_up_hosts: bool = False  # every name leads to 127.0.0.1
    launch: dict[str, Any] | None = None  # Playwright's options, to render the pages


@contextlib.contextmanager
def entered(name: str, plan: Plan) -> Iterator[list[object]]:
    """Moves to a new folder that holds the plan, and gives the command that carries it out."""
    spider = SPIDERS / f"{'rendered' if plan.launch else 'with'}_{name}.py"
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, contextlib.chdir(folder):
        Path("plan.json").write_text(json.dumps(asdict(plan)))
        if name == "crawler":
            Path("config.yaml").write_text(json.dumps(_config(plan)))
            yield [*CRAWL, "run", spider, "--job", "bench", "-o", "items.jsonl"]
        else:
            yield [peers.python(), spider]


def items() -> Iterator[dict[str, Any]]:
    """What the entrant has written, less a line that a kill has cut off."""
    with contextlib.suppress(FileNotFoundError), Path("items.jsonl").open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                yield json.loads(line)


def _config(plan: Plan) -> dict[str, Any]:
    """The timers are short, as the peers' are, so that a scenario ends in seconds."""
    return {
        "concurrency": plan.concurrency,
        "defaults": {
            "rate": plan.rate or "unlimited",
            "burst": 1 if plan.launch else 2,
            "concurrency": plan.per_host,
            "timeout": plan.timeout,
            "retry": {"max_attempts": plan.attempts, "base_delay": plan.base_delay, "max_delay": 4},
            "breaker": {"window": 10, "cooldown": 2, "max_cooldown": 4},
        },
    }

"""Prints results as Markdown, and says what they were measured on."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path


@dataclass
class Table:
    method: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of_figures(cls, method: str, figures: dict[str, str]) -> "Table":
        return cls(method, ["What", "Measured"], list(figures.items()))

    def __str__(self) -> str:
        head, *rows = (f"| {' | '.join(row)} |" for row in (self.columns, *self.rows))
        return "\n".join([self.method, "", head, "|---" * len(self.columns) + "|", *rows])


def machine() -> str:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {found[1] if found else platform.machine()}, "
        f"{gigabytes:.0f} GB, {platform.freedesktop_os_release()['PRETTY_NAME']}, "
        f"Python {platform.python_version()}, crawler {version('crawler')}. "
        f"The load average at the start was {os.getloadavg()[0]:.1f}."
    )

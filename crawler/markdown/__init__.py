"""Pages as Markdown. The libraries of the extra `markdown` are imported on first use."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec

from crawler.errors import UsageError

_PACKAGES = {"trafilatura": "trafilatura", "html_to_markdown": "html-to-markdown"}


@cache
def require() -> None:
    """Raises a `UsageError` unless the extra is installed."""
    if not all(map(find_spec, _PACKAGES)):
        names = " ".join(_PACKAGES.values())
        raise UsageError(f"Markdown needs the extra `markdown`: pip install {names}")

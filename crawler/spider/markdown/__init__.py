"""Pages as Markdown. The libraries of the extra `markdown` are imported on first use."""

from __future__ import annotations

from functools import cache

from crawler.model.extras import need_extra


@cache
def require() -> None:
    """Raises a `UsageError` unless the extra is installed."""
    need_extra("Markdown", "markdown", "trafilatura", "pypdfium2", "anydoc")

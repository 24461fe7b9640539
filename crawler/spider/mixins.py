"""Refuses a spider whose mixin would never be called."""

from __future__ import annotations

from crawler.model.errors import UsageError


def refuse_hidden_mixins(kind: type, ready: type, *methods: str) -> None:
    """In `class Shop(CrawlSpider, Parsing)`, Python finds our `parse` before theirs."""
    for method in methods:
        first, *hidden = (base for base in kind.__mro__ if method in vars(base))
        for base in hidden:
            if first in ready.__mro__ and not base.__module__.startswith("crawler."):
                raise UsageError(
                    f"{kind.__name__}: {ready.__name__}.{method} hides {base.__name__}.{method}; "
                    f"put {base.__name__} before {ready.__name__} among the base classes"
                )

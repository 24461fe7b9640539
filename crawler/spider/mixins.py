"""Lets a user's mixin provide the methods for which a ready spider has only a default."""

from __future__ import annotations


def prefer_mixins(kind: type, *names: str) -> None:
    """In `class Shop(CrawlSpider, Parsing)`, Python would find our `parse` before theirs."""
    for name in names:
        owners = [base for base in kind.__mro__ if name in vars(base)]
        theirs = next((base for base in owners if not _is_ours(base)), None)
        if theirs and theirs is not owners[0]:
            setattr(kind, name, vars(theirs)[name])


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("crawler.")

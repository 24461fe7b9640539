"""Says how to install an extra that is missing."""

from __future__ import annotations

from importlib.util import find_spec

from crawler.model.errors import UsageError

# Those that are not named as their modules are.
_PACKAGES = {"anydoc": "firecrawl-anydoc", "psycopg": "'psycopg[binary]'"}


def need_extra(user: str, extra: str, *modules: str) -> None:
    """Raises a `UsageError` unless all of the modules are installed. It imports none."""
    if not all(map(find_spec, modules)):
        packages = " ".join(_PACKAGES.get(name, name) for name in modules).replace("_", "-")
        raise UsageError(f"{user} needs the extra `{extra}`: pip install {packages}")

"""A page's Markdown file: YAML front matter, whose first line says whose file it is, then text."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

_FIELDS = ("title", "description", "language", "canonical", "date")
_MAX_HEAD = 2**17  # bytes; more than any URL
# JSON is YAML, but for these, which YAML forbids or takes for line breaks.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]")
# Git and editors may have added a BOM and carriage returns.
_HEAD = re.compile(r'\ufeff?---\r?\nurl: ("https?://(?:[ !#-\[\]-~]|\\["\\])+")\r?\n')


def front_matter(url: str, item: dict[str, Any]) -> str:
    fields = {"url": url} | {name: item[name] for name in _FIELDS if item.get(name) is not None}
    head = "".join(f"{name}: {_yaml(value)}\n" for name, value in fields.items())
    return f"---\n{head}---\n\n"


def url_of(path: Path) -> str | None:
    """The page that a file was written for, or None if the file is not one of ours."""
    try:
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.readline(16) + file.readline(_MAX_HEAD)
    except (FileNotFoundError, PermissionError):
        return None
    found = _HEAD.match(head.decode(errors="replace"))
    return str(json.loads(found[1])) if found else None


def _yaml(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)

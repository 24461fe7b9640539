"""Finds all that a file of our spiders still spells Scrapy's way, to report it at once."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from crawler.spider.base import SCRAPY_SPELLINGS
from crawler.spider.request import SCRAPY_META

_IN_METHODS = {
    "self.log": "`self.logger`",
    "self.crawler": "`count()` for stats, and `Stop` to end the crawl",
    "response.selector": "`response` itself",
}


def spellings_in(path: Path) -> list[str]:
    """Read from the source, since an import ends at the first class that is refused."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    lines = {
        (line, f"line {line}: {theirs} is Scrapy's spelling; use {ours}")
        for line, theirs, ours in _spellings(tree)
    }
    return [text for _, text in sorted(lines)]


def _spellings(tree: ast.Module) -> Iterator[tuple[int, str, str]]:
    spiders = set[str]()
    for kind in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        bases = [ast.unparse(base) for base in kind.bases]
        if not any(b in spiders or ("Spider" in b and "scrapy" not in b) for b in bases):
            continue
        spiders.add(kind.name)
        for member in kind.body:
            if (name := _defined_by(member)) in SCRAPY_SPELLINGS:
                yield member.lineno, f"{kind.name}.{name}", SCRAPY_SPELLINGS[name]
        for node in ast.walk(kind):
            if isinstance(node, ast.Attribute) and (text := ast.unparse(node)) in _IN_METHODS:
                yield node.lineno, text, _IN_METHODS[text]
            if isinstance(node, ast.keyword) and node.arg == "meta":
                for key in getattr(node.value, "keys", ()):
                    if (name := getattr(key, "value", "")) in SCRAPY_META:
                        yield key.lineno, f'meta["{name}"]', SCRAPY_META[name]


def _defined_by(member: ast.stmt) -> str:
    match member:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return ""

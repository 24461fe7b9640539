"""Writes the reference from the config models, the argument parser and the docstrings."""

from __future__ import annotations

import argparse
import ast
import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import crawler
from crawler.cli.arguments import EXIT_CODES, build_parser
from crawler.config.models import Config, DomainSettings
from crawler.config.units import parse_duration, parse_size
from crawler.embedding import Options

NOTICE = "<!-- `make reference` writes this page from the source. -->"
UNITS = {
    parse_duration: {"h": 3600, "m": 60, "s": 1},
    parse_size: {"GB": 2**30, "MB": 2**20},
}
TOPICS = {
    "Spiders": ("Spider", "CrawlSpider", "Rule", "SitemapSpider", "UrlListSpider", "SiteSpider"),
    "Requests": ("Request", "Download", "Render"),
    "Responses": ("Response", "Selector", "SelectorList"),
    "Exceptions": ("Failure", "Retry", "Stop", "CrawlError"),
    "In a program": ("run", "crawl", "Options", "Result"),
}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def pages() -> dict[str, str]:
    parts = {"keys.md": keys(), "commands.md": commands(), "api.md": api()}
    return {
        name: "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in parts.items()
    }


def table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in rows]
    head = [" | ".join(headings), " | ".join("---" for _ in headings)]
    return "\n".join(f"| {line} |" for line in head + lines) if lines else ""


def definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def attribute_docstrings(kind: type) -> dict[str, str]:
    found = {}
    for statement, below in itertools.pairwise(definition(kind).body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(below, ast.Expr):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            found[ast.unparse(target)] = ast.literal_eval(below.value)
    return found


def keys() -> Iterator[str]:
    yield "# Keys"
    yield ast.get_docstring(definition(Config))
    yield "Below, a dot stands for nesting, so `browser.pages` is written as `browser: {pages: 2}`."
    yield "## The whole crawl"
    yield table(("Key", "Default", "Meaning"), key_rows(Config()))
    yield "## Each domain"
    yield ast.get_docstring(definition(DomainSettings))
    yield table(("Key", "Default", "Meaning"), key_rows(DomainSettings()))


def key_rows(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, ...]]:
    meanings = attribute_docstrings(type(section))
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if key in ("defaults", "domains"):
            continue
        if isinstance(value, BaseModel):
            yield from key_rows(value, f"{prefix}{key}.")
        else:
            yield f"`{prefix}{key}`", f"`{as_typed(value, field.metadata)}`", meanings[key]


def as_typed(value: Any, validators: list[Any]) -> str:
    for validator in validators:
        for unit, size in UNITS.get(getattr(validator, "func", None), {}).items():
            if value % size == 0:
                return f"{int(value // size)}{unit}"
    return f"{value:g}" if isinstance(value, float) else json.dumps(value).replace('"', "")


def commands() -> Iterator[str]:
    parsers = list(leaf_parsers(build_parser()))
    common = {
        action.dest: action
        for group in parsers[0]._action_groups
        if group.title == "common options"
        for action in group._group_actions
    }
    yield "# Commands"
    yield "Data goes to stdout, and progress and logs to stderr. `NO_COLOR` turns colours off."
    yield "All commands share these flags:"
    yield table(("Flag", "Meaning"), map(flag_row, common.values()))
    yield "## Exit codes"
    yield table(("Code", "Meaning"), ((str(code), text) for code, text in EXIT_CODES.items()))
    of_run: set[tuple[str, ...]] = set()
    for parser in parsers:
        own = [
            action
            for action in parser._actions
            if action.dest not in (*common, "help") and action.help != argparse.SUPPRESS
        ]
        yield f"## `{parser.prog}`"
        yield sentence(parser.description or "")
        rows = [
            (flag, "As for `crawl run`." if (flag, meaning) in of_run else meaning)
            for flag, meaning in map(flag_row, own)
        ]
        of_run = of_run or set(rows)  # which comes first
        yield table(("Argument", "Meaning"), rows)
        yield marked(parser.epilog or "")


def leaf_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    nested = [one for one in parser._actions if isinstance(one, argparse._SubParsersAction)]
    if not nested:
        yield parser
    for action in nested:
        for inner in action.choices.values():
            yield from leaf_parsers(inner)


def flag_row(action: argparse.Action) -> tuple[str, ...]:
    assert action.help, f"{action.dest} has no help"
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    spelled = f"{', '.join(action.option_strings)} {value}".strip()
    return f"`{spelled}`", sentence(action.help)


def sentence(words: str) -> str:
    return marked(f"{words[0].upper()}{words[1:]}.")


def marked(words: str) -> str:
    return re.sub(r"(?<!\S)(--?[a-z][a-z-]*)", r"`\1`", words)


def api() -> Iterator[str]:
    yield "# API"
    yield "Import these names from `crawler`. The [guide](../guide.md) shows them in use."
    listed = set(itertools.chain(*TOPICS.values()))
    others = tuple(name for name in crawler.__all__ if name not in listed)
    for topic, names in (TOPICS | {"Others": others}).items():
        yield f"## {topic}"
        for name in names:
            yield from described(Options if name == "Options" else getattr(crawler, name))


def described(thing: Any) -> Iterator[str]:
    node = definition(thing)
    functions = {one.name: one for one in node.body if isinstance(one, Function)}
    takes = functions.get("__init__") if inspect.isclass(thing) else node
    prose, *listed = re.split(r"\n(Argument|Attribute)s:\n", ast.get_docstring(node))
    title, entries = listed or ("", "")
    yield f"### `{node.name}`" if thing is not Options else "### Options"
    if takes:
        call = textwrap.fill(signature(node.name, takes), 96, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield prose.strip()
    rows = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", entries, re.MULTILINE)
    for name, _ in rows:
        assert re.search(rf"\b{name}\b", ast.unparse(takes or node)) or hasattr(thing, name), name
    yield table((title, "Meaning"), ((f"`{name}`", text) for name, text in rows))
    if inspect.isclass(thing):
        title = "Option" if thing is Options else "Member"
        yield table((title, "Meaning"), member_rows(thing, functions.values()))


def member_rows(kind: type, functions: Iterable[Function]) -> Iterator[tuple[str, ...]]:
    meanings = attribute_docstrings(kind)
    for name in kind.__annotations__ if kind is Options else meanings:
        flag = f"As `--{name.replace('_', '-')}`."
        yield f"`{name}`", meanings.get(name, flag)
    for function in functions:
        if (text := ast.get_docstring(function)) and not function.name.startswith("_"):
            is_value = {"property", "lazy"} & set(map(ast.unparse, function.decorator_list))
            yield f"`{function.name if is_value else signature(function.name, function)}`", text


def signature(name: str, function: Function) -> str:
    arguments = ast.parse(ast.unparse(function)).body[0].args  # a copy
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    spelled = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(arguments))
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    return f"{prefix}{name}({re.sub(r'=_[A-Z_]+', '=...', spelled)})"


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text)

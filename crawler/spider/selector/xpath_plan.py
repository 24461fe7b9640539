"""Rewrites an XPath into one that finds the same nodes with less work.

libxml2 answers `//a[test]` by listing every node of the page, and then each one's children. Only
a path of plain steps is rewritten. Anything else is run as it was written.
"""

from __future__ import annotations

import re

from msgspec import Struct

_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_BRACKETS = re.compile(r"\([^()\[\]]*\)|\[[^()\[\]]*\]")
_NAME = r"(?:[A-Za-z][A-Za-z0-9_-]*|\*)"
# In an outline, "#" stands for what is inside brackets.
_STEP = re.compile(rf"(//?)((?:[a-z-]+::|@)?(?:text#+|{_NAME})|\.\.?)(#*)")
_IS_ELEMENT = re.compile(_NAME).fullmatch
_GOES_DOWN = re.compile(rf"@?{_NAME}|text#+").fullmatch
_TRUTH = rf"\s*(?:@{_NAME}|(?:contains|starts-with|not|has-class)#+)\s*"
_IS_CONDITION = re.compile(rf".*[=<>].*|{_TRUTH}(?:\s(?:and|or)\s{_TRUTH})*", re.S).fullmatch
# One test, which an element without the attribute fails.
_TESTS_ATTRIBUTE = re.compile(
    r"""([^\[]+)\[((?:contains|starts-with)\()?(@[a-z][a-z-]*)"""
    r"""(\s*[=,]\s*(?:'[^']+'|"[^"]+")\)?)\]"""
).fullmatch


class Plan(Struct, frozen=True):
    path: str  # finds all that the given path does
    # For a path to texts or attributes: `anchor` finds the first element that its first step
    # takes. If `rest` finds anything from there, that begins with the first result of `path`.
    anchor: str | None = None
    rest: str = ""


def plan(path: str) -> Plan:
    start = "." if path.startswith("./") else ""
    outline, steps, at = _outline(path), [], len(start)
    while step := _STEP.match(outline, at):
        steps.append(step)
        at = step.end()
    if not steps or at < len(path):
        return Plan(path)
    written = [_direct(path, step) or path[slice(*step.span())] for step in steps]
    whole = start + "".join(written)
    is_value = path.startswith(("@", "text("), steps[-1].start(2))
    if not (is_value and _direct(path, steps[0]) and all(_GOES_DOWN(step[2]) for step in steps)):
        return Plan(whole)
    # Later matches inside the anchor can have earlier results than its own, so they are taken too.
    rest = written[0].replace("/descendant::", "descendant-or-self::", 1) + "".join(written[1:])
    return Plan(whole, _first(start + written[0]), rest)


def _first(step: str) -> str:
    """A step's first match. It takes half the time to test attributes as to test their elements."""
    if found := _TESTS_ATTRIBUTE(step):
        elements, function, attribute, comparison = found.groups("")
        return f"({elements}/{attribute})[{function}.{comparison}][1]/.."
    return f"{step}[1]"


def _direct(path: str, step: re.Match[str]) -> str | None:
    """`//a[test]` as `/descendant::a[test]`, which differs only if a test counts positions."""
    if step[1] != "//" or not _IS_ELEMENT(step[2]):
        return None
    tests = path[slice(*step.span(3))]
    if re.search(r"\b(position|last)\s*\(", tests):
        return None
    # One level of brackets is left, and a test that is a number would be a position too.
    inner = _outline(_QUOTED.sub("_", tests).replace("][", "\0")[1:-1])
    if tests and not all(map(_IS_CONDITION, inner.split("\0"))):
        return None
    return f"/descendant::{step[2]}{tests}"


def _outline(path: str) -> str:
    """The path with its strings and brackets blanked, so that only its structure shows."""
    outline = _QUOTED.sub(lambda found: "'" * len(found[0]), path)
    while (blanked := _BRACKETS.sub(lambda found: "#" * len(found[0]), outline)) != outline:
        outline = blanked
    return outline

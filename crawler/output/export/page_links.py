"""Makes the links between a folder's pages relative."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from urllib.parse import quote

from crawler.model import urls

_FENCE = re.compile(r"(?:[ >]|[-*+] |\d+[.)] )*(`{3,}(?!.*`)|~{3,})(.*)")
# What is escaped or in a code span is matched only to be passed over.
_INLINE = re.compile(
    r"\\.|(?<!`)(`+)(?!`).{1,2000}?(?<!`)\1(?!`)"
    r"|\]\((?:<(?P<enclosed>https?://[^<>]+)>|(?P<bare>https?://(?:[^\s()\\]|\\.|\([^\s()]*\))+))"
    r'(?=\)| ")'
)
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")


def with_relative_links(markdown: str, path: str, path_of: Callable[[str], str | None]) -> str:
    """`path` is the page's own file, and `path_of` gives that of a URL, if it has one."""

    def relative(found: re.Match[str]) -> str:
        url, mark, fragment = (found["enclosed"] or found["bare"] or "").partition("#")
        if route := urls.route(_ESCAPE.sub(r"\1", mark + fragment)):  # it names another page
            url, (_, mark, fragment) = url + route, fragment.partition("#")
        if not (url and (target := path_of(_ESCAPE.sub(r"\1", url)))):
            return found[0]
        link = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}"))
        return f"]({quote(link)}{mark}{fragment.replace(' ', '%20')}"

    lines, fence = markdown.split("\n"), ""
    for number, line in enumerate(lines):
        mark = _FENCE.fullmatch(line)
        if fence:
            fence = "" if mark and mark[1].startswith(fence) and not mark[2].strip() else fence
        elif mark:
            fence = mark[1]
        elif "](" in line:
            lines[number] = _INLINE.sub(relative, line)
    return "\n".join(lines)

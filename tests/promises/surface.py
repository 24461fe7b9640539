"""The public names, flags and keys, and which of them the manual shows.

Run it to print the lines of promised.txt.
"""

import argparse
import inspect
import re
from pathlib import Path

from pydantic import BaseModel

import crawler
from crawler.cli.arguments import build_parser
from crawler.config.models import Config
from crawler.embedding import Options

ROOT = Path(__file__).parents[2]
MANUAL = "README.md", "docs/**/*.md", "examples/*.py", "spiders/*.py"
INSTANCES = [
    crawler.Request("https://a.example/"),
    crawler.Download("https://a.example/"),
    crawler.Response.from_html(""),
    crawler.Failure("", "", None, None, None),
    crawler.Retry(),
    crawler.Spider(),
]


def api():
    for name in crawler.__all__:
        thing = getattr(crawler, name)
        yield from _with_parameters(name, thing)
        if inspect.isclass(thing):
            for member in (*vars(thing), *getattr(thing, "__dataclass_fields__", ())):
                if not member.startswith("_"):
                    yield from _with_parameters(f"{name}.{member}", getattr(thing, member, None))
    for one in INSTANCES:
        names = getattr(one, "__dict__", ())
        yield from (f"{type(one).__name__}.{name}" for name in names if not name.startswith("_"))
    yield from (f"{name}({key}=)" for name in ("run", "crawl") for key in Options.__annotations__)


def _with_parameters(name, thing):
    yield name
    function = vars(thing).get("__init__") if inspect.isclass(thing) else thing
    if inspect.isfunction(function) or inspect.ismethod(function):
        parameters = [
            one for one in inspect.signature(function).parameters.values() if one.name != "self"
        ]
        for place, one in enumerate(parameters):
            if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
                where = f"{place}: " if one.kind is one.POSITIONAL_OR_KEYWORD else ""
                yield f"{name}({where}{one.name}{'' if one.default is one.empty else '='})"


def flags(parser=None):
    parser = parser or build_parser()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from flags(inner)
        elif action.option_strings and action.help != argparse.SUPPRESS:
            yield parser.prog, action.option_strings


def config_keys(section=None, prefix=""):
    for key, value in Config() if section is None else section:
        if isinstance(value, BaseModel):
            yield from config_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def surface():
    commands = {f"{command} {flag}" for command, spellings in flags() for flag in spellings}
    return {*api(), *commands, *(f"config {key}" for key in config_keys())}


def _sections():
    """For each section, which a heading or a table ends: its code, and the arguments it lists."""
    for path in (path for pattern in MANUAL for path in ROOT.glob(pattern)):
        if path.suffix == ".py":
            yield path.read_text(), ""
            continue
        for text in re.split(r"^##+ |(?<=\|\n)\n", path.read_text(), flags=re.M):
            code = [found for _, found in re.findall(r"(`+)(.+?)\1", text, re.S)]
            tables = re.findall(r"^\| (?:Argument|Option).*\n((?:\|.*\n)+)", text, re.M)
            listed = re.findall(r"^\|(.*?)\|", "".join(tables), re.M)
            yield "\n".join(code), " ".join(listed + re.findall(r"`(\w+)=`", text))


def shown():
    """The lines of the surface whose last name stands in the manual as code.

    A parameter must stand in a call of its function, or be listed in a section that names it.
    """
    sections = [(code, _words(code), _words(listed)) for code, listed in _sections()]

    def is_shown(line):
        *owners, name = re.findall(r"[\w-]+", re.sub(r"\d+: ", "", line))
        if "(" not in line:
            return any(name in words for _, words, _ in sections)
        call = re.compile(rf"\b{owners[-1]}\((.*\W)?{name}[=,)]")
        return any(
            call.search(code) or (owners[-1] in words and name in listed)
            for code, words, listed in sections
        )

    return set(filter(is_shown, surface()))


def _words(text):
    return set(re.findall(r"[\w-]+", text))


if __name__ == "__main__":
    print(*sorted(shown()), sep="\n")

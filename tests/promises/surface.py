"""Everything that a user's program can depend on. Run it to print the lines of promised.txt."""

import argparse
import inspect

from pydantic import BaseModel

import crawler
from crawler.cli.arguments import build_parser
from crawler.config.models import Config
from crawler.embedding import Options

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


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")

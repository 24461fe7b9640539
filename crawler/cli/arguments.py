"""Every command and flag. Each names the function that runs it, as `module:function`."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from crawler.config.units import parse_duration
from crawler.model.masking import mask_text
from crawler.version import __version__

SHOP_PORT = 8765
EXIT_CODES = {
    0: "The crawl ran to its end, to a limit or to a Stop. Some requests may be dead letters.",
    1: "Every request failed, something could not be written, or an error in code ended the run.",
    2: "The command or the config has a mistake.",
    3: "One of the config's `expect` keys was missed.",
    130: "The run was interrupted, and can be resumed.",
}

Commands = Any  # argparse does not name the type of its subparsers


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="crawl",
        description="A web crawler that never hammers a site and never loses a page.",
        epilog="Try `crawl demo`, or `crawl run https://shop.example/ -o pages.jsonl`.",
    )
    parser.add_argument("--version", action="version", version=f"crawl {__version__}")
    parser.set_defaults(config=None, settings=[], job=None, quiet=False, verbose=False)
    parser.set_defaults(log_format="text", render=False, site=None, cookies=None)
    _add_directory(parser)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    _add_run(commands)
    _add_job_commands(commands)
    _add_letters(commands)
    _add_tools(commands)
    return parser


def parse_arguments(argv: list[str] | None) -> Namespace:
    """Start URLs may stand between flags, and a word that is not understood may hold a secret."""
    parser = build_parser()
    options, rest = parser.parse_known_args(argv)
    if rest and "more_urls" in options and not any(word.startswith("-") for word in rest):
        options.more_urls = [*options.more_urls, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {mask_text(' '.join(rest))}")
    return options


def _command(
    commands: Commands, name: str, runs: str, what: str, job: bool = False
) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(
        name, help=what, description=what, allow_abbrev=False
    )
    parser.set_defaults(command=runs)
    # Suppressed defaults let these stand before or after a nested command.
    common = parser.add_argument_group("common options", argument_default=SUPPRESS)
    if job:
        what = "the job, where a command has one; default: a new one for run, or else the latest"
        common.add_argument("--job", metavar="NAME", help=what)
    _add_directory(common)
    common.add_argument("-c", "--config", metavar="FILE", help="use this, not ./config.yaml")
    common.add_argument(
        "-s",
        "--set",
        dest="settings",
        action="append",
        metavar="KEY=VALUE",
        help="override a setting, ours or Scrapy's",
    )
    common.add_argument("-q", "--quiet", action="store_true", help="log errors only")
    common.add_argument("-v", "--verbose", action="store_true", help="log every request")
    common.add_argument(
        "--log-format", choices=["text", "json"], metavar="FORMAT", help="text or json"
    )
    return parser


def _add_directory(options: Any) -> None:
    what = "the project's folder; act as if started there"
    options.add_argument("-C", "--directory", metavar="DIR", help=what)


def _number(least: int, most: int = 10**18) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            limits = f"{least} or more" if most == 10**18 else f"from {least} to {most}"
            raise ArgumentTypeError(f"{text!r} is not a whole number, {limits}")
        return int(text)

    return parse


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _add_output(parser: ArgumentParser, required: bool = False) -> None:
    what = (
        "write to a .jsonl, .json, .csv or .xml (each also .gz), a .sqlite or .parquet, FOLDER/ "
        "for Markdown, postgresql://HOST/DATABASE#TABLE, or - for stdout; a file may be an s3://, "
        "gs:// or az:// URL, and may hold {job}, {spider} and {date}; may be repeated"
    )
    parser.add_argument(
        "-o", "--output", action="append", default=[], required=required, metavar="FILE", help=what
    )


def _add_cache(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    for flag, mode, what in (
        ("--cache", "replay", "store answers, and replay those that are stored"),
        ("--revalidate", "revalidate", "store answers, and ask whether stored ones have changed"),
    ):
        either.add_argument(flag, dest="cache", action="store_const", const=mode, help=what)


def _add_archives(parser: ArgumentParser) -> None:
    parser.add_argument("--archive", metavar="FILE", help="write every exchange to a .warc.gz file")
    what = "answer every request from this WARC file, and send none; may be repeated"
    parser.add_argument("--replay", action="append", default=[], metavar="FILE", help=what)


def _add_render(parser: ArgumentParser) -> None:
    parser.add_argument("--render", action="store_true", help="run pages' scripts in a browser")


def _add_cookies(parser: ArgumentParser) -> None:
    what = "send the cookies of a cookies.txt, or of Playwright's storage state"
    parser.add_argument("--cookies", metavar="FILE", help=what)


def _add_site(run: ArgumentParser) -> None:
    run.add_argument("more_urls", nargs="*", default=[], metavar="URL", help="further start URLs")
    site = run.add_argument_group("for a URL")
    for flag, what in (
        ("--allow", "follow only links that match this regular expression; may be repeated"),
        ("--deny", "follow no link or redirect that matches it; may be repeated"),
    ):
        site.add_argument(flag, action="append", default=[], metavar="PATTERN", help=what)
    for flag, what in (
        ("--select", "take a page's content from the elements that match; may be repeated"),
        ("--drop", "leave these elements out of it; may be repeated"),
    ):
        site.add_argument(flag, action="append", default=[], metavar="CSS", help=what)
    site.add_argument("--files", action="store_true", help="save the files that are not pages")
    site.add_argument("--sitemap", action="store_true", help="also start from the site's sitemaps")
    site.add_argument("--markdown", action="store_true", help="add each page's content as Markdown")
    site.add_argument(
        "--every-link",
        action="store_true",
        help="also follow actions such as log out, views and copies",
    )


def _add_run(commands: Commands) -> None:
    run = _command(commands, "run", "run:run", "crawl, in a new job or a named one", job=True)
    run.add_argument(
        "target",
        nargs="?",
        metavar="TARGET",
        help="a spider's name, a .py file, or a URL; default: the job's",
    )
    run.epilog = (
        "On a resume, a new -a, --allow or --deny replaces the one that the job remembers. "
        "New start URLs and --sitemap count from its next run."
    )
    _add_site(run)
    _add_output(run)
    run.add_argument(
        "-a", "--arg", action="append", default=[], metavar="NAME=VALUE", help="a spider's argument"
    )
    run.add_argument("--fresh", action="store_true", help="start the named job over")
    run.add_argument(
        "--again", action="store_true", help="start the named job's next run, once the last is over"
    )
    run.add_argument(
        "--changes",
        action="append",
        default=[],
        metavar="FILE",
        help="with --again: write what was added, changed and removed",
    )
    run.add_argument("--max-pages", type=_number(1), metavar="N", help="stop after N more pages")
    run.add_argument("--max-items", type=_number(1), metavar="N", help="stop after N more items")
    run.add_argument("--max-time", type=_duration, metavar="TIME", help="stop after, say, 90m")
    run.add_argument("--max-depth", type=_number(0), metavar="N", help="follow links N deep")
    _add_cache(run)
    _add_archives(run)
    _add_render(run)
    _add_cookies(run)
    run.add_argument("--workers", type=_number(1, 1024), metavar="N", help="run N processes")
    run.add_argument(
        "--metrics-port", type=_number(1, 65535), metavar="PORT", help="serve Prometheus metrics"
    )
    run.add_argument(
        "--metrics-host",
        default="127.0.0.1",
        metavar="HOST",
        help="serve them here; default: loopback",
    )
    run.add_argument("--supervised", dest="worker", type=int, default=0, help=SUPPRESS)


def _add_job_commands(commands: Commands) -> None:
    status = _command(commands, "status", "jobs:status", "show how a job stands", job=True)
    status.add_argument("--json", action="store_true", help="print JSON")
    _add_output(_command(commands, "export", "jobs:export", "write a job's items", job=True), True)
    changes = _command(commands, "changes", "jobs:changes", "write what a run changed", job=True)
    _add_output(changes, False)
    changes.add_argument(
        "--run", type=_number(1), metavar="N", help="a kept run; default: the last"
    )
    report = _command(commands, "report", "jobs:report", "write an HTML page on a job", job=True)
    report.add_argument(
        "-o", "--output", default="report.html", metavar="FILE", help="the file, or - for stdout"
    )
    why = _command(commands, "why", "why:why", "say what became of a URL", job=True)
    why.add_argument("url", metavar="URL", help="the page; nothing is sent to it")
    why.add_argument("--json", action="store_true", help="print JSON")
    skipped = _command(commands, "skipped", "why:skipped", "list the URLs left out", job=True)
    skipped.add_argument("--reason", action="append", help="only this reason; may be repeated")
    skipped.add_argument("--json", action="store_true", help="print JSON Lines")
    jobs = _command(commands, "jobs", "jobs:jobs", "list jobs, or remove some")
    jobs.add_argument("--json", action="store_true", help="print JSON Lines")
    jobs.add_argument("--remove", nargs="+", default=[], metavar="NAME", help="remove these jobs")
    jobs.add_argument(
        "--remove-older-than", metavar="AGE", help="remove jobs not run for, say, 30d"
    )
    jobs.add_argument("-y", "--yes", action="store_true", help="do not ask")


def _add_letters(commands: Commands) -> None:
    dlq = _command(commands, "dlq", "", "list, show, replay or purge dead letters", job=True)
    actions = dlq.add_subparsers(metavar="ACTION", required=True)
    for name, what in (
        ("list", "list dead letters"),
        ("show", "show dead letters whole"),
        ("replay", "queue dead letters for the next or the running crawl"),
        ("purge", "remove dead letters"),
    ):
        action = _command(actions, name, f"letters:{name}_letters", what, job=True)
        how_many = "+" if name == "show" else "*"
        action.add_argument(
            "ids", nargs=how_many, type=_number(1), metavar="ID", help="these letters"
        )
        if name != "show":
            action.add_argument("--domain", help="only this domain and its subdomains")
            action.add_argument(
                "--reason", action="append", help="only this reason; may be repeated"
            )
        if name in ("list", "show"):
            action.add_argument("--json", action="store_true", help="print JSON Lines")
        else:
            action.add_argument("--all", action="store_true", help="every letter")
            action.add_argument("-y", "--yes", action="store_true", help="do not ask")


def _add_tools(commands: Commands) -> None:
    check = _command(commands, "check", "check:check", "validate the config and the spiders")
    check.add_argument("url", nargs="?", metavar="URL", help="show the settings for this URL")
    check.add_argument("--spider", metavar="TARGET", help="count this spider's own settings in")
    check.add_argument("--schema", action="store_true", help="print a JSON Schema for editors")
    shell = _command(commands, "shell", "shell:shell", "fetch a page, and open a Python prompt")
    shell.add_argument("url", metavar="URL", help="the page, which becomes `response`")
    shell.add_argument("--spider", metavar="TARGET", help="fetch with this spider's settings")
    _add_cache(shell)
    _add_archives(shell)
    _add_render(shell)
    _add_cookies(shell)
    init = _command(commands, "init", "project:init", "write a new project")
    init.add_argument("folder", metavar="DIR", help="where to put its config, spiders and test")
    _command(commands, "list", "project:list_spiders", "list the project's spiders")
    proxies = _command(commands, "proxies", "", "work with the proxy list")
    actions = proxies.add_subparsers(metavar="ACTION", required=True)
    trial = _command(actions, "check", "proxies:check", "try each proxy against a URL")
    trial.add_argument("url", metavar="URL", help="a page of your own, since no limit is obeyed")
    demo = _command(commands, "demo", "demo:demo", "crawl a practice shop on this machine")
    _add_output(demo)
    demo.add_argument("--serve", action="store_true", help="only serve the shop")
    demo.add_argument(
        "--port", type=_number(0, 65535), help=f"its port; default with --serve: {SHOP_PORT}"
    )

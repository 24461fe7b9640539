"""The `crawl` command: runs one subcommand, and turns its errors into a message and a code."""

from __future__ import annotations

import io
import os
import sys
from importlib import import_module
from pathlib import Path

from crawler.cli import tuning
from crawler.cli.arguments import parse_arguments

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What its encoding lacks is spelled out, as Python does on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parse_arguments(argv)
    tuning.collect_less()
    # Imported only now, so that --help is quick.
    from crawler.cli.terminal import report_error, set_up_logging
    from crawler.engine.loop import run_on_fastest_loop
    from crawler.model.errors import CrawlError

    if getattr(options, "worker", 0):
        from crawler.cli.assignment import Assignment

        Assignment.receive().apply_to(options)
    set_up_logging(options)
    module, _, function = options.command.partition(":")
    if module == "run":
        tuning.import_transport()
    try:
        if options.directory is not None:
            options.directory = _enter(options.directory)
        result = getattr(import_module(f"crawler.cli.{module}"), function)(options)
        code: int | None = run_on_fastest_loop(result) if hasattr(result, "send") else result
        sys.stdout.flush()
        return code or 0
    except CrawlError as error:
        report_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _enter(folder: str) -> str:
    """Work in the project's folder, as workers then do too, and give its full path."""
    from crawler.model.errors import UsageError

    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"-C {folder}: {error.strerror}") from None
    os.environ["PWD"] = here = str(Path.cwd())
    started_as = getattr(sys.modules["__main__"].__spec__, "name", None)
    if started_as == "crawler.__main__" and not sys.flags.safe_path:
        sys.path[0] = here  # `python -m` put the folder that we left there
    return here

"""The `crawl` command: runs one subcommand, and turns its errors into a message and a code."""

from __future__ import annotations

import io
import os
import sys
from importlib import import_module

from crawler.cli import tuning
from crawler.cli.arguments import build_parser

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What its encoding lacks is spelled out, as Python does on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(argv)
    tuning.collect_less()
    # Imported only now, so that --help is quick.
    from crawler.cli.terminal import report_error, set_up_logging
    from crawler.errors import CrawlError
    from crawler.loop import run_on_fastest_loop

    set_up_logging(options)
    module, _, function = options.command.partition(":")
    try:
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

"""Logs, messages, tables and questions. No control character or secret reaches the terminal."""

from __future__ import annotations

import functools
import json
import logging
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from crawler.model.errors import CrawlError, UsageError, user_traceback
from crawler.model.masking import mask_text, printable, printable_lines

if TYPE_CHECKING:
    from rich.console import Console

_DETAILS = ("event", "subject", "until", "status")
_STYLES = {logging.DEBUG: "dim", logging.WARNING: "yellow", logging.ERROR: "red"}

log = logging.getLogger("crawler")


class _Handler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "scrapy.core.scraper" and str(record.msg).startswith("Spider error"):
            return  # the page's dead letter is logged next, with the same traceback
        try:
            trace = getattr(record, "traceback", None)
            if record.exc_info and record.exc_info[1]:
                trace = user_traceback(record.exc_info[1])
            write = self._write_json if self._as_json else self._write_text
            write(record, mask_text(record.getMessage()), trace and mask_text(trace))
        except OSError:
            pass  # nobody is listening, which is no reason to stop a crawl
        except Exception:
            self.handleError(record)

    @staticmethod
    def _write_json(record: logging.LogRecord, message: str, trace: str | None) -> None:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at, "level": record.levelname.lower(), "message": message}
        details = {name: getattr(record, name, None) for name in _DETAILS} | {"traceback": trace}
        details["logger"] = None if _logger_of(record) == log.name else _logger_of(record)
        line |= {name: value for name, value in details.items() if value is not None}
        print(json.dumps(line), file=sys.stderr, flush=True)

    @staticmethod
    def _write_text(record: logging.LogRecord, message: str, trace: str | None) -> None:
        if getattr(record, "is_answer", False):
            text = printable_lines(message)
            text = f"{printable_lines(trace)}\n{text}" if trace else text
        else:
            has_lines = _logger_of(record) in ("scrapy.statscollectors", "py.warnings")
            text = printable_lines(message.rstrip()) if has_lines else printable(message)
            text = f"{time.strftime('%H:%M:%S', time.localtime(record.created))} {text}"
            text = f"{text}\n{printable_lines(trace)}" if trace else text
        if has_terminal():
            # A command to copy must stay one line.
            is_whole = getattr(record, "is_answer", False) or bool(trace)
            console().print(text, style=_STYLES.get(record.levelno), soft_wrap=is_whole)
        else:
            print(text, file=sys.stderr, flush=True)


def _logger_of(record: logging.LogRecord) -> str:
    """A line that a worker has logged names its own."""
    return getattr(record, "worker_logger", None) or record.name


def set_up_logging(options: Namespace) -> None:
    level = logging.ERROR if options.quiet else logging.DEBUG if options.verbose else logging.INFO
    handler = _Handler(options.log_format == "json")
    logging.basicConfig(handlers=[handler], level=max(level, logging.INFO), force=True)
    log.setLevel(level)


def show_scrapy_logs() -> None:
    """Scrapy's warnings and closing stats, and with -v the rest. Spiders log as any code does."""
    level = log.getEffectiveLevel()
    logging.getLogger("scrapy").setLevel(level if level != logging.INFO else logging.WARNING)
    logging.getLogger("scrapy.statscollectors").setLevel(level)
    logging.getLogger("scrapy.crawler").addFilter(_is_not_a_dump_of_settings)
    logging.captureWarnings(True)


def _is_not_a_dump_of_settings(record: logging.LogRecord) -> bool:
    """It has passwords, in a form that masking does not know."""
    return not str(record.msg).startswith("Overridden settings")


def say(text: str, level: int = logging.INFO, **details: Any) -> None:
    """Tell the person something, on stderr and without a time."""
    log.log(level, "%s", text, extra={"is_answer": True, **details})


def report_error(error: CrawlError) -> None:
    trace = error.__cause__ and user_traceback(error.__cause__)
    say(f"error: {error}", logging.ERROR, traceback=trace, event="error")


@functools.cache
def has_terminal() -> bool:
    return sys.stderr.isatty()


@functools.cache
def console(stderr: bool = True) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns as wide as their text, so that nothing is cut and a URL can be copied."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), 60) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError(f"{question} To confirm, add --yes")
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was changed")

"""Has files converted in processes of their own, which are kept for the next file."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import time

from crawler.model.errors import Unreadable
from crawler.spider.markdown import require
from crawler.spider.markdown.documents.document import Document
from crawler.spider.markdown.documents.kinds import MAX_SIZE, kind_of
from crawler.spider.markdown.documents.plain import read_plain
from crawler.spider.response import Response

MAX_SECONDS = 120.0

_SMALL_TEXT = 2**17  # bytes, which are converted sooner than they are sent
_HEADERS = ("Content-Type", "Content-Disposition")
_PROGRAM = f"import sys; sys.path = sys.argv[1:]; from {__package__}.child import serve; serve()"


class Converter:
    """For one thread at a time, though any may call `close`."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def convert(self, response: Response) -> Document | ValueError:
        if len(response.body) > MAX_SIZE:
            return Unreadable(f"The file is larger than the limit of {MAX_SIZE >> 20} MB")
        child, began = self._start(), time.monotonic()
        assert child.stdin and child.stdout
        headers = {name: response.headers.get(name, "") for name in _HEADERS}
        try:
            job = (response.url, headers, response.body, response._max_body, MAX_SECONDS)
            pickle.dump(job, child.stdin)
            child.stdin.flush()
            answer: Document | ValueError = pickle.load(child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            if time.monotonic() - began >= MAX_SECONDS:
                return Unreadable(f"The file took longer than the limit of {MAX_SECONDS:g} s")
            return Unreadable(f"The file crashed its reader, with the code {child.returncode}")
        except BaseException:
            self.close()  # its answer must not be taken for the next file's
            raise
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C lets the files under way finish
            )
        return self._child

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            with contextlib.suppress(OSError), child:  # closes its pipes, and waits for it
                pass


_idle: dict[int, list[Converter]] = {}  # by process, since a fork must not share its parent's


def is_quick(response: Response) -> bool:
    return len(response.body) <= _SMALL_TEXT and kind_of(response.headers, response.body) == "text"


def document_of(response: Response) -> Document:
    """In a crawl it is ready by now. Elsewhere this waits for it."""
    if kind_of(response.headers, response.body) != "text":
        require()
    if response._converted is None and is_quick(response):
        response._converted = read_plain(response)
    elif response._converted is None:
        idle = _idle.setdefault(os.getpid(), [])
        try:
            converter = idle.pop()
        except IndexError:
            atexit.register((converter := Converter()).close)
        response._converted = converter.convert(response)
        idle.append(converter)
    converted: Document | ValueError = response._converted
    if isinstance(converted, ValueError):
        raise converted
    return converted

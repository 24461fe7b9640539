"""The process that converts files. A reader that crashes, hangs or swells costs only this one."""

from __future__ import annotations

import faulthandler
import os
import pickle
import sys

from crawler.model.errors import TooLarge, Unreadable, one_line
from crawler.spider.markdown.documents.document import Document
from crawler.spider.markdown.documents.kinds import kind_of
from crawler.spider.markdown.documents.plain import read_plain
from crawler.spider.response import Response

MAX_MEMORY = 4 * 2**30


def serve() -> None:
    """Until its parent closes the pipe, or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not enter an answer
    if sys.platform == "linux":
        import resource

        allowed = resource.getrlimit(resource.RLIMIT_DATA)[0]
        if allowed == resource.RLIM_INFINITY or allowed > MAX_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    jobs = os.fdopen(0, "rb")
    while jobs.peek(1):
        url, headers, body, max_body, seconds = pickle.load(jobs)
        response = Response(url, headers=headers, body=body)
        response._max_body = max_body
        # This watchdog needs no interpreter lock, and no parent.
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer = pickle.dumps(_answer(response))
        faulthandler.cancel_dump_traceback_later()
        answers.write(answer)
        answers.flush()


def _answer(response: Response) -> Document | ValueError:
    try:
        return _convert(response)
    except (Unreadable, TooLarge) as error:
        return error
    except MemoryError:
        return Unreadable(f"The file needs more than the limit of {MAX_MEMORY >> 30} GB of memory")
    except Exception as error:
        return Unreadable(f"The file is damaged, or its reader failed: {one_line(error)}")


def _convert(response: Response) -> Document:
    match kind_of(response.headers, response.body):
        case "pdf":
            from crawler.spider.markdown.documents.pdf import read_pdf

            return read_pdf(response.body)
        case "office":
            from crawler.spider.markdown.documents.office import read_office

            return read_office(response.body)
        case "text":
            return read_plain(response)
    return Document(response.markdown())

"""Whether a run's view of one page is believed. A rule without I/O, which lineage.py applies."""

from __future__ import annotations

from enum import IntFlag, StrEnum
from typing import NamedTuple

from crawler.extensions.changes.records import Mark

PATIENCE = 3  # runs in a row, after which a page that fails hides only what it had


class Kind(StrEnum):
    """What a page was when it was last believed. Part of the job format."""

    UNKNOWN = "unknown"
    PAGE = "page"
    REDIRECT = "redirect"


class Verdict(StrEnum):
    """Part of the job format."""

    FINE = "fine"
    BLANK = "blank"  # it gave nothing
    ABSENT = "absent"  # it is gone or barred, or sent us elsewhere when we first asked
    LOST = "lost"  # it has lost all of something, and the last run did not find that
    FAILED = "failed"
    STRAY = "stray"  # it failed under a URL that the baseline lacks
    HIDDEN = "hidden"  # nothing led to it, and it is kept for a page that is not believed
    PASSED = "passed"  # the site spider left it out, or the only pages that led to it


DOUBTED = (Verdict.LOST, Verdict.FAILED, Verdict.STRAY)


class Loss(IntFlag):
    """What a page has lost all of. Part of the job format."""

    LINKS = 1
    OWN_LINKS = 2  # those outside the site's menu
    ITEMS = 4
    CONTENT = 8  # its item may be a notice's


class State(NamedTuple):
    """What the baseline keeps of a page, beside its links and items."""

    kind: Kind
    verdict: Verdict
    failures: int = 0  # in a row
    loss: int = 0  # that the next run is to confirm


class Visit(NamedTuple):
    """What one run saw of a page."""

    marks: frozenset[Mark]
    is_blank: bool
    loss: int
    is_as_before: bool  # a detour leads where the baseline has it lead


def judge(visit: Visit, old: State | None, is_cut_short: bool) -> State:
    marks, (kind, _, failures, seen_loss) = visit.marks, old or State(Kind.UNKNOWN, Verdict.FINE)
    if _has_failed(visit, kind, is_cut_short):
        failures += not is_cut_short  # a limit of ours is not the page's failure
        return State(kind, Verdict.FAILED if old else Verdict.STRAY, failures)
    if visit.loss | seen_loss != seen_loss and Mark.MOVED not in marks:
        return State(kind, Verdict.LOST, 0, visit.loss | seen_loss)
    if Mark.GONE in marks or Mark.BARRED in marks:
        return State(Kind.UNKNOWN, Verdict.ABSENT)
    if Mark.DETOUR in marks or Mark.MOVED in marks:
        return State(Kind.REDIRECT, Verdict.FINE if old or Mark.MOVED in marks else Verdict.ABSENT)
    return State(Kind.PAGE, Verdict.BLANK if visit.is_blank else Verdict.FINE)


def _has_failed(visit: Visit, kind: Kind, is_cut_short: bool) -> bool:
    marks, is_known = visit.marks, kind != Kind.UNKNOWN
    if Mark.GONE in marks:
        return False
    if Mark.BARRED in marks:
        return is_known
    if Mark.FAILED in marks or Mark.UNREACHED in marks:
        return True
    if Mark.DETOUR in marks and is_known and not visit.is_as_before:
        return True
    return Mark.REPEATED in marks and is_cut_short

"""What a crash of the crawler means for the requests that were in flight."""

from __future__ import annotations

from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead

ALONE_AFTER = 3  # crashes, after which a request is tried with nothing else in flight


def after_crash(task: Task, now: float) -> Dead | None:
    """Why a request that was claimed from the job must not be tried again, if it must not."""
    if task.acted_in == "start":
        return Dead(
            "unsafe",
            "An earlier start() yielded another request in its place, which may be the same",
        )
    if task.acted_in:
        task.note_failure(now, None, "crash: its output was not recorded", "unknown")
        call = "callback" if task.acted_in == "login" else task.acted_in
        return Dead(
            "unsafe",
            f"Its {call} had sent a request that must not be repeated when the crawler stopped",
        )
    if task.maybe_sent and not task.repeatable:
        task.note_failure(now, None, "crash: no answer was recorded", "unknown")
        why = f"The crawler stopped while the {task.method} was in flight; it was not resent"
        return Dead("unsafe", why)
    if task.crashes > ALONE_AFTER:
        return Dead("poison", f"It was in flight in {task.crashes} crashes, and alone in the last")
    return None

"""An answer, as the rules see it and as the spider does."""

from __future__ import annotations

from crawler.engine.parts import Parts
from crawler.fetch.transport import RawResponse
from crawler.policy.outcomes import Kind, Outcome, classify
from crawler.policy.retry import retry_settings
from crawler.request import from_spec
from crawler.response import Response
from crawler.task import ROBOTS, Task


def classified(parts: Parts, task: Task, answer: RawResponse, private: bool, now: float) -> Outcome:
    status, scheduler = answer.status, parts.scheduler
    if task.role is ROBOTS:
        outcome = classify(status, answer.headers, None, now)
        outcome.body = answer.body
    elif 200 <= status < 300:
        outcome = Outcome(Kind.OK, status)
    else:
        limits = scheduler.settings.limits(scheduler.domain_name(task))
        outcome = classify(status, answer.headers, retry_settings(task, limits.retry).statuses, now)
        meta = task.spec.meta or {}
        named = meta.get("handle_httpstatus_list", parts.spider.handle_httpstatus_list)
        outcome.wanted = bool(meta.get("handle_httpstatus_all")) or status in named
    outcome.private = private
    return outcome


def as_response(parts: Parts, task: Task, answer: RawResponse, private: bool) -> Response:
    response = Response(
        task.url,
        status=answer.status,
        headers=answer.headers,
        body=answer.body,
        request=from_spec(task.spec, parts.spider),
        history=[task.spec.url, *(hop.url for hop in task.hops[:-1])] if task.hops else (),
        depth=task.depth,
        path=answer.path,
    )
    response._private = private
    return response

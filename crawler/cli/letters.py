"""`crawl dlq`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import AsyncIterator
from typing import Any

from crawler.cli.options import chosen_job, from_here
from crawler.cli.resuming import replay_command
from crawler.cli.terminal import confirm, print_table, say
from crawler.model import urls
from crawler.model.errors import UsageError, suggestion
from crawler.model.masking import mask_text, printable, printable_lines
from crawler.model.task import NO_DOMAIN
from crawler.output.observe.summary import plural
from crawler.scheduler.outcomes import describe
from crawler.store.batch import Row
from crawler.store.facts import read_facts
from crawler.store.letters import REASONS, Letter, decode_letter, read_letters
from crawler.store.protocol import Store

_AT_ONCE = 500


async def list_letters(options: Namespace) -> None:
    rows = []
    async with chosen_job(options) as store:
        async for id, letter in _chosen(store, options):
            if options.json:
                print(json.dumps(letter.shown(id)))
            else:
                spec, tries = letter.task.spec, len(letter.task.attempts)
                request = f"{spec.method} {mask_text(spec.url)}"
                rows.append((id, letter.reason, tries, request, mask_text(letter.explanation)))
    if rows:
        print_table(("id", "reason", "attempts", "request", "why"), rows)
    elif not options.json:
        say("There are no such dead letters")


async def show_letters(options: Namespace) -> None:
    async with chosen_job(options) as store:
        async for id, letter in _chosen(store, options):
            shown = letter.shown(id, whole=True)
            print(json.dumps(shown) if options.json else _in_words(shown))


async def replay_letters(options: Namespace) -> None:
    _check_choice(options)
    async with chosen_job(options, to_write=True) as store:
        chosen = {id: one.may_repeat_an_action async for id, one in _chosen(store, options)}
        if unsafe := sum(chosen.values()):
            question = (
                f"The site may have acted on {plural(unsafe, 'request')} already. Send again?"
            )
            confirm(question, options.yes)
        count = 0
        replays: dict[int, Row | None] = {}
        async for id, letter in _chosen(store, options):
            if id in chosen:  # not one that has come since the question
                replays[id] = letter.replay(store.now())
            if len(replays) >= _AT_ONCE:
                count, replays = count + await store.remove_letters(replays), {}
        count += await store.remove_letters(replays)
        is_running, command = (
            await store.processes(),
            replay_command(await read_facts(store)),
        )
    then = (
        "; the running crawl takes them"
        if is_running
        else f"; fetch with: {from_here(command, options)}"
    )
    say(f"Queued {plural(count, 'request')}{then if count else ''}")


async def purge_letters(options: Namespace) -> None:
    _check_choice(options)
    async with chosen_job(options, to_write=True) as store:
        ids, count = [id async for id, _ in _chosen(store, options)], 0
        if ids:
            confirm(f"Remove {plural(len(ids), 'dead letter')} for good?", options.yes)
        for first in range(0, len(ids), _AT_ONCE):
            count += await store.remove_letters(dict.fromkeys(ids[first : first + _AT_ONCE]))
    say(f"Removed {plural(count, 'dead letter')}")


def _check_choice(options: Namespace) -> None:
    if not (options.ids or options.domain or options.reason or options.all):
        raise UsageError("say which dead letters: give ids, --domain, --reason or --all")


async def _chosen(store: Store, options: Namespace) -> AsyncIterator[tuple[int, Letter]]:
    reasons = [reason.lower() for reason in getattr(options, "reason", None) or ()]
    for reason in set(reasons) - set(REASONS):
        raise UsageError(f'there is no reason "{reason}"{suggestion(reason, REASONS)}')
    try:
        domain = getattr(options, "domain", None) and urls.host_name(options.domain)
    except ValueError as error:
        raise UsageError(f"--domain: {error}") from None
    async for id, letter in _by_id(store, options.ids) if options.ids else read_letters(store):
        if (not reasons or letter.reason in reasons) and (not domain or _is_in(letter, domain)):
            yield id, letter


def _is_in(letter: Letter, domain: str) -> bool:
    addresses = () if letter.domain == NO_DOMAIN else (letter.task.spec.url, letter.task.url)
    return any(domain in urls.with_parents(urls.locate(url)[1]) for url in addresses)


async def _by_id(store: Store, ids: list[int]) -> AsyncIterator[tuple[int, Letter]]:
    letters: dict[int, str] = {}
    for id in ids:
        letters.update(await store.letters(id - 1, 1))
        if id not in letters:
            raise UsageError(f'job "{store.name}" has no dead letter {id}')
    for id in dict.fromkeys(ids):
        yield id, decode_letter(letters[id])


def _in_words(shown: dict[str, Any]) -> str:
    lines = [f"{shown.pop('id')}: {shown.pop('method')} {shown.pop('url')}"]
    attempts, long = (
        shown.pop("attempts"),
        {name: shown.pop(name) for name in ("traceback", "page")},
    )
    for name, value in shown.items():
        if value:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            lines.append(f"  {name:<12} {text}")
    for number, attempt in enumerate(attempts, 1):
        result = describe(attempt["status"], attempt["error"])
        lines.append(
            f"  {f'attempt {number}':<12} {attempt['at']}  {attempt['identity']}  {result}"
        )
    blocks = [f"--- {name}\n{printable_lines(text)}" for name, text in long.items() if text]
    return "\n".join([*map(printable, lines), *blocks])

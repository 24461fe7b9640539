"""One suite for every store."""

import asyncio
import contextlib
import time
from random import Random

import pytest

from crawler import CrawlError
from crawler.store import heartbeat
from crawler.store.batch import Batch, Entry, Row
from crawler.store.catalog import open_catalog, pages
from crawler.store.facts import DEFERRED, Facts, is_finished, note_facts, read_facts
from crawler.store.protocol import PAGE_BYTES, Lost, is_full
from crawler.store.sql import shared as sql_shared


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    is_redis = request.param == "redis"
    return request.getfixturevalue("new_redis")().url if is_redis else str(tmp_path / "jobs")


def adding(*names, domain="a", priority=0, due=0):
    return Batch([Entry(rows=[((name,), Row(domain, priority, due, name)) for name in names])])


async def claimed(store, amount=10, domain="a"):
    await store.lease(10, [])
    return (await store.claim({domain: amount}))[domain]


async def test_requests_come_by_priority_then_in_order_and_once(store):
    await store.commit(adding(*"abcdefghijkl", "a"))
    await store.commit(adding("urgent", "b", priority=10**12))
    await store.commit(adding("last", priority=-1))
    assert [claim.data for claim in await claimed(store, 3)] == ["urgent", "a", "b"]
    assert [claim.data for claim in await claimed(store, 99)] == [*"cdefghijkl", "last"]
    assert await store.counts() == {"queued": 14, "skip:duplicate": 2}
    assert (await store.seen("a"), await store.seen("z")) == (True, False)


async def test_a_delayed_request_waits_for_its_time(store):
    due = store.now() + 0.3
    await store.commit(adding("later", due=due))
    await store.commit(adding("tomorrow", due=due + 86400))
    while not (claims := await claimed(store)):
        await asyncio.sleep(0.02)
    assert (store.now() > due - 0.05, [claim.data for claim in claims]) == (True, ["later"])
    assert (await store.lease(0, [])).next_due == pytest.approx(due + 86400, abs=0.01)


async def test_a_job_is_finished_only_once_started_with_nothing_queued_or_deferred(store):
    async def state():
        return (await store.lease(1, [])).is_empty, await is_finished(store)

    assert await state() == (True, False)
    await store.commit(adding("a"))
    await note_facts(store, Facts(started="yes"))
    (claim,) = await claimed(store)
    assert await state() == (False, False)
    await store.commit(Batch([Entry(counts=[("total", DEFERRED, 1)])], finished=[claim.id]))
    assert await state() == (True, False)
    await store.commit(Batch([Entry(counts=[("total", DEFERRED, -1)])]))
    assert await state() == (True, True)


async def test_facts_come_back_with_their_types(store):
    await note_facts(store, Facts(created=1.5, plain_ids=0, stopped="null", first_shell="7"))
    assert await read_facts(store) == Facts(
        spider="s", created=1.5, plain_ids=0, stopped="null", first_shell="7"
    )


async def test_an_entry_with_a_known_key_is_dropped_whole(store):
    def entry(name):
        return Entry(
            ("k",),
            [((), Row("a", 0, 0, name))],
            [name],
            [("terminal", name)],
            [("log", name)],
            [("group", name, 2)],
            [Entry((name,), items=[f"then {name}"])],
            is_request=True,
        )

    await store.commit(Batch([entry("1"), entry("2")]))
    await store.commit(Batch([entry("3")]))
    assert await store.items(0, 9) == [(1, "1"), (2, "then 1")]
    assert (await store.letters(0, 9), await store.lines("log", 0, 9)) == ([(1, "1")], [(1, "1 1")])
    assert await store.counts() == {
        "items": 2,
        "queued": 1,
        "dead:terminal": 1,
        "skip:duplicate": 2,
    }
    assert (await store.counts("group"), await store.seen("2")) == ({"1": 2}, False)


async def test_all_keys_must_be_new_and_are_marked_up_to_the_first_that_is_not(store):
    await store.commit(adding("old"))
    keyed = [("old", "a"), ("b", "old"), ("c", "d"), ("c", "e")]
    await store.commit(
        Batch([Entry(rows=[(keys, Row("a", 0, 0, "".join(keys))) for keys in keyed])])
    )
    assert [claim.data for claim in await claimed(store)] == ["old", "cd"]
    assert [key for key in "abcde" if await store.seen(key)] == ["b", "c", "d"]


async def test_a_page_keeps_its_key_against_a_link_in_the_same_batch(store):
    await store.commit(Batch([*adding("k").entries, Entry(("k",), items=["page"])]))
    assert (await store.items(0, 9), await claimed(store)) == ([(1, "page")], [])


async def test_a_batch_may_be_larger_than_a_statement(store):
    names = [str(number) for number in range(1000)]
    entries = [Entry(items=[name, name], lines=[("log", name)]) for name in names]
    await store.commit(Batch([*entries, *adding(*names, *names).entries]))
    claims = await claimed(store, 2000)
    assert [claim.data for claim in claims] == names
    assert [line for _, line in await store.lines("log", 0, 2000)] == [
        f"{2 * int(name) + 1} {name}" for name in names
    ]
    await store.commit(Batch(finished=[claim.id for claim in claims]))
    assert await store.counts() == {"items": 2000, "queued": 0, "skip:duplicate": 1000}


async def test_namespaces_counts_and_logs_can_be_read_in_part(store):
    await store.write({"n": {"a": "", "b": "é", "c": "x"}})
    await store.commit(
        Batch([Entry(counts=[("g", "a", 1), ("g", "b", 2)])], namespaces={"n": {"c": None}})
    )
    await store.append("log", ["one", "two", "three"])
    assert await store.look_up("n", ["a", "c", "z"]) == {"a": ""}
    assert (await store.counts("g", ["b", "z"]), await store.counts("g", [])) == ({"b": 2}, {})
    assert await store.lines("log", 1, 1) == [(2, "two")]


async def test_any_text_of_any_length_can_be_a_name_or_a_value(store):
    long = Random(0).randbytes(5000).hex()  # an index cannot compress it
    texts = ["'; --", "\\'", "? {} %s $1", "a\0b", "\1\1", "\1#", "é😀", long, f"{long}\0"]
    for text in texts:
        row = (text,), Row(text.replace(" ", ""), 0, 0, text)
        entry = Entry((), [row], [text], lines=[(text, text)], counts=[("g", text, 1)])
        await store.commit(Batch([entry], namespaces={text: {text: text}}))
    for text in texts:
        assert (await store.seen(text), await store.look_up(text, texts)) == (True, {text: text})
        assert [line.split(" ", 1)[1] for _, line in await store.lines(text, 0, 9)] == [text]
    assert await store.counts("g") == dict.fromkeys(texts, 1)
    assert [item for _, item in await store.items(0, 99)] == texts
    claims = await store.claim(dict.fromkeys((await store.lease(99, [])).leases, 1))
    found = {domain: claim.data for domain, (claim,) in claims.items()}
    assert found == {text.replace(" ", ""): text for text in texts}


async def test_the_next_run_drops_only_what_is_of_one_run(store):
    counts = [("pages", "a", 1), ("kept", "a", 1)]
    entry = Entry(("k",), items=["item"], lines=[("dropped", ""), ("kept", "")], counts=counts)
    await store.commit(Batch([entry], namespaces={"diversions": {"a": ""}, "kept": {"a": ""}}))
    await store.leave()
    assert await store.runs.enter(1, ["kept"])
    assert [await store.counts(group) for group in ("total", "pages", "kept")] == [{}, {}, {"a": 1}]
    assert await store.namespaces("diversions", "kept") == [{}, {"a": ""}]
    assert [len(await store.lines(log, 0, 9)) for log in ("dropped", "kept")] == [0, 1]
    assert (await store.seen("k"), await store.items(0, 9)) == (False, [])


async def test_only_claimed_requests_count_as_claimed(store):
    await store.commit(adding("later", due=store.now() + 99))
    await store.commit(adding(*"wxyz"))
    done, again, _ = await claimed(store, 3)
    assert await store.claimed(["a", "b"]) == {"a": 3, "b": 0}
    retry = Row("a", 0, store.now() + 99, "again")
    await store.commit(Batch(finished=[done.id], requeued=[(again.id, retry)]))
    assert await store.claimed(["a"]) == {"a": 1}
    await store.leave()
    assert await store.claimed(["a"]) == {"a": 0}


async def test_items_and_letters_are_read_up_to_a_size_and_at_least_one(store):
    texts = ["a" * (PAGE_BYTES + 1), *["b" * (PAGE_BYTES // 2)] * 3, "c"]
    letters = [("terminal", text) for text in texts]
    await store.commit(Batch([Entry(items=texts, letters=letters)]))
    for read in store.items, store.letters:
        found = [page async for page in pages(read, 100)]
        assert [[id for id, _ in page] for page in found] == [[1], [2, 3], [4, 5]]
        assert [is_full(page, 100) for page in found] == [True, True, False]


async def test_a_read_can_be_cancelled_at_any_moment(store):
    async def keep_reading():
        while True:
            await store.counts()
            await asyncio.sleep(0)

    for turns in range(30):
        reading = asyncio.create_task(keep_reading())
        for _ in range(turns):
            await asyncio.sleep(0)
        reading.cancel()
        assert (await asyncio.wait([reading], timeout=10))[0]


async def test_a_request_can_move_to_another_domain(store):
    await store.commit(adding("a"))
    (claim,) = await claimed(store)
    await store.commit(Batch(requeued=[(claim.id, Row("b", 0, 0, "moved"))]))
    assert [one.data for one in await claimed(store, domain="b")] == ["moved"]
    assert dict(await store.domains(5)) == {"b": 1, "a": 0}


async def test_a_released_domain_comes_back_with_its_state_when_it_is_due(store):
    await store.commit(adding("x"))
    assert (await store.lease(5, [])).leases == {"a": {}}
    state = {"domain:a": {"state": "é", "gone": None}}
    await store.commit(Batch(released=[("a", store.now() + 99)], namespaces=state))
    assert (await store.lease(5, [])).leases == {}
    assert (await store.lease(5, ["a"])).leases == {"a": {"state": "é"}}


async def test_the_holder_hears_of_new_work(store):
    await store.lease(0, ["a"])
    await store.commit(adding("x", priority=7))
    assert (await store.lease(0, [])).new_priorities == {"a": 7}
    assert (await store.lease(0, [])).new_priorities == {}


async def test_a_letter_is_replayed_once_however_often_that_is_asked(store):
    await store.commit(Batch([Entry(letters=[("terminal", "one"), ("unsafe", "two")])]))
    replay = {1: Row("a", 0, 0, "again")}
    assert [await store.remove_letters(replay) for _ in range(2)] == [1, 0]
    assert await store.letters(0, 10) == [(2, "two")]
    assert await store.counts() == {"dead:terminal": 0, "dead:unsafe": 1, "queued": 1}


async def test_dropped_items_never_give_their_ids_away(store):
    await store.commit(Batch([Entry(items=["a", "b"])]))
    await store.drop_items(2)
    await store.commit(Batch([Entry(items=["c"])]))
    assert await store.items(0, 2) == [(3, "c")]


async def test_jobs_are_apart_and_a_running_one_is_not_removed(catalog, store):
    other = await catalog.open("job2", {"spider": "t"})
    await store.commit(adding("a"))
    assert (await other.counts(), await store.processes()) == ({}, ["me"])
    await other.close()
    await catalog.remove("job2")
    with pytest.raises(CrawlError, match="running"):
        await catalog.remove("job")
    assert list(await catalog.names()) == ["job"]
    assert await store.size() > 0


async def test_a_clean_leave_is_no_crash_and_keeps_what_may_have_been_sent(store):
    await store.commit(adding("sent", "unsent"))
    sent, _ = await claimed(store)
    await store.commit(Batch(maybe_sent=[(sent.id, "old"), (sent.id, "changed")]))
    await store.leave()
    await store.join("next")
    assert list((await store.lease(5, [])).leases) == ["a"]
    found = [(claim.data, claim.crashes, claim.maybe_sent) for claim in await claimed(store)]
    assert found == [("changed", 0, True), ("unsent", 0, False)]


@pytest.fixture
async def join(location):
    """Joins the worker of some number to a job. Number 0 is its supervisor."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_as(number):
            catalog = await stack.enter_async_context(open_catalog(location, number))
            store = await catalog.open("job", {"spider": "s"})
            stack.push_async_callback(store.close)
            return store

        async def join(number, process=None):
            store = await open_as(number) if number else supervisor
            await store.join(process or f"worker {number}")
            return store

        supervisor = await open_as(0)
        await supervisor.expect_workers(2)
        yield join


on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
on_sql = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


async def take(store, amount, domain="a"):
    await store.lease(0, [domain])
    return (await store.claim({domain: amount}))[domain]


def fates(claims):
    return [(claim.data, claim.crashes, bool(claim.maybe_sent)) for claim in claims]


async def test_each_worker_takes_an_even_share_of_the_domains(join):
    one = await join(1)
    for domain in "abcd":
        await one.commit(adding(domain, domain=domain))
    assert len((await one.lease(9, [])).leases) == 4
    two = await join(2)
    assert (await one.lease(9, [])).surplus == 2
    await one.commit(Batch(released=[("a", 0), ("b", 0)]))
    assert (await one.lease(9, [])).leases == {}
    work = await two.lease(9, [])
    assert (sorted(work.leases), work.scarce) == (["a", "b"], False)


async def test_one_domain_goes_to_the_worker_that_is_in_line_with_its_state(join):
    one, two = await join(1), await join(2)
    await one.commit(adding(*"uvwxyz"))
    assert len(await take(one, 2)) == 2
    work = await two.lease(9, [])
    assert (work.leases, work.in_line, work.scarce) == ({}, True, True)
    assert (work.processes, work.fair_share) == (2, 3)
    assert (await one.lease(9, [])).contested == {"a"}
    await one.commit(Batch(released=[("a", 0)], namespaces={"domain:a": {"state": "paused"}}))
    assert (await one.lease(9, ["a"])).leases == {}
    assert (await two.lease(9, [])).leases == {"a": {"state": "paused"}}
    assert [claim.data for claim in (await two.claim({"a": 1}))["a"]] == ["w"]
    assert await one.claimed(["a"]) == {"a": 3}


async def test_only_the_holder_hears_of_new_work_and_a_duty_has_one_holder(join):
    one, two = await join(1), await join(2)
    await two.lease(0, ["a"])
    await one.commit(adding("x", priority=7))
    assert [(await store.lease(0, [])).new_priorities for store in (one, two)] == [{}, {"a": 7}]
    assert [await store.take_duty("start") for store in (two, one, two)] == [True, False, True]
    await two.leave()
    assert (await one.take_duty("start"), await one.processes()) == (True, ["worker 1"])


@pytest.mark.parametrize("location", ["postgres", "redis"], indirect=True)
async def test_a_run_ends_once_and_the_next_waits_for_all_that_use_it(join):
    one, two = await join(1), await join(2)
    for name, store in {"one": one, "two": two}.items():
        assert await store.runs.enter(0, [])
        await store.runs.end(1, {"job": {"over": "1", "baseline": name}})
        await store.leave()
    assert not await one.runs.enter(1, [])
    assert (await two.runs.enter(1, []), await one.runs.enter(1, [])) == (True, True)
    facts = await read_facts(one)
    assert (facts.run, facts.baseline) == (2, "one")


@on_sqlite
async def test_a_new_worker_takes_back_only_what_the_dead_one_of_its_number_held(join):
    one, two = await join(1), await join(2)
    await one.commit(adding("sent", "unsent"))
    await one.commit(adding("other", domain="b"))
    await take(one, 9, "b")
    sent, _ = await take(two, 9)
    await two.commit(Batch(maybe_sent=[(sent.id, sent.data)]))
    new = await join(2, "new")
    assert fates(await take(new, 9)) == [("sent", 1, True), ("unsent", 1, False)]
    assert (await new.lease(0, ["b"])).in_line
    assert await new.claimed(["b"]) == {"b": 1}


@on_sql
async def test_a_silent_worker_loses_its_work_and_cannot_commit(join, monkeypatch):
    one, two = await join(1), await join(2)
    await one.commit(adding("x"))
    (claim,) = await take(two, 1)
    with monkeypatch.context() as patch:
        patch.setattr(sql_shared, "LEASE", -1)
        await two.commit(Batch(maybe_sent=[(claim.id, claim.data)]))
    assert fates(await take(one, 1)) == [("x", 1, True)]
    with pytest.raises(Lost):
        await two.commit(Batch(finished=[claim.id]))
    await two.leave({"domain:a": {"state": "stale"}})
    assert (two.may_send(), await one.namespaces("domain:a")) == (False, [{}])
    assert (await one.counts())["queued"] == 1


@on_sqlite
async def test_a_run_without_workers_takes_back_all_and_keeps_them_out(join):
    two = await join(2)
    await two.commit(adding("x"))
    await take(two, 1)
    alone = await join(0, "alone")
    assert (fates(await take(alone, 1)), await alone.processes()) == ([("x", 1, False)], ["alone"])
    with pytest.raises(Lost):
        await two.lease(1, [])
    with pytest.raises(CrawlError, match="not being run with --workers"):
        await two.join("again")


@on_sql
async def test_a_blocked_worker_keeps_its_lease_but_may_not_send(join, monkeypatch):
    monkeypatch.setattr(heartbeat, "INTERVAL", 0.02)
    one = await join(1)
    at_joining = await one.namespaces("processes")
    async with asyncio.timeout(10):
        while await one.namespaces("processes") == at_joining:
            await asyncio.sleep(0.01)
    assert not one.may_send()


@on_sqlite
async def test_a_worker_that_starts_after_the_clock_was_set_has_the_same_time(join, monkeypatch):
    one = await join(1)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    assert (await join(2)).now() == pytest.approx(one.now(), abs=5)

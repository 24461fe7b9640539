"""What only a job in PostgreSQL has to get right. test_stores.py has the rest."""

import asyncio
import contextlib
import threading
from random import Random

import programs
import psycopg
import pytest
from fleet import PRINTING_SINK, RUN, SPIDER
from postgres import PASSWORD, Bouncer, ask
from project import paths_of
from sites import Reply, numbered, page

from crawler import CrawlError
from crawler.model.errors import UsageError
from crawler.store import catalog as catalogs
from crawler.store.batch import Batch, Entry, Row
from crawler.store.catalog import open_catalog
from crawler.store.postgres import connection
from crawler.store.postgres.catalog import PostgresCatalog
from crawler.store.protocol import Lost, Restarting

SCHEMAS = "SELECT nspname FROM pg_namespace WHERE nspowner = 'ann'::regrole"


@pytest.fixture
def pooled(postgres, postgres_server, servers):
    servers.append(Bouncer(postgres_server))
    return servers[-1].url


@pytest.fixture
async def join():
    """Each process has a connection of its own."""
    async with contextlib.AsyncExitStack() as stack:

        async def join(url, process="me"):
            catalog = await stack.enter_async_context(open_catalog(url))
            store = await catalog.open("job", {"spider": "s"})
            stack.push_async_callback(store.close)
            await store.join(process)
            return store

        yield join


def test_every_command_works_through_a_pooler_and_leaves_nothing(project, site, postgres, pooled):
    site.routes["/"] = page(*numbered(5))
    site.routes["/0"] = lambda hit: Reply(404 if hit.visit == 1 else 200)
    project.configure(store=pooled)
    project.spider(SPIDER + PRINTING_SINK, [site.url()])
    ids = project.crawl(*RUN, "--workers", 2).lines
    assert project.crawl("why", site.url("/0"), "--json").lines[0]["state"] == "dead"
    assert project.crawl("dlq", "replay", "--all").code == project.crawl("report").code == 0
    ids += project.crawl(*RUN).lines
    assert len(ids) == len(set(ids)) == 6
    assert paths_of(project.crawl("export", "-o", "-").lines) == ["/", *numbered(5)]

    site.routes["/1"] = Reply(404)
    assert project.crawl(*RUN, "--again", "-s", "changes.ignore=[pid]").code == 0
    changes = project.crawl("changes").lines
    assert [(one["change"], one["item"]["url"]) for one in changes] == [("removed", site.url("/1"))]
    ((job),) = project.crawl("jobs", "--json").lines
    assert (job["state"], job["pages"], job["bytes"] > 0) == ("finished", 5, True)
    assert project.crawl("jobs", "--remove", "j", "--yes").code == 0
    assert ask(postgres, SCHEMAS) == [("crawler_store",)]


async def test_processes_that_commit_at_once_share_keys_and_no_reader_skips_an_item(pooled, join):
    stores = await asyncio.gather(*(join(pooled, str(number)) for number in range(4)))
    reader, read = stores.pop(), []

    async def write(store, chance):
        for turn in range(15):
            keys = chance.sample([f"{turn} {number}" for number in range(20)], 20)
            rows = [((key,), Row("a", 0, 0, key)) for key in keys]
            await store.commit(Batch([Entry(rows=rows, items=["item"] * chance.randint(1, 200))]))

    async def follow():
        read.extend(await reader.items(read[-1][0] if read else 0, 10**6))

    writing = asyncio.gather(*(write(store, Random(n)) for n, store in enumerate(stores)))
    while not writing.done():
        await follow()
    await writing
    await follow()
    assert await reader.counts() == {"items": len(read), "queued": 300, "skip:duplicate": 600}


async def test_two_commits_that_wait_for_each_others_keys_both_go_through(postgres, join):
    stores = [await join(postgres, name) for name in "ab"]
    both_have_a_key = threading.Barrier(2)

    async def commit(store, own, other):
        for_rows, waits = store.db.for_rows, [both_have_a_key.wait]

        def meeting(statement, rows, *first):
            found = for_rows(statement, rows, *first)
            if "INTO seen" in statement and waits:
                found = list(found)
                waits.pop()(30)
            return found

        store.db.for_rows = meeting
        await store.commit(Batch([Entry((own,), [((other,), Row("a", 0, 0, ""))], [own])]))

    await asyncio.gather(commit(stores[0], "x", "y"), commit(stores[1], "y", "x"))
    assert await stores[0].counts() == {"items": 1, "queued": 1}


async def test_a_crash_that_a_pooler_hides_is_noticed_and_takes_back_no_item_that_was_read(
    postgres_server, pooled, join
):
    store = await join(pooled)
    await store.commit(Batch([Entry(items=["printed"])]))
    assert await store.items(0, 9) == [(1, "printed")]
    postgres_server.crash()
    postgres_server.start()
    with pytest.raises(Lost, match="has recovered"):
        await store.commit(Batch([Entry(items=["made from what may be lost"])]))
    assert not store.may_send()
    await store.leave()
    await store.join("again")
    await store.lease(1, [])
    assert (store.may_send(), await store.items(0, 9)) == (True, [(1, "printed")])


async def test_a_server_that_does_not_answer_is_given_up_and_tried_again(
    postgres, join, monkeypatch
):
    store = await join(postgres)
    with psycopg.connect(postgres) as other, monkeypatch.context() as patch:
        other.execute(f"LOCK {store.db.schema}.counts")
        patch.setattr(connection, "_PATIENCE", 0)
        with pytest.raises(Lost, match="cannot reach"):
            await store.counts()
    assert await store.counts() == {}


async def test_a_removal_takes_nothing_of_the_users_and_is_all_or_nothing(postgres, join):
    store = await join(postgres)
    await store.commit(Batch([Entry(items=["kept"])]))
    await store.leave()
    ask(postgres, f"CREATE TABLE {store.db.schema}.mine ()")
    async with open_catalog(postgres) as catalog:
        with pytest.raises(CrawlError, match="depend on it"):
            await catalog.remove("job")
        assert (list(await catalog.names()), await store.items(0, 9)) == (["job"], [(1, "kept")])
        ask(postgres, f"DROP TABLE {store.db.schema}.mine")
        await catalog.remove("job")
    with pytest.raises(CrawlError, match="it was removed"):
        await store.items(0, 9)


@pytest.mark.parametrize("change", ["jobs SET format = 99", "layout SET version = 99"])
async def test_what_a_newer_version_wrote_is_refused(postgres, join, change):
    await join(postgres)
    ask(postgres, f"UPDATE crawler_store.{change}")
    with pytest.raises(CrawlError, match="upgrade"):
        await join(postgres)


async def test_a_bad_server_gets_a_clear_message_without_the_password(postgres, postgres_server):
    port = str(postgres_server.port)
    cases = [
        (postgres.replace(PASSWORD, f"{PASSWORD}x"), UsageError, "authentication failed"),
        (postgres.replace("crawls", "absent"), UsageError, '"absent" does not exist'),
        (postgres.replace("crawls", "postgres"), UsageError, "needs CREATE on the database"),
        (postgres.replace(port, str(programs.free_port())), Lost, "cannot reach"),
        (postgres.replace(PASSWORD, f"a@{PASSWORD}"), UsageError, "percent-encoded"),
        (postgres.replace(PASSWORD, f"1/{PASSWORD}"), UsageError, "percent-encoded"),
        (postgres.replace(PASSWORD, f"{PASSWORD}%zz"), UsageError, "percent-encoded"),
        (f"{postgres}?{PASSWORD}=1", UsageError, "not a valid PostgreSQL URL"),
    ]
    for url, kind, message in cases:
        with pytest.raises(kind, match=message) as caught:
            async with open_catalog(url, waits=False):
                pass
        assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("store", ["host=db password=hunter2", "postgresql:/ann:hunter2@db/crawls"])
def test_what_is_meant_for_a_server_is_not_taken_for_a_folder(project, site, store):
    ran = project.crawl("run", site.url(), "-s", f"store={store}")
    assert (ran.code, PASSWORD in ran.err, site.log) == (2, False, [])


def test_a_command_that_is_shown_keeps_its_quotes_and_hides_a_password(project, site, postgres):
    site.routes["/"] = page()
    url = f"{postgres.replace(f':{PASSWORD}', '')}?password={PASSWORD}"
    ran = project.crawl("run", site.url(), "-s", f"store={url}")
    assert (ran.code, PASSWORD in ran.err, "?password=***' -o" in ran.err) == (0, False, True)


async def test_a_server_that_says_it_is_restarting_is_waited_for_beyond_the_usual_time(
    postgres, postgres_server, monkeypatch, join
):
    monkeypatch.setattr(catalogs, "_LONGEST_SILENCE", 0.01)
    monkeypatch.setattr(catalogs, "_TRY_EVERY", 0.02)
    connect, refusals = PostgresCatalog.connect, []

    async def connect_or_restart(url):
        if len(refusals) == 3:
            postgres_server.crash()
            postgres_server.start()
        try:
            return await connect(url)
        except Restarting as error:
            refusals.append(error)
            raise

    monkeypatch.setattr(PostgresCatalog, "connect", connect_or_restart)
    with contextlib.closing(psycopg.connect(postgres)):  # which the shutdown waits for
        postgres_server.begin_shutdown()
        assert (await join(postgres)).name == "job"
    assert len(refusals) == 3


@pytest.mark.parametrize("is_committed", [False, True])
async def test_a_commit_whose_connection_breaks_is_repeated_only_if_it_was_undone(
    postgres, postgres_server, join, monkeypatch, is_committed
):
    """The server ends the transaction of a process whose callback holds the GIL for seconds."""
    store, execute, breaks = await join(postgres), psycopg.Connection.execute, [True]

    def breaking(self, query):
        if not (isinstance(query, bytes) and query.endswith(b"COMMIT") and breaks and breaks.pop()):
            return execute(self, query)
        if is_committed:
            execute(self, query)
        ask(postgres_server.admin, f"SELECT pg_terminate_backend({self.info.backend_pid}, 30000)")
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    monkeypatch.setattr(psycopg.Connection, "execute", breaking)
    with pytest.raises(Lost) if is_committed else contextlib.nullcontext():
        await store.commit(Batch([Entry(rows=[(("k",), Row("a", 0, 0, ""))], items=["item"])]))
    assert (breaks, await store.counts()) == ([], {"items": 1, "queued": 1})


async def test_hosts_have_the_last_note_of_each_writer_until_it_expires(postgres):
    async with open_catalog(postgres) as catalog:
        table = catalog.host_table()
        await table.exchange([("a", "one", "old", 99), ("a", "gone", "", 0), ("b", "one", "", 99)])
        await table.exchange([("a", "one", "new", 99)])
        found = sorted(await table.exchange([("a", "two", "ours", 99)]))
    assert [note[:3] for note in found] == [("a", "one", "new"), ("a", "two", "ours")]
    assert found[0][3] > found[1][3] >= 0

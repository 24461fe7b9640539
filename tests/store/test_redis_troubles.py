"""A Redis that refuses for a while or fails over, and a removal that is cut off."""

import contextlib

import pytest
import redis as redis_py
from sites import wait_until

from crawler import CrawlError
from crawler.store.batch import Batch, Entry, Row
from crawler.store.protocol import Lost
from crawler.store.redis.catalog import RedisCatalog

BATCH = Batch([Entry(rows=[(("key",), Row("a", 0, 0, "request"))], items=["item"])])


@pytest.fixture
def server(new_redis):
    return new_redis("--lua-time-limit", "1")


@pytest.fixture
def client(server):
    with redis_py.Redis.from_url(server.url) as client:
        yield client


@pytest.fixture
def location(server):
    return server.url


@contextlib.contextmanager
def setting(client, name, value):
    client.config_set(name, value)
    yield
    client.config_set(name, 0)


@contextlib.contextmanager
def busy(client):
    def is_busy():
        try:
            client.exists("x")
        except redis_py.ResponseError:
            return True
        return False

    connection = client.connection_pool.get_connection()
    wait_until(lambda: not is_busy())
    connection.send_command("EVAL", "while true do end", 0)
    wait_until(is_busy)
    yield
    client.script_kill()
    wait_until(lambda: not is_busy())


@pytest.mark.parametrize("refusal", ["NOREPLICAS", "OOM", "BUSY"])
async def test_a_refusal_is_waited_out_and_changes_nothing(client, store, refusal):
    limits = {"NOREPLICAS": "min-replicas-to-write", "OOM": "maxmemory"}
    with busy(client) if refusal == "BUSY" else setting(client, limits[refusal], 1):
        for step in lambda: store.commit(BATCH), store.leave, lambda: store.join("me"):
            with pytest.raises(Lost, match="refuses for now"):
                await step()
    await store.commit(BATCH)
    assert await store.counts() == {"items": 1, "queued": 1}


async def test_a_fault_that_will_not_pass_is_not_waited_for(client, store):
    client.set("crawl:{job}:seen", "of another type")
    with pytest.raises(CrawlError, match="refuses the job") as caught:
        await store.commit(BATCH)
    assert not isinstance(caught.value, Lost)


async def test_no_connection_to_a_former_primary_is_used_again(client, store, new_redis):
    before = {one["id"] for one in client.client_list()} - {str(client.client_id())}
    client.replicaof("127.0.0.1", new_redis("--requirepass", "so-that-it-keeps-its-data").port)
    with pytest.raises(Lost):
        await store.commit(BATCH)
    wait_until(lambda: before.isdisjoint(one["id"] for one in client.client_list()))


async def test_a_removal_that_is_cut_off_has_removed_the_job_whole(
    client, catalog, store, monkeypatch
):
    async def killed(_):
        raise CrawlError("killed")

    await store.commit(BATCH)
    await store.leave()
    with monkeypatch.context() as patch, pytest.raises(CrawlError, match="killed"):
        patch.setattr(RedisCatalog, "_sweep", killed)
        await catalog.remove("job")
    assert (await catalog.names(), client.exists("crawl:{job}:seen")) == ({}, 1)
    removal = client.hget("crawl:removed", "job")

    new = await catalog.open("job", {"spider": "s"})
    assert (await new.seen("key"), await new.counts()) == (False, {})
    await catalog._step("sweep", "job", removal, "crawl:{job}:shelf:job")  # by a slow process
    assert (await new.namespaces("job"))[0]["spider"] == "s"


async def test_a_job_can_be_removed_from_a_server_that_is_full(client, catalog, store):
    await store.commit(BATCH)
    await store.leave()
    with setting(client, "maxmemory", 1):
        await catalog.remove("job")
    assert client.keys() == []

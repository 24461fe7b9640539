"""What is read for one session does not grow with the others."""

import json
from types import SimpleNamespace

from crawler.engine.journal.journal import Journal
from crawler.engine.pins import Pins
from crawler.fetch.cookies.jar import Jar, owner_name
from crawler.store.catalog import open_catalog

HOST, URL = "shop.example", "https://shop.example/"


def jar_over(stored, read):
    async def load(names):
        read.extend(
            key for name in names if name.startswith("cookies:") for key in stored.get(name, ())
        )
        return [dict(stored.get(name, {})) for name in names]

    def save(name, key, value):
        namespace = stored.setdefault(name, {})
        namespace.pop(key, None) if value is None else namespace.update({key: value})

    return Jar(load, save)


async def of(jar, session):
    return await jar.open(HOST, owner_name("direct", session))


async def test_after_a_handover_only_the_session_in_use_is_read_again():
    stored, read = {}, []
    ours, theirs = jar_over(stored, read), jar_over(stored, [])
    for session in map(str, range(50)):
        (await of(ours, session)).take([f"id={session}"], URL, 0)
    (await of(theirs, "7")).take(["id=changed"], URL, 0)
    ours.forget([HOST])
    assert ((await of(ours, "7")).header(URL, {}, {}, 0), len(read)) == ("id=changed", 1)
    assert (await of(ours, None)).header(URL, {}, {}, 0) == ""


async def test_a_sessions_cookie_that_a_released_version_stored_is_kept_and_can_be_deleted():
    old = json.dumps({"name": "id", "value": "old", "domain": HOST, "host_only": True})
    stored = {f"cookies:{HOST}": {'["direct ann","/","id"]': old}}
    for _ in range(2):
        held = await of(jar_over(stored, []), "ann")
        assert held.header(URL, {}, {}, 0) == "id=old"
    held.take(["id=; Max-Age=0"], URL, 0)
    assert (await of(jar_over(stored, []), "ann")).header(URL, {}, {}, 0) == ""


async def test_a_process_reads_all_pins_once_and_then_only_their_changes(new_redis):
    async with open_catalog(new_redis().url) as catalog:
        store, heard = await catalog.open("job", {"spider": "s"}), []
        await store.join("me")
        settings, journal = SimpleNamespace(proxies=["a", "b"]), Journal(store, 0, 0)
        scheduler = SimpleNamespace(settings=settings, restore_sessions=heard.append)
        ours, theirs = Pins(store, scheduler, journal), Pins(store, scheduler, journal)
        for changes in {"ann": "a", "bob": "a"}, {"bob": "b", "ann": None}, {}:
            theirs.save(changes)
            await journal.commit()
            await ours.catch_up()
        await Pins(store, scheduler, journal).catch_up()
        await store.close()
    assert heard == [{"ann": "a", "bob": "a"}, {"bob": "b"}, {}, {"bob": "b"}]

"""Names are looked up by the system, and one that hangs holds up no other."""

import asyncio
import socket
import threading

import pytest
from project import starting_with

from crawler.fetch.transport.http1.system_resolver import SystemResolver


@pytest.fixture
def asked(monkeypatch):
    """The names that the system was asked for. It knows `.test`, and hangs on `.hang`."""
    names, over, real = [], threading.Event(), socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        names.append(host)
        if host.endswith(".hang"):
            over.wait()
        if not host.endswith((".test", "127.0.0.1")):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield names
    over.set()


def test_the_system_is_asked_for_every_name_but_those_of_localhost(project, site, asked):
    urls = [site.url("/", host) for host in ("nas.test", "shop.localhost", "gone.invalid")]
    result = project.run(starting_with(*urls), {"defaults": {"retry": {"max_attempts": 1}}})
    assert (result.pages, set(asked)) == (2, {"nas.test", "gone.invalid"})
    (letter,) = project.letters()
    assert "DNS lookup of gone.invalid failed (Name or service not known)" in str(letter)


async def test_lookups_that_hang_are_shared_and_hold_up_no_other(asked):
    resolver = SystemResolver()
    hanging = [asyncio.create_task(resolver.resolve(f"{n % 50}.hang")) for n in range(500)]
    await asyncio.sleep(0)
    (found,) = await asyncio.wait_for(resolver.resolve("nas.test", 80), 30)
    assert (found["host"], found["port"]) == ("127.0.0.1", 80)
    hanging[0].cancel()
    await asyncio.sleep(0.01)
    assert not any(task.done() for task in hanging[1:])
    assert len(asked) == len(set(asked))
    for task in hanging:
        task.cancel()

import asyncio
import itertools
import re
import socket
import ssl
from types import SimpleNamespace

import programs
import pytest
import trustme
from aiohttp.abc import AbstractResolver
from forkserver import ForkServer
from postgres import Postgres
from project import Project
from sites import Site, wait_until

from crawler.fetch.transport.http1 import resolver


@pytest.fixture(scope="session", autouse=True)
def without_the_machines_proxies():
    with pytest.MonkeyPatch.context() as patch:
        for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
            patch.delenv(name, raising=False)
            patch.delenv(name.upper(), raising=False)
        yield


@pytest.fixture(scope="session")
def fork_servers(without_the_machines_proxies):
    """Two take turns, so that a command never has the hash seed of the one before it."""
    servers = [ForkServer(), ForkServer()]
    yield itertools.cycle(servers)
    for server in servers:
        server.close()


@pytest.fixture
def project(tmp_path, monkeypatch, fork_servers):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, fork_servers)
    project.configure()
    yield project
    project.close()


@pytest.fixture
def new_site():
    sites = []
    yield (
        lambda *hosts, **options: sites.append(Site(hosts or ["127.0.0.1"], **options)) or sites[-1]
    )
    for site in sites:
        site.close()


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def tls_site(new_site, authority, tmp_path):
    """An https site. Only a process that is given its `trust` accepts its certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    site = new_site(tls=context)
    site.trust = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    return site


@pytest.fixture
def servers():
    started = []
    yield started
    for server in started:
        server.stop()


@pytest.fixture
def new_redis(servers, tmp_path):
    def start(*options):
        servers.append(programs.redis_server(tmp_path / f"redis-{len(servers)}", *options))
        return servers[-1]

    return start


@pytest.fixture(scope="session")
def postgres_server():
    """One for all tests that leave it running, because it takes seconds to make."""
    server = Postgres()
    yield server
    server.stop()


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database, for its owner, who is no superuser."""
    return postgres_server.empty_database()


@pytest.fixture(params=["sqlite", "redis"])
def either_store(request, project, new_redis):
    """The config that names it, which the project's commands have too."""
    config = {"store": new_redis().url if request.param == "redis" else ".crawl"}
    project.configure(**config)
    return config


@pytest.fixture
def new_proxy(servers, tmp_path):
    def start(kind="http", password="hunter2-secret"):
        source = f"127.0.2.{len(servers) + 1}"
        servers.append(programs.proxy_server(kind, tmp_path, source, password))
        servers[-1].source = source
        return servers[-1]

    return start


@pytest.fixture
def dns(monkeypatch):
    """Names and their addresses. None hangs, and any other name does not exist."""
    names = {}

    class Stub(AbstractResolver):
        async def resolve(self, host, port=0, family=socket.AF_INET):
            if host not in names:
                raise OSError(None, "Domain name not found")
            if names[host] is None:
                await asyncio.Event().wait()
            found = {"hostname": host, "host": names[host], "port": port}
            return [found | {"family": socket.AF_INET, "proto": 0, "flags": socket.AI_NUMERICHOST}]

        async def close(self):
            pass

    monkeypatch.setattr(resolver, "system_resolver", Stub)
    return names


@pytest.fixture
def shop(project):
    """The practice shop on a free port. `adapt` points a sample at it."""
    process = project.start("demo", "--serve", "--port", 0)
    url = wait_until(lambda: re.search(r"http://[\d.:]+", process.log()))[0]
    return SimpleNamespace(url=url, adapt=lambda text: text.replace("http://127.0.0.1:8765", url))

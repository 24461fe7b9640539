"""Outputs in cloud storage, against SeaweedFS's S3 server on loopback."""

import gzip
import json
import os
import socket
import threading
import urllib.request
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from obstore.store import S3Store
from programs import Server, free_port
from sites import Reply, wait_until

from crawler.model.errors import CrawlError, UsageError
from crawler.output.export.cloud import CloudObject

KEY, SECRET = "the-key-id", "the-right-secret"


@pytest.fixture(autouse=True)
def without_the_machines_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "AZURE_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    login = {"accessKey": KEY, "secretKey": SECRET}
    user = {"name": "test", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = "master", "volume", "filer", "s3"
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    server = Server(
        ports["s3.port"],
        *("weed", f"-logdir={folder}", "server", "-s3", f"-dir={folder}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-s3.port.iceberg=0", f"-s3.config={folder}/users.json", "-volume.max=100"),
        *("-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    )
    try:
        url = f"http://127.0.0.1:{ports['filer.port']}/buckets/bucket/"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(url, method="POST"), timeout=20).close()
        yield server
    finally:
        server.stop()


@pytest.fixture
def bucket(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    # Should the library ever pass over the keys, it still stays on this machine.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    return S3Store("bucket", client_options={"allow_http": True})


def content(bucket, key):
    return bytes(bucket.get(key).bytes())


def test_a_run_uploads_its_items(project, site, bucket):
    project.run(site.url(), job="j", output="s3://bucket/{spider}/{job} é#.jsonl.gz")
    assert json.loads(gzip.decompress(content(bucket, "walker/j é#.jsonl.gz")))["url"] == site.url()


def test_export_repeats_a_failed_upload(project, site, bucket, monkeypatch):
    bucket.put("a.json", b"older")
    with monkeypatch.context() as patch, pytest.raises(CrawlError) as failed:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
        project.run(site.url(), job="j", output=["s3://bucket/a.json", "a.json"])
    said = str(failed.value)
    assert "SignatureDoesNotMatch" in said and "crawl export" in said
    assert "a-wrong-secret" not in said and KEY not in said
    assert (failed.value.exit_code, content(bucket, "a.json")) == (1, b"older")
    assert project.crawl("export", "--job", "j", "-o", "s3://bucket/a.json").code == 0
    assert content(bucket, "a.json") == Path("a.json").read_bytes()


def test_a_run_that_failed_leaves_an_older_object(project, bucket):
    bucket.put("kept.json", b"older")
    with pytest.raises(CrawlError, match="every request"):
        names = ["s3://bucket/kept.json", "s3://bucket/new.json"]
        project.run(f"http://127.0.0.1:{free_port()}/", output=names)
    assert (content(bucket, "kept.json"), json.loads(content(bucket, "new.json"))) == (b"older", [])


async def test_an_upload_on_eks_outlasts_a_busy_service(tmp_path, site, monkeypatch):
    variables = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    variables |= {"AWS_ENDPOINT_URL": site.url(""), "AWS_STS_REGIONAL_ENDPOINTS": "regional"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    stored = Reply(headers={"ETag": '"1"'})
    site.routes["/bucket/a.csv"] = lambda hit: Reply(503) if hit.visit <= 6 else stored
    (file := tmp_path / "a.csv").write_text("a")
    await CloudObject("s3://bucket/a.csv").upload(file)
    assert (site.hits[-1].status, site.hits[-1].body) == (200, b"a")


@pytest.fixture
def breaking_relay(server):
    """The URL of a way to the server that breaks for good after 10 MB."""
    passed = []

    def pump(source, target):
        with suppress(OSError):
            while (data := source.recv(2**16)) and sum(passed) < 10e6:
                passed.append(len(data))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for pair in ends, ends[::-1]:
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    wait_until(lambda: sum(passed) >= 10e6, 1)


async def test_an_upload_that_is_cut_off_leaves_no_half_object(
    tmp_path, bucket, breaking_relay, monkeypatch
):
    (file := tmp_path / "large").write_bytes(os.urandom(18 * 2**20))
    direct = CloudObject("s3://bucket/large.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", breaking_relay)
    monkeypatch.setattr("crawler.output.export.cloud._PATIENCE", timedelta(seconds=2))
    with pytest.raises(OSError):
        await CloudObject("s3://bucket/large.csv").upload(file)
    assert not await direct.exists()
    await direct.upload(file)
    assert content(bucket, "large.csv") == file.read_bytes()


@pytest.mark.parametrize(
    ("url", "variables", "words"),
    [
        ("s3://bucket/a.csv", {}, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket/a.csv", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "no credentials"),
        ("gs://bucket/a.csv", {}, "set GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://bucket/a.csv", {}, "set AZURE_STORAGE_ACCOUNT_NAME"),
        (
            "s3://bucket/a.csv",
            {"AWS_ACCESS_KEY_ID": "hunter2\r", "AWS_SECRET_ACCESS_KEY": "hunter2"},
            "AWS_ACCESS_KEY_ID has a line break",
        ),
        (
            "s3://bucket/a.csv",
            {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ENDPOINT_URL": "hunter2"},
            "AWS_ENDPOINT_URL must be a URL",
        ),
        ("s3://me:hunter2@bucket/a.csv", {}, "go in the environment"),
        ("s3://me:hunter2/x@bucket/a.csv", {}, "go in the environment"),
        ("az://bucket/a.csv?sig=hunter2", {}, "go in the environment"),
        ("s3://a.csv", {}, "s3://bucket/folder"),
        ("ftp://me:hunter2@127.0.0.1/a.csv", {}, "cannot write to ftp://"),
    ],
)
def test_a_mistake_is_reported_before_the_job_begins(project, monkeypatch, url, variables, words):
    monkeypatch.setattr(
        "crawler.output.export.cloud.from_url", lambda *_, **__: pytest.fail("not refused")
    )
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words) as refused:
        project.run(f"http://127.0.0.1:{free_port()}/", output=url)
    assert "hunter2" not in str(refused.value)
    assert not Path(".crawl").exists()

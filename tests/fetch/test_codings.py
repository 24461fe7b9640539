"""Content and transfer codings, parts that were not asked for, and what we ask for."""

import gzip
import io
import random
import zlib

import brotli
import pytest
from project import starting_with
from sites import Reply, page

from crawler import Download, Request
from crawler.fetch.decoding import Decoder, zstd
from crawler.fetch.transport.protocol import Fault

TEXT = random.Random(1).randbytes(400).hex().encode()
LONG = random.Random(2).randbytes(200_000).hex().encode() + b" " * 900_000
PACKED = gzip.compress(TEXT)


def decoded(coding, body, size=2**30):
    decoder = Decoder([coding])
    parts = (body[start : start + size] for start in range(0, len(body), size))
    result = b"".join(piece for part in parts for piece in decoder.feed(part))
    decoder.finish()
    return result


def named(data):
    with gzip.GzipFile("page.html", "wb", fileobj=(packed := io.BytesIO())) as file:
        file.write(data)
    return packed.getvalue()


READABLE = {
    "a wrong trailer": ("gzip", PACKED[:-8] + bytes(8)),
    "half a trailer": ("gzip", PACKED[:-4]),
    "no trailer": ("gzip", PACKED[:-8]),
    "named members": ("gzip", named(TEXT[:9]) + named(b"") + named(TEXT[9:])),
    "every field": ("gzip", b"\x1f\x8b\x08\x1e" + bytes(6) + b"\2\0\0\0a\0b\0cc" + PACKED[10:]),
    "junk after gzip": ("gzip", PACKED + b"<!-- \x1f\x8b -->"),
    "junk after deflate": ("deflate", zlib.compress(TEXT) + b"\r\n"),
    "junk after brotli": ("br", brotli.compress(TEXT) + b"\n"),
    "junk after zstd": ("zstd", zstd.compress(TEXT[:9]) + zstd.compress(TEXT[9:]) + b"<!-- -->"),
}


@pytest.mark.parametrize("case", READABLE)
def test_a_whole_stream_is_read_however_it_is_split(case):
    for size in 1, 2, 7, 100, 9999:
        assert decoded(*READABLE[case], size) == TEXT


@pytest.mark.parametrize("size", [50_000, 2**30])
def test_a_long_body_with_junk_after_it_is_read_once(size):
    for coding, body in ("br", brotli.compress(LONG, quality=1)), ("gzip", gzip.compress(LONG, 1)):
        assert decoded(coding, body + b"\n", size) == LONG


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", PACKED[:-10]),
        ("gzip", PACKED + PACKED[:5]),
        ("gzip", PACKED + PACKED[:50]),
        ("gzip", PACKED[:10] + b"\xff" + PACKED[11:]),
        ("gzip", b"\x1f\x8b\x08\x08" + b"x" * 300_000),
        ("br", b"\xff" * 99),
        ("zstd", zstd.compress(TEXT) + zstd.compress(TEXT)[:9]),
    ],
    ids=range(7),
)
def test_a_broken_stream_is_refused(coding, body):
    with pytest.raises(Fault, match=r"cut off|corrupt"):
        decoded(coding, body)


@pytest.mark.parametrize(
    ("coding", "inner"),
    [
        ("gzip", lambda: gzip.compress(b"") * 50_000),
        ("zstd", lambda: zstd.compress(b"") * 50_000),
        ("deflate", lambda: b"\0\0\0\xff\xff" * 2_000_000),
        ("br", lambda: brotli.compress(TEXT) + bytes(10**7)),
    ],
)
def test_work_that_gives_nothing_is_refused(coding, inner):
    with pytest.raises(Fault, match="too_large"):
        decoded(f"{coding}, gzip", gzip.compress(inner()))


def test_a_member_for_each_line_is_not_too_much_work():
    line = b'{"name": "a cup of tea"}\n'
    assert decoded("gzip", gzip.compress(line) * 30_000) == line * 30_000


@pytest.mark.parametrize("content", [b"identity", b"br"])
def test_a_transfer_coding_is_undone(project, site, content):
    html = b"<title>tea</title>"
    body = gzip.compress(brotli.compress(html) if content == b"br" else html)
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\nContent-Encoding: " + content
    site.routes["/"] = b"%s\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (head, len(body), body)
    assert project.run(site.url()).items[0]["title"] == "tea"


@pytest.mark.parametrize(
    ("extent", "asked", "tries"),
    [
        ("bytes 0-9/99", {}, 2),
        ("bytes 89-98/99", {}, 2),
        ("bytes 0-98/99", {}, 2),
        ("bytes 0-9/*", {}, 2),
        ("", {}, 2),
        ("bytes 0-9/10", {}, 1),
        ("items 0-1/99", {}, 1),
        ("bytes 0-9/99", {"Range": "bytes=0-9"}, 1),
    ],
)
def test_a_part_that_was_not_asked_for_is_fetched_again(project, site, extent, asked, tries):
    part = Reply(206, "<title>abc", {"Content-Range": extent})
    site.routes["/"] = lambda hit: part if hit.visit == 1 else page()
    result = project.run(starting_with(Request(site.url(), headers=asked)))
    assert (result.item_count, len(site.hits)) == (1, tries)


def test_html_is_asked_for_first_where_a_page_is_wanted(project, site):
    requests = [
        Request(site.url("/page")),
        Request(site.url("/own"), headers={"accept": "text/csv"}),
        Request(site.url("/api"), method="POST", json={"q": 1}),
        Download(site.url("/file")),
    ]
    project.run(starting_with(*requests))
    asked = {hit.path: hit.headers["Accept"].split(",")[0] for hit in site.log}
    anything = dict.fromkeys(["/robots.txt", "/api", "/file"], "*/*")
    assert asked == {"/page": "text/html", "/own": "text/csv"} | anything

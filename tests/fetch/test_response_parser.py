"""The response parser and the decoders, without a network."""

import gzip
import zlib
from itertools import pairwise

import brotli
import pytest
from answers import BODY, CHUNKED, CLEAN, LENGTH, PAST_A_LIMIT, REFUSED, SLOPPY, answer
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.fetch.decoding import Decoder, zstd
from crawler.fetch.transport.http1.parser import ResponseParser
from crawler.fetch.transport.protocol import Fault

seeded = settings(derandomize=True, deadline=None, max_examples=200)
SHORT = [data for data in (CLEAN | SLOPPY | REFUSED).values() if len(data) < 200]
NOISE = st.binary(max_size=4) | st.sampled_from(
    [b"\r", b"\n", b"\r\n", b" ", b":", b",", b";", b"0", b"f" * 20, b"HTTP", "²İ".encode()]
)
CUTS = st.lists(st.integers(0, 200), max_size=6)
PACKERS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}


def split(data, cuts):
    return [data[a:b] for a, b in pairwise([0, *sorted(cuts), len(data)]) if data[a:b]]


def parse(*packets, **options):
    """What comes of these packets and then a close: status, headers, body, and reuse or a fault."""
    parser = ResponseParser(**options)
    try:
        for packet in packets:
            parser.feed(packet)
        if parser.head is None:
            return None, [], b"", "no head"
        parser.feed_eof(is_reset=False)
        ending = parser.reusable
    except Fault as fault:
        ending = fault.words
    head = parser.head
    return head and head.status, head and [*head.headers.items()], b"".join(parser.pieces), ending


@st.composite
def mangled(draw, originals):
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(NOISE) + data[at + draw(st.integers(0, 3)) :]
    return data[: draw(st.none() | st.integers(0, len(data)))]


@pytest.mark.parametrize("name", CLEAN | SLOPPY)
def test_an_answer_is_read_however_it_is_split_and_only_a_clean_one_allows_reuse(name):
    data = (CLEAN | SLOPPY)[name]
    status, _, body, reusable = whole = parse(data)
    assert (status, body, reusable) == (200, BODY, name in CLEAN)
    assert parse(*split(data, range(200))) == whole
    for cut in range(min(len(data), 200)):
        assert parse(*split(data, [cut])) == whole


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_answer_is_refused(name):
    assert parse(REFUSED[name])[3].startswith("protocol: the answer is not valid HTTP (")


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_limit_holds_however_the_answer_is_split(limit):
    data = PAST_A_LIMIT[limit]
    assert limit in parse(data)[3]
    assert limit in parse(*split(data, range(0, len(data), 1400)))[3]


@pytest.mark.parametrize("filler", [b"HTTP/1.1 100 Continue\r\n\r\n", b"\r\n"])
def test_what_comes_before_the_head_counts_towards_its_size(filler):
    assert "256 KB of headers" in parse(filler * 2**17 + answer(LENGTH))[3]


def test_sloppy_headers_keep_their_values():
    lines = [b"content-TYPE : a ", b"x-Own: b,", b"  c", b"no header", b" d", b"E: \xe9\x01"]
    assert parse(answer(*lines, first=b"http/1.1  404"))[:2] == (
        404,
        [("Content-Type", "a"), ("x-Own", "b, c"), ("E", "\udce9\x01")],
    )


@pytest.mark.parametrize(
    ("status", "head_only", "reusable"),
    [(200, True, True), (304, False, True), (204, False, False)],
)
@pytest.mark.parametrize("header", [LENGTH, CHUNKED])
def test_some_answers_have_no_body_whatever_they_announce(status, head_only, reusable, header):
    data = answer(header, first=b"HTTP/1.1 %d X" % status, body=b"")
    assert parse(data, head_only=head_only)[2:] == (b"", reusable)


def test_an_answer_with_no_head_is_all_body_where_that_is_allowed():
    assert parse(b"\n<p>", b"hello</p>", may_lack_head=True) == (200, [], b"\n" + BODY, False)


@pytest.mark.parametrize("name", [name for name in CLEAN if len(CLEAN[name]) < 200])
def test_no_part_of_an_answer_passes_for_the_whole(name):
    for size in range(len(CLEAN[name])):
        assert parse(CLEAN[name][:size])[3] in ("no head", "body: the body was cut off")


@seeded
@given(mangled(st.sampled_from(SHORT)), CUTS, st.booleans(), st.booleans())
def test_a_mangled_answer_raises_only_faults_and_ends_alike_however_it_is_split(
    data, cuts, head_only, may_lack_head
):
    options = {"head_only": head_only, "may_lack_head": may_lack_head}
    assert parse(*split(data, cuts), **options) == parse(data, **options)


def decode(codings, packets):
    try:
        decoder = Decoder(codings)
        body = b"".join(piece for packet in packets for piece in decoder.feed(packet))
        decoder.finish()
    except Fault:
        return None
    return body


@seeded
@given(st.lists(st.sampled_from(list(PACKERS)), min_size=1, max_size=2), CUTS, st.data())
def test_a_compressed_body_is_whole_or_a_fault(codings, cuts, data):
    packed = text = BODY * 20
    for coding in codings:
        packed = PACKERS[coding](packed)
    assert decode(codings, split(packed, cuts)) == text
    size = data.draw(st.integers(1, len(packed) - 1))
    lacks_only_a_trailer = codings[-1] == "gzip" and size >= len(packed) - 8
    assert decode(codings, split(packed[:size], cuts)) == (text if lacks_only_a_trailer else None)
    body = decode(codings, split(data.draw(mangled(st.just(packed))), cuts))
    assert body is None or isinstance(body, bytes)  # not all damage shows without a checksum

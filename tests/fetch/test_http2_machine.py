"""HTTP/2's state machine, fed with bytes."""

from random import Random

import pytest
from http2_sites import (
    CANCEL,
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    ENHANCE_YOUR_CALM,
    GOAWAY,
    HEADERS,
    INITIAL_WINDOW,
    INTERNAL_ERROR,
    PADDED,
    PING,
    PRIORITY,
    PUSH,
    REFUSED_STREAM,
    RST_STREAM,
    SETTINGS,
    TABLE_SIZE,
    WINDOW,
    answer,
    block,
    body,
    frame,
    frames_in,
    goaway,
    head,
    reset,
    settings,
)
from jh2.hpack import hpack

from crawler.fetch.transport.http2 import stream as streams
from crawler.fetch.transport.http2.machine import ALLOWANCE, Machine
from crawler.scheduler.outcomes import Kind

FIELDS = [(b":method", b"GET", False), (b":path", b"/", False)]


def opened(count=1, upload=b"", greeting=None, head_only=False):
    machine = Machine()
    machine.feed(settings(greeting))
    machine.outgoing.clear()
    return machine, *(machine.open(FIELDS, upload, head_only) for _ in range(count))


def written(machine, kind):
    found = [one[1:] for one in frames_in(b"".join(machine.outgoing)) if one[0] == kind]
    machine.outgoing.clear()
    return found


def more(stream, size):
    return frame(WINDOW, stream, size.to_bytes(4))


def compressed(*fields):
    return hpack.Encoder().encode([(":status", "200"), *fields], huffman=False)


def test_answers_are_read_alike_however_their_bytes_are_split():
    encoder = hpack.Encoder()
    fields = [(":status", "200"), ("set-cookie", "a=1"), ("set-cookie", "b=" + "2" * 200)]
    first, second = encoder.encode(fields), encoder.encode(fields)
    data = (
        head(1, 103, [("link", "</a>")])
        + frame(HEADERS, 3, b"\2" + bytes(5) + first[:9] + b"\0\0", PADDED | 0x20)
        + frame(CONTINUATION, 3, first[9:], END_HEADERS)
        + frame(0xFA, 0, b"unknown")
        + block(1, second)
        + frame(DATA, 1, b"\3one\0\0\0", PADDED)
        + body(3, b"two")
        + block(1, encoder.encode([("trailer", "x")]), end=True)
    )
    for size in 1, 2, 7, 50, len(data):
        machine, *both = opened(2)
        for at in range(0, len(data), size):
            machine.feed(data[at : at + size])
        assert [(machine.take(one), one.done) for one in both] == [(b"one", True), (b"two", True)]
        for one in both:
            assert list(one.response.headers.items()) == [("Set-Cookie", v) for _, v in fields[1:]]
        assert not machine.streams


def test_bytes_that_are_not_utf8_are_kept_and_an_invalid_name_is_left_out():
    machine, stream = opened()
    machine.feed(head(1, headers=[(b"etag", b' "\xe9" '), (b"a b", b"c"), (b":path", b"/")]))
    assert dict(stream.response.headers) == {"Etag": '"\udce9"'}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (head(1, "20"), "no status"),
        (block(1, b""), "no status"),
        (head(1, 101), "status 101"),
        (head(1, 100, end=True), "status 100"),
        (head(1, headers=[(":status", "404")]), "two statuses"),
        (head(1, headers=[("a", "b\r\nc: d")]), "line break"),
        (head(1, headers=[("transfer-encoding", "chunked")]), "Transfer-Encoding"),
        (head(1, headers=[("content-length", "1"), ("content-length", "2")]), "differ"),
        (answer(1, b"abc", headers=[("content-length", "2")]), "longer than"),
        (answer(1, b"abc", headers=[("content-length", "4")]), "cut off"),
        (head(1, headers=[("content-length", "4")], end=True), "cut off"),
        (head(1) + body(1, b"abc", end=False) + reset(1, 0), "cut off"),
        (head(1) + head(1), "middle of its body"),
        (body(1, b"abc"), "before its headers"),
        (reset(1, INTERNAL_ERROR), "INTERNAL_ERROR"),
        (reset(1, 99), "error 99"),
    ],
    ids=range(16),
)
def test_a_bad_answer_fails_only_its_own_stream(data, words):
    machine, bad, good = opened(2)
    machine.feed(data + answer(3))
    assert (bad.fault.kind, bad.done, bad.is_unprocessed) == (Kind.TRANSIENT, False, False)
    assert words in bad.fault.words
    assert (good.done, machine.is_ending) == (True, False)


@pytest.mark.parametrize(("status", "head_only"), [(200, True), (204, False), (304, False)])
def test_an_answer_with_no_body_may_announce_one(status, head_only):
    machine, stream = opened(head_only=head_only)
    machine.feed(answer(1, b"x", status, [("content-length", "99")]))
    assert (stream.done, machine.take(stream)) == (True, b"")


@pytest.mark.parametrize(
    "data",
    [
        frame(DATA, 1, bytes(2**14 + 1)),
        frame(DATA, 0, b"x"),
        frame(DATA, 5, b"x"),
        frame(DATA, 1, b"\5x", PADDED),
        head(2),
        frame(HEADERS, 1, b"\x88") + frame(PING, 0, bytes(8)),
        frame(CONTINUATION, 1, b"\x88", END_HEADERS),
        frame(PUSH, 1, bytes(4), END_HEADERS),
        frame(PING, 0, b"x"),
        frame(PING, 1, bytes(8)),
        frame(SETTINGS, 0, b"x"),
        frame(GOAWAY, 0, b"x"),
        settings({INITIAL_WINDOW: 2**31}),
        block(1, b"\x80"),
        block(1, b"\x88\x40"),
        block(1, b"\x88\x0f"),
    ],
    ids=range(16),
)
def test_a_broken_frame_ends_the_connection_and_keeps_what_was_whole(data):
    machine, broken, whole = opened(2)
    machine.feed(answer(3) + data + answer(1))
    assert broken.fault.words.startswith("protocol: ")
    assert (broken.is_unprocessed, whole.done, machine.is_ending) == (False, True, True)
    assert written(machine, GOAWAY)


def test_whatever_a_server_sends_nothing_is_raised_or_printed(capfd):
    chance, encoder = Random(1), hpack.Encoder()
    fields = [(":status", "200"), ("server", "x" * 150), ("own", "name"), ("content-length", "3")]
    sound = block(1, encoder.encode(fields)) + body(1, b"abc") + more(3, 9) + goaway(3)
    sound += block(3, encoder.encode(fields), end=True)
    endings = set()
    for _ in range(3000):
        machine, stream, _ = opened(2, b"x", {INITIAL_WINDOW: 0})
        data = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        machine.feed(bytes(data))
        endings.add((stream.done, bool(stream.fault)))
        opened()[0].feed(block(1, chance.randbytes(chance.randrange(12))))
    assert endings == {(True, False), (False, True), (False, False)}
    assert capfd.readouterr().err == ""


def test_a_graceful_goaway_lets_the_streams_up_to_its_last_go_on():
    machine, taken, left = opened(2)
    machine.feed(goaway(2**31 - 1))
    assert (machine.is_ending, len(machine.streams)) == (True, 2)
    machine.feed(goaway(1) + answer(1))
    assert (taken.done, taken.is_unprocessed) == (True, False)
    assert (left.fault.kind, left.is_unprocessed) == (Kind.RECALLED, True)


@pytest.mark.parametrize(
    "data", [goaway(0), goaway(1, ENHANCE_YOUR_CALM), reset(3, REFUSED_STREAM)], ids=range(3)
)
def test_a_refusal_is_not_processed_but_is_no_free_retry(data):
    machine, _, stream = opened(2)
    machine.feed(data)
    assert (stream.fault.kind, stream.is_unprocessed) == (Kind.TRANSIENT, True)
    assert stream.fault.words.startswith("refused: ")


@pytest.mark.parametrize("denial", [goaway(0), reset(1, REFUSED_STREAM)], ids=range(2))
@pytest.mark.parametrize("status", [100, 200])
def test_a_server_that_has_begun_to_answer_cannot_deny_it(denial, status):
    machine, stream = opened()
    machine.feed(head(1, status) + denial)
    assert not stream.is_unprocessed


def test_an_upload_keeps_within_both_windows():
    data = Random(1).randbytes(100_000)
    machine, _ = opened(upload=data, greeting={INITIAL_WINDOW: 10})
    sent = written(machine, DATA)
    for news, total in [
        (more(0, 5), 10),
        (settings({INITIAL_WINDOW: 4}) + more(1, 6), 10),  # its window was -6
        (settings({INITIAL_WINDOW: 30}), 36),
        (more(1, 10**6), 65_540),
        (more(0, 10**6), 100_000),
    ]:
        machine.feed(news)
        sent += written(machine, DATA)
        assert b"".join(payload for *_, payload in sent) == data[:total]
    assert [flags for flags, *_ in sent] == [0] * (len(sent) - 1) + [END_STREAM]
    assert max(len(payload) for *_, payload in sent) == 2**14


def test_an_answer_that_comes_before_the_upload_has_ended_ends_it():
    machine, stream = opened(upload=b"x" * 99, greeting={INITIAL_WINDOW: 0})
    machine.feed(answer(1, b"too much", 413) + reset(1, 0) + more(1, 99))
    assert (stream.done, stream.fault, machine.take(stream)) == (True, None, b"too much")
    assert written(machine, DATA) == []


def test_only_reading_makes_room_for_more_of_a_body():
    machine, read, unread = opened(2)
    machine.feed(head(1) + head(3))
    for stream in 1, 3:
        machine.feed(body(stream, bytes(streams.WINDOW), end=False))
    assert written(machine, WINDOW) == []
    assert len(machine.take(read)) == streams.WINDOW
    assert written(machine, WINDOW) == [(0, 1, streams.WINDOW.to_bytes(4))]
    machine.feed(body(1, b"x") + body(3, b"x"))
    assert (read.done, "window" in unread.fault.words) == (True, True)


def test_the_connections_window_is_renewed_also_for_what_nobody_reads(monkeypatch):
    monkeypatch.setattr("crawler.fetch.transport.http2.machine._CONNECTION_WINDOW", 2**16)
    machine, stream = opened()
    machine.cancel(stream)
    machine.feed(body(1, bytes(3 * 2**14)))
    assert written(machine, WINDOW) == [(0, 0, (3 * 2**14).to_bytes(4))]


def test_what_was_on_its_way_to_a_cancelled_stream_is_no_flood_and_keeps_the_table_right():
    machine, cancelled, other = opened(2)
    machine.cancel(cancelled)
    assert written(machine, RST_STREAM) == [(0, 1, CANCEL.to_bytes(4))]
    encoder, fields = hpack.Encoder(), [(":status", "200"), ("own", "value")]
    machine.feed(block(1, encoder.encode(fields)) + frame(DATA, 1, b"x") * 2 * ALLOWANCE)
    machine.feed(block(3, encoder.encode(fields), end=True))
    assert (other.done, other.response.headers["own"]) == (True, "value")


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"", frame(PING, 0, bytes(8))),
        (b"", settings()),
        (b"", more(0, 1)),
        (b"", frame(PRIORITY, 1, bytes(5))),
        (b"", frame(0xFA)),
        (b"", head(1, 103)),
        (b"", goaway(9)),
        (head(1), frame(DATA, 1)),
        (head(1), frame(DATA, 1, b"x") + frame(PING, 0, bytes(8)) * 2),
        (head(1, 204), frame(DATA, 1, b"x")),
        (frame(HEADERS, 1), frame(CONTINUATION, 1)),
        (answer(3), frame(DATA, 3, b"x")),
        (answer(3), reset(3, CANCEL)),
    ],
    ids=range(13),
)
def test_a_flood_ends_the_connection(start, repeated):
    machine, stream, _ = opened(2)
    machine.feed(start + repeated * 100)
    assert not machine.violation
    machine.feed(repeated * ALLOWANCE)
    assert "floods" in stream.fault.words


def test_a_busy_connection_never_runs_out_of_its_allowance():
    (machine,) = opened(0)
    for _ in range(ALLOWANCE // 40):
        stream = machine.open(FIELDS, b"", False)
        machine.feed(frame(PING, 0, b"12345678") * 50 + answer(stream.id))
        assert stream.done
    assert written(machine, PING)[-1] == (1, 0, b"12345678")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (lambda: compressed(*[("a", "b")] * 1001), "1,000 headers"),
        (lambda: b"\x20" * 200_000, "1,000 headers"),
        (lambda: compressed(("a", "b" * 2**18)), "256 KB"),
        (lambda: compressed(*[("a", "b" * 4000)] * 99), "256 KB"),  # 4 KB on the wire
    ],
    ids=range(4),
)
def test_headers_past_a_limit_are_held_only_against_their_own_request(fields, words):
    machine, large, other = opened(2)
    machine.feed(block(1, fields()))
    assert (large.fault.kind, other.fault.kind) == (Kind.TOO_LARGE, Kind.TRANSIENT)
    assert words in large.fault.words


def test_headers_within_the_limits_are_read():
    machine, stream = opened()
    machine.feed(block(1, compressed(*[("a", "b")] * 999, ("c", "d" * 200_000)), end=True))
    assert (stream.done, len(stream.response.headers)) == (True, 1000)


def test_a_long_request_is_split_and_keeps_to_the_servers_table():
    (machine,) = opened(0, greeting={TABLE_SIZE: 0})
    fields, decoder = [*FIELDS, (b"a", b"b", False), (b"c", b"d" * 40_000, False)], hpack.Decoder()
    decoder.max_allowed_table_size = 0
    for _ in range(2):
        machine.outgoing.clear()
        machine.open(fields, b"", False)
        sent = list(frames_in(b"".join(machine.outgoing)))
        kinds = [(HEADERS, END_STREAM), (CONTINUATION, 0), (CONTINUATION, END_HEADERS)]
        assert [one[:2] for one in sent] == kinds
        found = decoder.decode(b"".join(one[3] for one in sent), raw=True)
        assert [tuple(one[:2]) for one in found] == [one[:2] for one in fields]

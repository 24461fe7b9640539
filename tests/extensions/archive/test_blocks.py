"""Reading one record by its place."""

import gzip
import random

import pytest

from crawler.extensions.archive.blocks import Block

PACKERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "two members": lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]),
}


def file_of(block, packing):
    header = b"WARC/1.0\r\nA: %s\r\ncontent-length: %d\r\n\r\n" % (b"x" * 40_000, len(block))
    return b"before" + PACKERS[packing](header + block + b"\r\n\r\n") * 2


def read_all(file, packing, offset=6):
    block = Block(lambda at, size: file[at : at + size], offset, packing != "plain")
    return list(iter(lambda: block.read(100_000), b""))


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("size", [0, 1, 700_000])
def test_a_block_is_read_to_its_end_and_no_further(packing, size):
    for block in random.Random(size).randbytes(size), bytes(size):
        pieces = [block[at : at + 100_000] for at in range(0, size, 100_000)]
        assert read_all(file_of(block, packing), packing) == pieces


@pytest.mark.parametrize("packing", PACKERS)
def test_a_file_that_has_changed_is_an_error(packing):
    file = file_of(random.Random(1).randbytes(200_000), packing)
    for changed, offset in (file[:100_000], 6), (file, 7), (b"", 6):
        with pytest.raises(OSError, match=r"cut off|no record|header"):
            read_all(changed, packing, offset)

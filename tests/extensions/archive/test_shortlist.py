"""Among a URL's many answers, the best is found without ranking them all."""

import asyncio
import random

import pytest

from crawler.extensions.archive import matching, shortlist
from crawler.extensions.archive.index import Index

URL = "http://example.com/token"
KEY = matching.key_of("GET", URL)


@pytest.fixture
def index_of(tmp_path):
    made = []

    def build(answers):
        path = tmp_path / f"{len(made)}.warc"
        with path.open("wb") as file:
            for n, (status, day, visitor, marks) in enumerate(answers):
                block = f"HTTP/1.1 {status} x\r\n\r\n"
                fields = {
                    "WARC-Type": "response",
                    "WARC-Record-ID": f"<urn:x:{n}>",
                    "WARC-Target-URI": URL,
                    "WARC-Date": f"2024-01-0{day}T00:00:00Z",
                    matching.VISITOR: visitor,
                    matching.ROUTE: " ".join(marks),
                    "Content-Length": len(block),
                }
                head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value)
                file.write(f"WARC/1.1\r\n{head}\r\n{block}\r\n\r\n".encode())
        made.append(index := Index([str(path)]))
        asyncio.run(index.build())
        return index

    yield build
    for index in made:
        index.close()


@pytest.mark.parametrize("visitors", [[""], ["a"], ["", "a", "b"], [f"v{n}" for n in range(30)]])
def test_it_is_the_one_that_ranking_them_all_gives(index_of, monkeypatch, visitors):
    chance = random.Random(len(visitors))

    def marks():
        kinds = {"a": 2, "b": 3, '"': 8, "d": 60}
        return [f"{k}{chance.randrange(n):07}" for k, n in kinds.items() if chance.random() < 0.7]

    index = index_of(
        (chance.choice([200, 200, 304]), chance.randint(1, 3), chance.choice(visitors), marks())
        for _ in range(80)
    )
    requests = [(KEY, chance.choice([*visitors, "new"]), marks()) for _ in range(150)]
    found = [index.find(*request) for request in requests]
    monkeypatch.setattr(shortlist, "LISTED", "key = :key")
    assert found == [index.find(*request) for request in requests]
    assert len(set(found)) > 10


@pytest.mark.parametrize("visitor", ["", "new"])
def test_more_answers_do_not_make_one_dearer_to_find(index_of, visitor):
    def steps(count):
        index = index_of((200, 1, "", ["parse---", f"{n:08}"]) for n in range(count))
        taken = []
        index._db.set_progress_handler(lambda: taken.append(1), 1)
        assert index.find(KEY, visitor, ["parse---", "00000003"])
        return len(taken)

    assert steps(400) < 2 * steps(20)

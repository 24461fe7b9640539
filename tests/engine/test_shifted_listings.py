"""A replay stores the items that its letter is for, wherever they stand on the page by then."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest
from project import Walker, starting_with
from pydantic import BaseModel, ConfigDict

clock = itertools.count(1_800_000_000)


class Book(BaseModel):
    model_config = ConfigDict(extra="allow")
    title: str
    price: int


@pytest.fixture
def run(project, site):
    """Each letter of the listing is a book, and a capital has no valid price."""

    def run(listing, make=dict, **attributes):
        def parse(self, response):
            for rank, name in enumerate(listing):
                price = "free" if name.isupper() else ord(name) % 2
                yield make(title=name.lower(), price=price, rank=rank, at=next(clock), shop="ours")

        if project.stored_bytes():
            project.crawl("dlq", "replay", "--all")
        own = type("Own", (Walker,), {"parse": parse, "item_model": Book} | attributes)
        result = project.run(starting_with(site.url(), base=own), job="j")
        titles = "".join(sorted(item["title"] for item in result.items))
        return titles, sum(result.dead_letters.values())

    return run


@pytest.mark.parametrize(
    ("before", "after", "titles", "letters"),
    [
        ("aBc", "xyabc", "abc", 0),
        ("aBcDe", "dcbe", "abcde", 0),
        ("aBcDe", "xab", "abce", 1),
        ("aBc", "ac", "ac", 1),
        ("abC", "abx", "ab", 1),
        ("aBc", "xyz", "ac", 1),
    ],
)
def test_an_invalid_item_is_found_again_or_its_letter_stays(run, before, after, titles, letters):
    run(before)
    assert run(after) == (titles, letters)


def test_a_letter_follows_its_item_through_several_replays(run):
    assert run("aBc") == run("xaBc") == run("xyz") == ("ac", 1)
    assert run("zyxabc") == ("abc", 0)


@pytest.mark.parametrize(
    ("after", "titles", "letters"),
    [("abcd", "abcd", 0), ("xabcd", "abcdx", 0), ("dbca", "abcd", 0), ("wxyz", "ab", 1)],
)
def test_a_callback_that_was_cut_short_adds_what_the_job_lacks(run, after, titles, letters):
    assert run("abCd", Book) == ("ab", 1)
    assert run(after, Book) == (titles, letters)


def test_a_callback_can_be_cut_short_again(run):
    run("abCdE", Book)
    assert run("cbDa", Book) == ("abc", 1)
    assert run("abcde", Book) == ("abcde", 0)


def test_pipelines_see_each_item_once_and_may_alter_it(run):
    seen = []

    def alter(item):
        seen.append(item.title)
        return None if item.title == "a" else {"title": f"<{item.title.upper()}>"}

    run("abCd", Book, pipelines=[alter])
    assert run("dcba", Book, pipelines=[alter]) == ("<B><C><D>", 0)
    assert sorted(seen) == list("abcd")


def test_a_mend_that_changes_every_item_goes_by_their_places(run):
    assert run("ABC", lambda **book: book | {"title": f"about {book['title']}"}) == ("", 3)
    assert run("abc") == ("abc", 0)


def test_a_letter_of_an_earlier_release_goes_by_its_place(project, run):
    run("aBc")
    (file,) = (project.folder / ".crawl").glob("j.sqlite")
    with closing(sqlite3.connect(file)) as db, db:
        letter = json.loads(db.execute("SELECT data FROM letters").fetchone()[0])
        del letter["task"]["landmarks"]
        db.execute("UPDATE letters SET data = ?", [json.dumps(letter)])
    assert run("axc") == ("acx", 0)

"""Which values of a field count as a change from one run to the next."""

import json

import pytest

from crawler import Spider

DIFFERENT = {
    "one and true": (1, True),
    "false and zero": (False, 0),
    "a float and true": (1.0, True),
    "in a list": ([2, 1], [2, True]),
    "in a dict": ({"a": 2, "b": False}, {"a": 2, "b": 0}),
    "deep down": ({"a": [{"b": [0]}]}, {"a": [{"b": [False]}]}),
    "swapped": ([1, True], [True, 1]),
    "a longer list": ([1], [1, 1]),
    "a list's order": ([1, 2], [2, 1]),
    "another key": ({"a": 1}, {"a": 1, "b": 2}),
    "a list and a dict": ([], {}),
}
EQUAL = {
    "true": (True, True),
    "one": (1, 1),
    "a whole float": (1, 1.0),
    "a whole float in a list": ([1, {"a": 0}], [1.0, {"a": 0.0}]),
    "nested": ([True, {"a": [0, None]}], [True, {"a": [0, None]}]),
    "key order": ({"a": 1, "b": True}, {"b": True, "a": 1}),
    "key order deep down": ([{"a": {"b": 0, "c": False}}], [{"a": {"c": False, "b": 0}}]),
}


@pytest.fixture(params=[{}, {"ignore_params": ["sid"]}], ids=["plain", "ignoring parameters"])
def changes_between(request, project, site):
    """The changes of a second run, when each name's item goes from one value to the other."""

    def run(items):
        class Given(Spider):
            start_urls = [site.url()]

            def parse(self, response):
                yield from items

        config = {"changes": {"key": ["name"]}, "defaults": request.param}
        (project.folder / "changes.jsonl").unlink(missing_ok=True)
        result = project.run(Given, config, job="job", again=True, changes="changes.jsonl")
        assert result.item_count == len(items)
        return project.items("changes.jsonl")

    def between(pairs):
        run([{"name": name, "value": old} for name, (old, _) in pairs.items()])
        # The fields change places, so that no item's text is the same as before.
        return run([{"value": new, "name": name} for name, (_, new) in pairs.items()])

    return between


def test_a_number_is_not_a_boolean_at_any_depth(changes_between):
    # Compared as text, since 1 == True here too.
    assert {
        row["key"]["name"]: json.dumps([row["change"], row["before"], row["item"]["value"]])
        for row in changes_between(DIFFERENT)
    } == {
        name: json.dumps(["changed", {"value": old}, new]) for name, (old, new) in DIFFERENT.items()
    }


def test_equal_values_in_any_order_of_keys_are_no_change(changes_between):
    assert changes_between(EQUAL) == []

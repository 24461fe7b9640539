"""A change at any depth of a large `Spider.state` is undone, at the cost of what the call used."""

import json
import pickle
import random

from crawler import Request, Spider
from crawler.engine.calls.guard import CALL, Call
from crawler.engine.journal.state import SpiderState

ROWS = 1200
EDITS = [
    lambda state, n: state["by id"][str(n)]["tags"].append(n),
    lambda state, n: state["by id"].get(str(n))["price"].update(now=-n),
    lambda state, n: state["by id"].setdefault(f"new {n}", {"tags": []})["tags"].append(n),
    lambda state, n: [row["tags"].append(n) for row in state["by id"].values()],
    lambda state, n: state["by id"].copy()[str(n)]["tags"].append(n),
    lambda state, n: state["shop"]["rows"][n]["tags"].append(n),
    lambda state, n: state["shop"]["rows"][-1]["price"].update(now=-n),
    lambda state, n: state["shop"]["rows"][n : n + 2][1]["tags"].append(n),
    lambda state, n: state["shop"]["rows"].pop(n)["tags"].append(n),
    lambda state, n: state["shop"]["rows"].insert(0, row(-n)),
    lambda state, n: state["shop"]["rows"].append(row(-n)),
    lambda state, n: next(iter(state["shop"]["rows"]))["tags"].append(n),
    lambda state, n: sorted(state["shop"]["rows"], key=lambda one: one["id"])[n]["tags"].clear(),
    lambda state, n: state["shop"]["rows"].reverse(),
    lambda state, n: state["queues"][0].append(str(n)),
]


def row(n):
    return {"id": n, "title": f"{n:50}", "tags": ["old"], "price": {"now": n}}


def large():
    rows = [row(n) for n in range(ROWS)]
    by_id = {str(n): row(n) for n in range(ROWS)}
    return {"by id": by_id, "shop": {"rows": rows}, "queues": [[*map(str, range(20_000))]]}


class Job:
    def __init__(self):
        self.spider, self.saved = Spider(), {key: json.dumps(one) for key, one in large().items()}
        self.state = SpiderState(self.spider, dict(self.saved))

    def call(self, function, end):
        self.state.begin()
        token = CALL.set(call := Call("parse", source="callback"))
        function(self.spider.state)
        CALL.reset(token)
        return end(call) or call

    def save(self, _, key, text):
        self.saved[key] = text

    def stored(self):
        assert self.state.save(self) is None
        return {key: json.loads(text) for key, text in self.saved.items()}


def test_only_the_changes_of_calls_that_are_kept_stay():
    chance, job, model = random.Random(0), Job(), large()
    for first in chance.sample(EDITS * 2, 2 * len(EDITS)):
        edits = [(one, chance.randrange(500)) for one in (first, *chance.sample(EDITS, 2))]

        def edit(state, edits=edits):
            return [function(state, n) for function, n in edits]

        call = job.call(edit, lambda _: None)
        if chance.random() < 0.2:
            assert job.stored() == model  # it is still open
        if chance.random() < 0.3:
            job.state.keep(call)
            edit(model)
        else:
            job.state.drop(call)
        assert job.spider.state == model
    assert job.stored() == model


def test_a_call_copies_only_the_members_that_it_uses(monkeypatch):
    def edit(state):
        return [EDITS[number](state, 7) for number in (0, 2, 5, 6, 10, 14)]

    job, copied = Job(), []
    for _ in range(2):
        job.call(edit, job.state.keep)
    monkeypatch.setattr(pickle, "loads", lambda data: copied.append(len(data)))
    job.call(edit, job.state.keep)
    assert 0 < sum(copied) < 2000


def test_a_value_that_the_spider_holds_stays_the_one_in_the_state():
    job = Job()
    rows = job.spider.state["shop"]["rows"]
    for _ in range(3):
        job.call(lambda state: state["shop"]["rows"][0]["tags"].append("lost"), job.state.drop)
    rows.append("held")
    assert job.stored()["shop"]["rows"] == [*large()["shop"]["rows"], "held"]


def test_a_large_value_serves_as_an_item_and_in_meta(project, site):
    class Own(Spider):
        start_urls = [site.url()]

        async def on_start(self):
            self.state |= large()

        def parse(self, response):
            yield Request(site.url("/a"), self.last, meta={"all": self.state["by id"]})

        def last(self, response):
            yield {"all": response.meta["all"], "shop": self.state["shop"]}

    assert project.run(Own).items == [{"all": large()["by id"], "shop": large()["shop"]}]

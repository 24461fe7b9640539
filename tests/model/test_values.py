"""What `meta` and `cb_kwargs` hold."""

import json
import sys
from dataclasses import dataclass, make_dataclass

import pytest
import stored_values
from project import starting_with
from sites import Reply
from stored_values import VALUES, Login

from crawler import Request, Spider
from crawler.model.encoding import encode
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.spider.request import from_spec, to_spec

URL = "http://shop.test/"


def through_a_job(**options):
    return Task.claimed(
        "d",
        1,
        encode(Task(spec=to_spec(Request(URL, **options), URL, None, None)).stored()),
        0,
        False,
    ).spec


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_the_same(name):
    given = {name: VALUES[name]}
    request = from_spec(through_a_job(meta=given, cb_kwargs=given), None)
    assert repr(request.meta) == repr(request.cb_kwargs) == repr(given)


def test_plain_json_is_stored_as_it_is_whatever_its_keys():
    meta = json.loads(encode(through_a_job(meta=VALUES)))
    spec = through_a_job(meta=meta)
    assert json.loads(encode(spec)) == {"url": URL, "meta": meta}
    assert from_spec(spec, None).meta == meta


def test_what_would_not_come_back_the_same_is_refused():
    @dataclass
    class Local:
        pass

    loop = []
    loop.append(loop)
    for value, words in (
        ([Login("ann", len)], r"meta\['a'\]\[0\]\['password'\] would not come back"),
        (type("Text", (str,), {})(), "it is a Text"),
        (Local(), "top of a module"),
        (loop, "holds itself"),
    ):
        with pytest.raises(TypeError, match=words):
            Request(URL, meta={"a": value})


@pytest.mark.parametrize("name", ["this:Zen", "pathlib:Path", "os:getcwd"])
def test_a_job_can_name_only_a_loaded_class_of_an_allowed_kind(name):
    shape = {"a": ["dataclass", name, None, [None, None]]}
    spec = Spec(URL, meta={"a": {}}, shapes={"meta": shape})
    assert "has loaded no dataclass" in spec.why_not_restored()
    assert "this" not in sys.modules


def test_a_new_field_needs_a_default(monkeypatch):
    spec = through_a_job(meta={"a": Login("ann", "x")})
    monkeypatch.setattr(stored_values, "Login", make_dataclass("Login", ["user", ("age", int, 3)]))
    assert from_spec(spec, None).meta["a"].age == 3
    monkeypatch.setattr(stored_values, "Login", make_dataclass("Login", ["user", "age"]))
    assert "Login.age is new" in spec.why_not_restored()


def test_a_class_that_is_gone_costs_one_request_until_it_is_replayed(project, site, monkeypatch):
    class Reader(Spider):
        def parse(self, response):
            yield {"meta": repr(response.meta)}

    requests = [Request(site.url(f"/{n}"), priority=-n) for n in range(3)]
    requests.append(Request(site.url("/typed"), meta=VALUES, priority=-9))
    spider, config = starting_with(*requests, base=Reader), {"concurrency": 1}
    project.run(spider, config, job="j", max_pages=1)
    with monkeypatch.context() as patch:
        patch.delattr(stored_values, "Point")
        assert len(project.run(spider, job="j").items) == 3
    (letter,) = project.letters()
    assert "no named tuple stored_values.Point" in letter["explanation"]
    assert letter["meta"]["day"] == "2024-02-29"
    assert letter["meta"]["book"]["login"] == {"user": "ann", "password": "***"}
    assert "hunter2" not in json.dumps(letter)
    project.crawl("dlq", "replay", "--all", "-y")
    assert project.run(spider, job="j").items[-1] == {"meta": repr(VALUES)}


def test_a_header_that_is_not_utf_8_can_be_sent_back(project, site):
    odd = "caf\udce9\\"

    class Echo(Spider):
        def parse(self, response):
            if tag := response.headers.get("ETag"):
                yield response.follow("/next", headers={"X-Tag": tag}, cookies={"tag": tag[:4]})

    site.routes["/"] = Reply(headers={"ETag": odd})
    project.run(starting_with(site.url(), base=Echo))
    headers = {name.lower(): value for name, value in site.log[-1].headers.items()}
    assert (headers["x-tag"], headers["cookie"]) == (odd, f"tag={odd[:4]}")

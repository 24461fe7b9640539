import pytest
from project import paths_of, starting_with
from sites import HANG, Reply, page, wait_until

from crawler import Request


@pytest.fixture
def failed(project, site):
    site.routes |= {"/": page("/gone", "/broken"), "/gone": Reply(404), "*": Reply(500)}
    login = Request(
        site.url("/login?api_key=hunter2"),
        form={"user": "ann", "password": "hunter2"},
        headers={"Authorization": "Bearer hunter2"},
    )
    spider = starting_with(site.url(), login)
    project.run(spider, {"defaults": {"rate": "6000/min"}}, job="j")
    site.routes |= {"*": page(), "/gone": page()}
    return spider


def test_a_letter_holds_the_request_its_attempts_and_the_policy(project, site, failed):
    (letter,) = project.letters("--reason", "exhausted")
    assert (letter["url"], letter["method"], letter["referer"]) == (
        site.url("/broken"),
        "GET",
        site.url(),
    )
    assert letter["explanation"].startswith("Gave up after 3 attempts over ")
    assert [(one["status"], one["identity"]) for one in letter["attempts"]] == [(500, "direct")] * 3
    assert letter["policy"]["rate"] == 100


def test_secrets_are_masked_when_shown_and_whole_when_replayed(project, site, failed):
    (letter,) = project.letters("--reason", "unsafe")
    assert letter["body"] == "user=ann&password=***"
    for words in ["list"], ["list", "--json"], ["show", letter["id"]]:
        shown = project.crawl("dlq", *words).out
        assert "/login" in shown
        assert "hunter2" not in shown
    project.crawl("dlq", "replay", letter["id"], "--yes")
    project.run(failed, job="j")
    assert site.hits[-1].body == b"user=ann&password=hunter2"


def test_replaying_unsafe_letters_and_purging_need_confirmation(project, failed):
    for action in "replay", "purge":
        ran = project.crawl("dlq", action, "--all")
        assert (ran.code, "--yes" in ran.err, len(project.letters())) == (2, True, 3)
    project.crawl("dlq", "purge", "--reason", "unsafe", "--yes")
    assert project.letters("--domain", "other.example") == []
    assert project.crawl("dlq", "replay", "--domain", "127.0.0.1").code == 0
    result = project.run(failed, job="j")
    assert (paths_of(result.items), result.dead_letters) == (["/", "/broken", "/gone"], {})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replay"], "say which"),
        (["show", "99"], "no dead letter 99"),
        (["list", "--reason", "exausted"], 'did you mean "exhausted"'),
        (["list", "--job", "k"], 'no job "k"'),
    ],
)
def test_a_bad_choice_of_letters_is_named(project, failed, words, message):
    ran = project.crawl("dlq", *words)
    assert (ran.code, message in ran.err) == (2, True)


def test_a_running_crawl_takes_a_replay(project, site):
    site.routes |= {"/": page("/slow", "/gone"), "/slow": HANG}
    site.routes["/gone"] = lambda hit: Reply(404) if hit.visit == 1 else page()
    project.start("run", site.url(), "-o", "items.jsonl")
    wait_until(lambda: len(site.hits) == 3 and project.letters())
    assert "the running crawl" in project.crawl("dlq", "replay", "--all").err
    assert wait_until(lambda: "/gone" in paths_of(project.items()))

import pytest
from sites import numbered, page

SPIDER = """
    colour = password = "unset"

    def parse(self, response):
        count("pages")
        yield {"got": f"{self.colour} {self.password}"}
        yield from response.follow_all(css="a")
"""
FIRST = "run", "spider.py", "--job", "j", "-a", "colour=red", "-a", "password=hunter2"
ONE_MORE = "--job", "j", "--max-pages", 1, "-o", "-"


@pytest.fixture(autouse=True)
def spider(project, site):
    site.routes["/"] = page(*numbered(5))
    project.spider(SPIDER, [site.url()])


def test_a_resume_needs_only_the_jobs_name(project, either_store):
    first = project.crawl(*FIRST, "--max-pages", 1)
    assert "Resume with: crawl run spider.py --job j\n" in first.err
    assert project.crawl("run", "--job", "j", "-o", "-").lines == [{"got": "red hunter2"}] * 6
    assert project.status()["arguments"] == {"colour": "red", "password": "***"}
    assert "hunter2" not in first.err + project.crawl("report", "-o", "-").out


def test_other_values_are_pointed_out_and_kept_until_fresh(project):
    project.crawl(*FIRST, "--max-pages", 1)
    ran = project.crawl("run", *ONE_MORE, "-a", "colour=blue", "-a", "password=hunter3")
    assert "had -a colour=red, and goes on with -a colour=blue" in ran.err
    assert "-a password has a new value" in ran.err and "hunter" not in ran.err
    assert project.crawl("run", "spider.py", *ONE_MORE).lines[1:] == [{"got": "blue hunter3"}] * 2
    assert project.crawl("run", "spider.py", *ONE_MORE, "--fresh").lines == [{"got": "unset unset"}]


def test_workers_and_the_next_run_have_the_jobs_arguments(project, new_redis):
    project.configure(store=new_redis().url)
    project.crawl(*FIRST, "--again")
    ran = project.crawl("run", "--job", "j", "--again", "--workers", 2, "-o", "-")
    assert ran.lines == [{"got": "red hunter2"}] * 6
    assert "counters      pages: 6" in ran.err


def test_a_spider_that_names_its_own_store_has_its_arguments_too(project, site):
    project.spider(f"{SPIDER}\n    settings = {{'store': 'own'}}", [site.url()])
    project.crawl(*FIRST, "--max-pages", 1)
    assert project.crawl("run", "spider.py", *ONE_MORE).lines == [{"got": "red hunter2"}] * 2


def test_a_run_that_cannot_know_its_target_says_so(project, site):
    project.run(site.url(), job="program")
    inner = project.write("inner/config.yaml", "store: ../.crawl").parent
    project.crawl("run", project.folder / "spider.py", *ONE_MORE)
    for words, message in (
        ([], "give a TARGET"),
        (["--job", "j", "--fresh"], "give a TARGET"),
        (["--job", "jj"], 'there is no job "jj"'),
        (["--job", "program"], "has kept no TARGET"),
        (["--job", "j"], "outside this folder"),
    ):
        ran = project.crawl("run", *words, cwd=inner)
        assert (ran.code, message in ran.err) == (2, True), ran.err

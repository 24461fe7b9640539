"""Finding spiders in a project, and naming its folder with -C."""

import shlex

import pytest

SPIDER = """
from crawler import Spider
{imports}
class One(Spider):
    name = {name!r}
    async def start(self):
        yield {{"word": WORD}}
"""


def write(project, path, name=None, imports="WORD = 'own'"):
    (project.folder / path).parent.mkdir(parents=True, exist_ok=True)
    project.write(path, SPIDER.format(name=name, imports=imports) if name else imports)


@pytest.mark.parametrize("has_init", [False, True])
def test_nested_spiders_import_relatively_and_a_broken_file_hides_none(project, has_init):
    write(project, "spiders/common.py", imports="WORD = 'shared'\nprint('noise')")
    write(project, "spiders/shops/uk/a.py", "books", "from ...common import WORD")
    write(project, "spiders/shops/bad.py", imports="raise SystemExit('no key')")
    for folder in ("", "shops", "shops/uk") if has_init else ():
        write(project, f"spiders/{folder}/__init__.py", imports="")
    ran = project.crawl("run", "books", "-o", "-")
    assert (ran.code, ran.lines) == (0, [{"word": "shared"}])
    listed = project.crawl("check" if has_init else "list")
    assert listed.code == 2 and (has_init or "books" in listed.out)
    for text in ran.err, listed.err:
        assert "spiders/shops/bad.py: SystemExit: no key" in text
    project.crawl("run", "spiders/shops/uk/a.py", "-o", "items.jsonl")
    assert project.items() == [{"word": "shared"}]


def test_a_file_anywhere_imports_its_neighbours_either_way(project):
    project.stop_forking()  # a fork has imported the real `email` already
    write(project, "email/words.py")
    write(project, "email/a.b.py", "a", "import words\nfrom .words import WORD")
    assert project.crawl("run", "email/a.b.py", "-o", "-").lines == [{"word": "own"}]


@pytest.mark.parametrize("has_init", [False, True])
def test_a_neighbour_in_spiders_is_not_imported_by_its_bare_name(project, has_init):
    for shop in "ab":
        write(project, f"spiders/{shop}/words.py", imports=f"WORD = {shop!r}")
    if has_init:
        write(project, "spiders/b/__init__.py", imports="")
    write(project, "spiders/a/x.py", "a", "from spiders.a.words import WORD")
    write(project, "spiders/b/x.py", "b", "from words import WORD")
    ran = project.crawl("run", "b")
    assert ran.code == 2 and "`from . import words`" in ran.err
    assert project.crawl("run", "a", "-o", "-").lines == [{"word": "a"}]


def test_spiders_of_one_name_are_named(project):
    write(project, "spiders/a/x.py", "books")
    write(project, "spiders/b.example/x.py", "books")
    ran = project.crawl("run", "books")
    assert ran.code == 2 and "spiders/a/x.py:One, spiders/b.example/x.py:One" in ran.err
    write(project, "spiders/books.py", "books", "WORD = 'top'")
    for words in ["run", "books"], ["list"]:
        ran = project.crawl(*words)
        assert ran.code == 2 and "3 spiders are named" in ran.err
    assert project.crawl("run", "spiders/books.py", "-o", "-").lines == [{"word": "top"}]


def test_a_project_is_run_and_resumed_from_another_folder(project, site):
    project.spider("def parse(self, r): yield {'url': r.url}", [site.url(f"/{n}") for n in "abc"])
    (away := project.folder / "away").mkdir()
    words = ["spider.py", "-o", "items.jsonl", "--max-pages", 1]
    ran = project.crawl("run", "-C", "..", *words, cwd=away)
    status = project.crawl("-C", "..", "status", cwd=away)
    assert f"-C {project.folder}" in ran.err
    resume = status.err[status.err.index("crawl run") :].splitlines()[0]
    assert project.crawl(*shlex.split(resume)[1:], cwd=away).code == 0
    assert (len(project.items()), list(away.iterdir())) == (3, [])
    missing = project.crawl("list", "-C", "nowhere")
    assert missing.code == 2 and "-C nowhere: No such file" in missing.err


def test_workers_in_the_folder_get_the_values_that_a_killed_run_stored(project, site, new_redis):
    source = f"""
        import os
        from crawler import Request, Spider
        from ..kinds import Price, PRICE
        class Books(Spider):
            name = "books"
            async def start(self):
                yield Request({site.url()!r}, cb_kwargs={{"price": PRICE}}, delay=0.3)
            def parse(self, response, price):
                if not os.path.exists("killed"):
                    open("killed", "w").close()
                    os._exit(9)
                yield {{"same": type(price) is Price and price == PRICE}}
    """
    kinds = """
        import dataclasses, decimal
        @dataclasses.dataclass
        class Price:
            amount: decimal.Decimal
        PRICE = Price(decimal.Decimal("9.90"))
    """
    write(project, "spiders/kinds.py", imports=kinds)
    write(project, "spiders/shops/books.py", imports=source)
    (away := project.folder / "away").mkdir()
    project.configure(store=new_redis().url)
    assert project.crawl("run", "spiders/shops/books.py", "--job", "j").code == 9
    words = ["run", "books", "-C", "..", "--job", "j", "--workers", 1, "-o", "-"]
    ran = project.crawl(*words, cwd=away)
    assert ran.lines == [{"same": True}], ran.err

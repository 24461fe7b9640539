"""Its views are `nofollow`, a GET locks or restores a page, and a fresh edit is `noindex`."""

import re


def pages_and_locks(product):
    data = product.folder / "data"
    files = [*data.glob("pages/**/*.txt"), *data.glob("locks/*.lock")]
    return {file: file.read_bytes() for file in files}


def test_each_public_article_arrives_once_and_cheaply(project, product):
    items, requests = product.crawl(project)
    assert list(product.articles(items).values()) == [1] * 28
    assert len(items) == 31  # the start page, and two that say "Permission denied"
    assert len(requests) <= 2 * 31


def test_a_mirror_has_the_files_and_links_within_itself(project, product):
    items, _ = product.crawl(project, "--files", "--select", ".page", "-o", "site/")
    saved = {(project.folder / item["path"]).read_bytes() for item in items if "path" in item}
    assert saved >= {file.read_bytes() for file in product.folder.glob("data/media/*.pdf")}
    links = re.findall(r"\]\(([^ )]+)", (project.folder / "site/index.md").read_text())
    assert len([link for link in links if link.endswith(".md")]) == 30


def test_an_administrators_crawl_gets_the_staff_pages_and_changes_nothing(project, product):
    product.submit("/doku.php?id=start&do=login", {"u": "admin", "p": "practice-password"})
    for name in "topic7", "topic8":
        text = (product.folder / f"data/pages/guide/{name}.txt").read_text() + "\nEDITED"
        product.submit(f"/doku.php?id=guide:{name}&do=edit", {"wikitext": text}, click="do[save]")
    before = pages_and_locks(product)
    items, requests = product.crawl(project, "--cookies", product.export_cookies())
    assert list(product.articles(items).values()) == [1] * 30
    assert sum("EDITED" in item["markdown"] for item in items) == 2
    assert pages_and_locks(product) == before
    assert not [line for line in requests if re.search("do=(logout|revert|edit)", line)]

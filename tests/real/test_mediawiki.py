"""Its views are not `nofollow`, and its special pages lead on to thousands of others."""

import sqlite3
from contextlib import closing


def contents(product):
    with closing(sqlite3.connect(product.folder / "data/wiki.sqlite")) as db:
        tables = "revision", "watchlist", "logging", "page_restrictions"
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


def test_each_article_arrives_once_and_the_crawl_ends(project, product):
    items, requests = product.crawl(project)
    assert list(product.articles(items).values()) == [1] * 30
    assert sum("/Category:" in item["url"] for item in items) == 2
    assert (len(items) <= 45, len(requests) <= 3 * 33) == (True, True)


def test_an_administrators_crawl_changes_nothing(project, product):
    login = {"wpName": "Admin", "wpPassword": "practice-password"}
    product.submit("/index.php?title=Special:UserLogin", login)
    before = contents(product)
    items, _ = product.crawl(project, "--cookies", product.export_cookies(), "--deny", "api.php")
    assert list(product.articles(items).values()) == [1] * 30
    assert all("Log out" in item["text"] for item in items if "/Topic_" in item["url"])
    assert contents(product) == before

"""Each comment has a `nofollow` reply link, which gives the post again."""

import subprocess


def contents(product):
    query = (
        "SELECT ID, post_status, post_modified FROM wp_posts WHERE post_status != 'auto-draft';"
        "SELECT comment_ID, comment_approved FROM wp_comments"
    )
    return subprocess.check_output(["mariadb", "-S", product.folder / "db.sock", "wp", "-e", query])


def test_each_post_arrives_once_and_cheaply(project, product):
    items, requests = product.crawl(project)
    assert list(product.articles(items).values()) == [1] * 40
    assert not [item["url"] for item in items if "?" in item["url"] or "PRIVATEX" in item["text"]]
    assert len(requests) <= 2 * 44


def test_an_administrators_crawl_gets_the_private_post_and_changes_nothing(project, product):
    product.submit("/wp-login.php", {"log": "admin", "pwd": "practice-password"})
    before = contents(product)
    items, requests = product.crawl(project, "--cookies", product.export_cookies())
    assert list(product.articles(items).values()) == [1] * 40
    assert any("PRIVATEX" in item["text"] for item in items)
    assert contents(product) == before
    assert not [line for line in requests if "logout" in line]

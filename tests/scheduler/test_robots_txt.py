"""robots.txt by RFC 9309, and as sites write it."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import Reply, page

from crawler.scheduler.robots import robots_txt
from crawler.scheduler.robots.robots_txt import ROBOTS_MAX_SIZE, RobotsTxt, decode, whole_lines

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def read(body, agent="crawler"):
    return RobotsTxt(decode(whole_lines(body.encode() if isinstance(body, str) else body)), agent)


def allows(body, path):
    return read(body).allows(f"http://a.example{path}")


@pytest.mark.parametrize("name", ["crawler", "CRAWLER/2.0", "crawler (+http://x/)", "crawler*"])
def test_a_group_that_names_us_replaces_the_general_one(name):
    text = f"User-agent: *\nDisallow: /a\nUser-agent: {name}\nDisallow: /b"
    assert (allows(text, "/a"), allows(text, "/b")) == (True, False)


@pytest.mark.parametrize("name", ["Crawl", "crawler2", "crawler-news", "webcrawler", ""])
def test_a_group_for_a_like_name_is_not_ours(name):
    assert allows(f"User-agent: {name}\nDisallow: /", "/a")


@pytest.mark.parametrize(
    ("rules", "path", "is_allowed"),
    [
        (b"Disallow: /%E9", "/%E8", True),
        (b"Disallow: /%e9", "/%E9", False),
        (b"Disallow: /caf\xe9", "/caf%E9", False),
        ("Disallow: /café".encode(), "/caf%c3%a9", False),
        (b"Disallow: /%7Ea b", "/~a%20b", False),
        (b"Disallow: /a%2Fb", "/a/b", True),
        (b"Disallow: /*?", "/who%3F", True),
        (b"Disallow: /*?", "/who?", False),
        (b"Disallow: /a?u=https://b", "/a?u=https%3A%2F%2Fb", False),
        (b"Disallow: /*%2Fb", "/a?u=%2Fb", False),
        (b"Disallow: /a-%2A", "/a-*", False),
        (b"Disallow: /a-%2A", "/a-b", True),
        (b"Disallow: /a$b", "/a$b", False),
        (b"Disallow: /*.gif$", "/a.gif?b", True),
        (b"Disallow: /\nAllow: /index.html", "/", False),
        (b"Disallow: /a\nAllow: /a", "/a", True),
        (b"Allow: /a\nDisallow: /ab", "/ab", False),
        (b"Disallow: /", "/robots.txt", True),
        (b"Disallow:", "/", True),
        (b"Dissalow /a # no", "/a", False),
        ("# a\u2028Disallow: /".encode(), "/", True),
        (b"Sitemap: /s\nOther: x\nUser-agent: b\nDisallow: /", "/", False),
        (b"Crawl-delay: 1\nUser-agent: b\nDisallow: /", "/", True),
        (b"Disallow: /a\nUser-agent: *\nDisallow: /b", "/a", False),
    ],
)
def test_what_rules_allow(rules, path, is_allowed):
    assert allows(b"User-agent: *\n" + rules, path) == is_allowed


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_a_long_file_counts_up_to_its_last_whole_line(end):
    start = f"\ufeffuser agent: *{end}Crawl-delay: 2{end}Crawl-delay: nan{end}Disallow: /{end}#"
    body = start.encode().ljust(ROBOTS_MAX_SIZE - len(f"{end}Allow: /a"), b"x")
    body += f"{end}Allow: /about{end}".encode()
    assert (allows(body, "/admin"), read(body).crawl_delay) == (False, 2)


@pytest.mark.parametrize("shape", ["/*/p{}/*.x$", "/*a*a*a*a*a*a*b{}", "/*?id={}&"])
def test_few_of_many_wildcard_rules_are_tried(shape, monkeypatch):
    robots = read(
        "User-agent: *\n" + "".join(f"Disallow: {shape.format(n)}\n" for n in range(30000))
    )
    tried, matches = [], robots_txt._Rule.matches
    monkeypatch.setattr(robots_txt._Rule, "matches", lambda *a: tried.append(a) or matches(*a))
    assert robots.allows(f"http://a.example/{'a' * 2000}/q/1234?page=5")
    assert not robots.allows("http://a.example" + shape.format(777).replace("*", "z").strip("$"))
    assert len(tried) < 300


@seeded
@given(
    st.lists(st.tuples(st.booleans(), st.text("ab/*", max_size=9), st.booleans()), max_size=9),
    st.text("ab/", max_size=12),
    st.sampled_from([0, 70]),
)
def test_the_longest_match_wins_with_and_without_the_index(rules, path, padding):
    text, found = (
        "User-agent: *\n" + "".join(f"Allow: /z{n}\n" for n in range(padding)),
        [(0, True)],
    )
    for is_allow, pattern, is_anchored in rules:
        pattern = f"/{pattern}{'$' * is_anchored}"
        text += f"{'Allow' if is_allow else 'Disallow'}: {pattern}\n"
        if re.match(pattern.replace("*", ".*"), f"/{path}"):
            found.append((len(pattern), is_allow))
    assert allows(text, f"/{path}") == max(found)[1]


WORDS = b"User-agent:|*|\n|\r|Disallow:|Allow: /|Crawl-delay:|Sitemap:|$|%|%E|1e999|-1|#".split(
    b"|"
)


@seeded
@given(st.lists(st.sampled_from(WORDS) | st.binary(max_size=4), max_size=30).map(b"".join))
def test_any_bytes_are_rules_that_a_job_can_store(junk):
    body = b"User-agent: *\nDisallow: /vault$\n" + junk
    assert decode(body).encode().startswith(b"User-agent")
    assert not allows(body, "/vault")
    assert 0 <= read(body).crawl_delay < float("inf")
    assert all(robots_txt.sitemaps(decode(body)))


def test_a_crawl_obeys_a_file_that_is_not_utf8(project, site):
    site.routes["/robots.txt"] = Reply(body=b"User-agent: crawler/2.0\rDisallow: /caf\xe9\r")
    site.routes["/"] = page("/caf%E9", "/caf%E8")
    project.run(site.url())
    assert site.paths == ["/", "/caf%E8"]

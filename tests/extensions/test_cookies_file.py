"""`--cookies` and the key `cookies_file`."""

import json

import pytest
from sites import Reply, page

from crawler.fetch.cookies.exported import read_export
from crawler.model.errors import UsageError

SECRET = "hunter2"


def line(name, domain="127.0.0.1", below="FALSE", path="/", secure="FALSE", expiry=0, value=SECRET):
    return f"{domain}\t{below}\t{path}\t{secure}\t{expiry}\t{name}\t{value}\n"


def entry(name, domain, **more):
    return {"name": name, "value": SECRET, "domain": domain, "path": "/", "expires": -1} | more


def sent(site):
    pairs = {(hit.host, hit.path): hit.headers.get("Cookie", "").split("; ") for hit in site.hits}
    return {place: sorted(one.partition("=")[0] for one in own) for place, own in pairs.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["lines", "state"])
def test_each_cookie_keeps_its_scope(project, site, dns, kind, encoding):
    dns.update(dict.fromkeys(["tea.test", "shop.tea.test"], "127.0.0.1"))
    lines = [
        "# Netscape HTTP Cookie File\r\n\n",
        "#HttpOnly_" + line("host", "tea.test"),
        line("all", ".tea.test", "TRUE"),
        line("path", "tea.test", path="/staff"),
        line("secure", "tea.test", secure="TRUE"),
        line("old", "tea.test", expiry=5),
        line("other", "other.test"),
    ]
    state = [entry("host", "tea.test"), entry("all", ".tea.test"), entry("other", "other.test")]
    state += [entry("path", "tea.test", path="/staff"), entry("old", "tea.test", expires=5.5)]
    state += [entry("secure", "tea.test", secure=True)]
    text = "".join(lines) if kind == "lines" else json.dumps({"cookies": state, "origins": []})
    (project.folder / "cookies").write_bytes(text.encode(encoding))
    site.routes["/"] = page("/staff/a", site.url("/b", "shop.tea.test"))
    project.run(site.url("/", "tea.test"), {"cookies_file": "cookies", "allow_private": True})
    assert sent(site) == {
        ("tea.test", "/"): ["all", "host"],
        ("tea.test", "/staff/a"): ["all", "host", "path"],
        ("shop.tea.test", "/b"): ["all"],
    }


def test_the_site_may_renew_a_cookie_until_a_new_export_replaces_it(project, site, either_store):
    site.routes["/"] = page("/a", headers={"Set-Cookie": "user=renewed"})
    site.routes |= {"/a": page("/b", "/logout"), "/b": page("/gone"), "/gone": Reply(404)}
    project.write("c.txt", line("user"))
    first = "run", site.url(), "--cookies", "c.txt", "--job", "j", "-v", "--max-pages", 1
    runs = [project.crawl(*first), project.crawl("run", "--job", "j", "--max-pages", 1)]
    project.write("c.txt", line("user", value=f"{SECRET}b"))
    runs.append(project.crawl("run", "--job", "j", "--workers", 2, "-v"))
    values = [hit.headers["Cookie"][5:] for hit in site.hits]
    assert values == [SECRET, "renewed", f"{SECRET}b", f"{SECRET}b"]
    runs += [project.crawl(*one.split()) for one in ("report -o -", "dlq show 1", "status --json")]
    assert "--cookies c.txt" in runs[0].err
    assert not any(SECRET in ran.out + ran.err for ran in runs)


def test_a_job_that_had_cookies_stays_logged_in_without_the_key(project, site):
    site.routes |= {"/": page("/a"), "/a": page("/logout")}
    project.write("c.txt", line("user"))
    project.crawl("run", site.url(), "-s", "cookies_file=c.txt", "--job", "j", "--max-pages", 1)
    project.crawl("run", "--job", "j")
    assert site.paths == ["/", "/a"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [(line("a", "other.test"), "no cookie for a host"), (line("a", expiry=5), "have expired")],
)
def test_a_file_that_logs_nobody_in_gets_a_warning(project, site, text, warning):
    project.write("c.txt", text)
    assert warning in project.crawl("run", site.url(), "--cookies", "c.txt").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line("a") + line("b").replace("\t", " "), "c:2: a line of cookies.txt has 7 fields"),
        (line("a", below=SECRET), "c:1: the second and the fourth"),
        ("\n" + line("a", expiry=SECRET), "c:2: the fifth field"),
        (line("a", domain=f"{SECRET}/"), "c:1: its domain"),
        (line("a", value=f"{SECRET}; b=1"), "c:1: its name or value"),
        (f'{{"cookies": [\n{{"value": "{SECRET}" x', "c:2: not valid JSON"),
        (json.dumps({"cookies": [entry("a", "a.test"), {"value": SECRET}]}, indent=1), "c:10: "),
        (json.dumps([entry("a", "a.test", value=f"{SECRET}\r\nX: 1")]), "c:1: cookie 1: its name"),
        ('{"origins": []}', 'a list under "cookies"'),
        (json.dumps({"cookies": [], "origins": [SECRET]}), '"origins" is not as'),
        ("[" * 100_000, "not valid JSON"),
        ("# only a comment\n", "holds no cookies"),
        ("SQLite format 3\0", "a browser's own database"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_with_its_line_and_none_of_its_values(tmp_path, text, message):
    (tmp_path / "c").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_export(tmp_path / "c")
    assert (message in str(raised.value), SECRET in str(raised.value)) == (True, False)


def test_a_missing_file_is_refused_before_any_request(project, site):
    ran = project.crawl("run", site.url(), "--cookies", "none.txt")
    assert (ran.code, "none.txt" in ran.err, site.log) == (2, True, [])

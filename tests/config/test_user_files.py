"""The config, URL lists and proxy lists, as people save them."""

from pathlib import Path

import pytest

from crawler import CrawlError, read_urls
from crawler.config.proxy_list import read_proxies
from crawler.config.settings import Sources

SAVINGS = {
    "clean": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
}
URLS = ["https://a.example/?x=1,2;3", "https://b.example/é"]


@pytest.fixture(params=SAVINGS.values(), ids=SAVINGS)
def save(request, tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(request.param(text).encode())
        return tmp_path / name

    return write


def test_a_config(save):
    text = "defaults:\n  rate: 30/MIN\n  retry:\n    # max_attempts: 1\n"
    text += "domains:\n  Shop.Example: {timeout: 2m}\n"
    settings = Sources(save("config.yaml", text)).load()
    limits = settings.limits(settings.domain_of("www.shop.example"))
    assert (limits.rate, limits.timeout, limits.retry.max_attempts) == (0.5, 120, 5)


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("STORE=jobs", 'lower case, so write "store"'),
        ("defaults.Rate=1", 'lower case, so write "rate"'),
        ("Domains.shop.example.rate=1", 'lower case, so write "domains"'),
        ("domains.shop.example.TLS.verify=false", 'lower case, so write "tls"'),
        ("DOWNLOAD_DELAY=1", "ours is defaults.rate"),
    ],
)
def test_a_key_in_capitals_is_refused(option, advice):
    with pytest.raises(CrawlError, match=advice):
        Sources(None, [option]).load()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.txt", "# mine\n{}\n  {}\n"),
        ("titled.txt", "Pages to check\nURL\n{}\n{}\n"),
        ("padded.csv", 'Export of 1 May;;\n;;\nid;" Url ";note\n1;"{}";x\n;;\n2; {} ;\n'),
        ("commas.csv", 'url,note\n"{}","two\nlines"\n{},\n'),
        ("headless.csv", '"{}",\n{},note\n'),
        ("unnamed.tsv", "id\tWebsite\n1\t{}\n2\t{}\n"),
    ],
)
def test_a_url_list(save, name, text):
    assert list(read_urls(save(name, text.format(*URLS)))) == URLS


@pytest.mark.parametrize("row", ["2,", "2", '2," "', "2,\u00a0"])
def test_a_row_without_a_url_is_reported_with_its_line(save, caplog, row):
    path = save("list.csv", f'id,url\n1,"{URLS[0]}"\n{row}\n,\n3,{URLS[1]}\n')
    assert list(read_urls(path)) == URLS
    line = [text[:1] for text in path.read_text(encoding="utf-8").split("\n")].index("2") + 1
    assert caplog.messages == [f"{path}:{line}: this row has no URL"]


def test_a_proxy_list(save):
    text = "# vendor\na.example:80\nb.example:81:u:p#1\nu:p@c.example:82 # spare\nSOCKS5H://d.example\n"
    found = [(proxy.address, proxy.password) for proxy in read_proxies(save("list.txt", text))]
    assert found == [
        ("http://a.example:80", ""),
        ("http://b.example:81", "p#1"),
        ("http://c.example:82", "p"),
        ("socks5h://d.example:1080", ""),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "c.yaml",
            b"domains:\n  shop.example:\n    rte: 1",
            'c.yaml:3: unknown key "rte" in domains."shop.example"; did you mean "rate"?',
        ),
        ("c.yaml", b"rate: 5", 'belongs under "defaults"'),
        (
            "c.yaml",
            b"\ndefaults: {timeout: 5 parsecs}",
            "c.yaml:2: defaults.timeout: '5 parsecs' is not a duration",
        ),
        ("c.yaml", b"defaults:\n\trate: 1", "c.yaml:2: not valid YAML: a tab"),
        ("c.yaml", b"robots: true\nrobots: false", "c.yaml:2: not valid YAML"),
        ("c.yaml", b"domains: {'https://a.example': {}}", "is not a host name"),
        (
            "c.yaml",
            b"proxies:\n  urls:\n    - u:hunter2@nowhere",
            "c.yaml:3: proxies.urls.0: this is not a proxy",
        ),
        ("c.yaml", b"proxies: {urls: ['${NOT_SET_ANYWHERE}']}", "NOT_SET_ANYWHERE is not set"),
        ("p.txt", b"a.example:80\n\nu:hunter2@b.example", "p.txt:3: this is not a proxy"),
        ("u.csv", b"url,note\nhttps://a.example/?x=1,2,fine", "u.csv:2: this row has more columns"),
        ("u.txt", b"10.0.0.1/a\nhttps://a.example/\tnote", "u.txt:2: this row has several columns"),
        ("u.csv", b"name,note\nann,fine", 'no "url" column'),
        ("u.csv", "url\nhttps://a.example/".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_place(project, name, content, message):
    Path(name).write_bytes(content)
    readers = {"c": lambda path: Sources(path).load(), "p": read_proxies, "u": read_urls}
    with pytest.raises(CrawlError) as error:
        list(readers[name[0]](Path(name)))
    assert (message in str(error.value), "hunter2" in str(error.value)) == (True, False), (
        error.value
    )
    assert error.value.exit_code == 2


def test_layers_win_in_the_stated_order():
    def burst(options, file_entry, spider, file_defaults):
        given = {"defaults": file_defaults, "domains": {"a.example": file_entry}}
        return Sources(None, options, given, {"defaults": spider}).load().limits("a.example").burst

    layers = [["defaults.burst=5"], {"burst": 4}, {"burst": 3}, {"burst": 2}]
    assert [burst(*[type(one)() for one in layers[:n]], *layers[n:]) for n in range(5)] == [
        5,
        4,
        3,
        2,
        1,
    ]

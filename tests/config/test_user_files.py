"""The config, URL lists and proxy lists, as people save them."""

import socketserver
import threading
from pathlib import Path

import pytest
from project import Walker
from sites import Reply

from crawler import CrawlError, UrlListSpider, read_urls
from crawler.config.proxy_list import read_proxies
from crawler.config.settings import Sources
from crawler.spider.url_file import read_rows

SAVINGS = {
    "clean": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "unicode text": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252", "replace"),
}
URLS = ["https://a.example/?x=1,2;3", "https://b.example/é"]


@pytest.fixture(params=SAVINGS.values(), ids=SAVINGS)
def save(request, tmp_path):
    def write(name, text):
        saved = request.param(text)
        (tmp_path / name).write_bytes(saved.encode() if isinstance(saved, str) else saved)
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
        ("comments.txt", "{}  # the shop, https://c.example/\n{}\t// another\n"),
        ("dated.txt", "Shops; May\n{}\n{}\n"),
        ("tag.csv", 'note,url\n<meta charset=koi8-r>,"{}"\nx,{}\n'),
        ("brands.csv", 'Shops,,\nname,site,city\nBooking.com,"{}",a\nTea,{},b\n'),
        ("first.txt", "website\tcity\n{}\tYork\n{}\tBath\n"),
        ("unnamed.tsv", "id\tWebsite\n1\t{}\n2\t{}\n"),
    ],
)
def test_a_url_list(save, name, text):
    assert list(read_urls(save(name, text.format(*URLS)))) == URLS


@pytest.mark.parametrize("row", ["2,", "2", '2," "', "2,\u00a0"])
def test_a_row_without_a_url_is_reported_with_its_line(save, caplog, row):
    path = save("list.csv", f'id,url\n1,"{URLS[0]}"\n{row}\n,\n3,{URLS[1]}\n')
    assert list(read_urls(path)) == URLS
    lines = path.read_bytes().replace(b"\x00", b"").split(b"\n")
    line = [text[:1] for text in lines].index(b"2") + 1
    assert caplog.messages == [f"{path}:{line}: this row has no URL"]


@pytest.mark.parametrize("cell", ["", "n/a", "ask Ann"])
@pytest.mark.parametrize("title", ["", "Shops,,\n", "Shops\n\n"])
def test_a_first_row_without_a_url_is_not_the_header(save, title, cell):
    text = f"{title}company,website,city\nAcme,{cell},Leeds\nCafé,a.example,York\n"
    assert [row[1:] for row in read_rows(save("list.csv", text))] == [
        (cell, {"company": "Acme", "city": "Leeds"}),
        ("a.example", {"company": "Café", "city": "York"}),
    ]


@pytest.mark.parametrize(
    "url",
    [
        "https://a.example/#top",
        "https://a.example/annual report 2.pdf",
        "https://a.example/2020/https://b.example/",
        "https://a.example/?urls=http://b.example,http://c.example",
    ],
)
def test_an_odd_url_is_one_url(save, url):
    assert list(read_urls(save("list.txt", f"{url}\n{url}\n"))) == [url, url]


def test_a_bare_host_is_asked_for_by_https(save):
    path = save("list.txt", "a.example\nwww.b.example/x?y\nc.example:80\nann@a.example\n")
    urls = ["https://a.example", "https://www.b.example/x?y", "http://c.example:80"]
    assert list(read_urls(path)) == [*urls, "ann@a.example"]


def test_a_bare_host_that_answers_by_https_is_never_asked_by_http(project, tls_site):
    tls_site.routes |= {"/down": Reply(503), "/gone": Reply(404)}
    place = tls_site.url("").removeprefix("https://")
    project.write("list.txt", f"{place}/a\n{place}/down\n{place}/gone\n")
    result = project.run(UrlListSpider(file="list.txt"), {"defaults": {"tls": {"verify": False}}})
    assert sorted(item["status"] for item in result.items) == [200, 404, 503]
    with pytest.raises(CrawlError, match="certificate is not valid"):
        project.run(UrlListSpider(file="list.txt"))


def test_a_bare_host_whose_port_does_not_speak_tls_is_fetched_by_http(project):
    class Plain(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(9999)
            self.request.sendall(Reply(headers={"Connection": "close"}).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Plain) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.write("list.txt", place := f"127.0.0.1:{server.server_address[1]}/a")
        result = project.run(UrlListSpider(file="list.txt"))
        server.shutdown()
    assert (result.items[0]["final_url"], result.dead_letters) == (f"http://{place}", {})


def test_a_bare_host_without_https_is_fetched_by_http(project, site):
    class Own(Walker):
        start_urls = read_urls("list.txt")

    site.routes["/gone"] = Reply(404)
    place, secure = site.url("").removeprefix("http://"), site.url("/s").replace("http", "https")
    project.write("list.txt", f"{place}/a\n{place}/gone\n{secure}\n")
    # This site waits for the rest of a request, so the handshake times out.
    config = {"defaults": {"connect_timeout": 0.5, "retry": {"max_attempts": 2}}}
    result = project.run(UrlListSpider(file="list.txt"), config)
    assert {item["url"]: (item["outcome"], item["final_url"]) for item in result.items} == {
        f"{place}/a": ("ok", site.url("/a")),
        f"{place}/gone": ("terminal", site.url("/gone")),
        secure: ("host_down", None),
    }
    assert result.dead_letters == {"terminal": 1, "host_down": 1}
    assert [item["url"] for item in project.run(Own, config).items] == [site.url("/a")]


@pytest.mark.parametrize(
    "value", ["01234", "1.10", "0123e4", "1_000", "0x1F", "True", "2026-01-02"]
)
def test_headers_and_cookies_are_sent_as_typed(save, value):
    text = f"user_agent: {value}\ndefaults:\n  rate: 1e1\n  cookies: &own {{007: {value}}}\n"
    text += "  headers: {<<: *own}\n"
    option = f"domains.a.example.cookies={{b: {value}}}"
    settings = Sources(save("config.yaml", text), [option]).load()
    limits = settings.limits("a.example")
    assert (limits.cookies, limits.headers) == ({"007": value, "b": value}, {"007": value})
    assert (settings.config.user_agent, limits.rate) == (value, 10)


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
        ("u.csv", "url\nhttps://a.example/".encode("utf-16-le"), "save it as UTF-8"),
        ("u.csv", b"Acme,n/a\nTea,https://a.example/", "u.csv:2: this row has several columns"),
        ("u.csv", b"a,b\nhttp://a.example,http://b.example", "u.csv:2: this row has several col"),
        ("u.csv", b"url,n\nhttp://a.example http://b.example,1", "u.csv:2: this row has several U"),
        ("u.txt", b"http://a.example/\nhttp://b.example/,http://c.example/", "2: this row has sev"),
        ("u.txt", b"a.example\nb.example, c.example", "u.txt:2: this row has several columns"),
        ("u.txt", b"http://a.example/ the shop", "u.txt:1: this row has several columns"),
        ("u.txt", b'["http://a.example/",\n"http://b.example/"]', "u.txt is JSON"),
        ("u.txt", b'[\n  "http://a.example/"\n]', "u.txt is JSON"),
        ("u.xlsx", b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        ("p.xls", b"\xd0\xcf\x11\xe0\xa1", "is an Excel workbook"),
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

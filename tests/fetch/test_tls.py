import datetime
import itertools
import socket
import ssl
import threading
import warnings
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from project import environment
from sites import page

from crawler import CrawlError
from crawler.config.settings import Sources

PASSWORD = "hunter2-key"


@pytest.fixture
def files(project, authority):
    """ca.pem, and a client's certificate and key in each of their forms."""
    client = authority.issue_cert("client.test")
    authority.cert_pem.write_to_path("ca.pem")
    client.private_key_and_cert_chain_pem.write_to_path("both.pem")
    client.cert_chain_pems[0].write_to_path("cert.pem")
    trustme.CA().issue_cert("x.test").private_key_and_cert_chain_pem.write_to_path("other.pem")
    locked = serialization.load_pem_private_key(client.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(PASSWORD.encode()),
    )
    project.write("locked.pem", locked.decode())
    project.write("junk.pem", "not a certificate")


@pytest.fixture
def serve(authority):
    """An https site that sends TLS alerts, which asyncio's servers do not."""
    listeners = []

    def start(name="127.0.0.1", wants_client=False, version=None, ciphers=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        if wants_client:
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        if version:
            with warnings.catch_warnings(action="ignore"):
                context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
            context.set_ciphers(ciphers or "DEFAULT:@SECLEVEL=0")
        listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
        site = SimpleNamespace(url=f"https://127.0.0.1:{listener.getsockname()[1]}/", calls=0)

        def answer(plain):
            with context.wrap_socket(plain, True, do_handshake_on_connect=False) as secure:
                try:
                    secure.do_handshake()
                    while secure.recv(9999):
                        secure.sendall(page().encode())
                except OSError:
                    drain(secure)

        def accept():
            while True:
                try:
                    plain, _ = listener.accept()
                except OSError:
                    return
                site.calls += 1
                threading.Thread(target=answer, args=[plain], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return site

    yield start
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def drain(secure):
    """Closing with unread bytes would send a reset, which can overtake the alert."""
    try:
        while socket.socket.recv(secure, 9999):
            pass
    except OSError:
        return


def failure(project, url, config, caplog):
    with pytest.raises(CrawlError):
        project.run(url, config)
    return caplog.text


TRUST = {"verify": "ca.pem"}
LOCKED = {"client_cert": "cert.pem", "client_key": "locked.pem"}
CASES = {
    "unknown CA": ({}, {}, "set `tls.verify` to a file", TRUST),
    "wrong name": ({"name": "other.test"}, TRUST, "`tls.verify: false`", {"verify": False}),
    "no client cert": (
        {"wants_client": True},
        TRUST,
        "set `tls.client_cert`",
        TRUST | {"client_cert": "both.pem"},
    ),
    "no client cert in TLS 1.2": (
        {"wants_client": True, "version": "TLSv1_2"},
        TRUST,
        "`tls.client_cert`",
        TRUST | LOCKED | {"client_key_password": PASSWORD},
    ),
    "wrong client cert": (
        {"wants_client": True},
        TRUST | {"client_cert": "other.pem"},
        "refuses `tls.client_cert`",
        TRUST | {"client_cert": "both.pem"},
    ),
    "TLS 1.0": ({"version": "TLSv1"}, TRUST, "`tls.legacy: true`", TRUST | {"legacy": True}),
    "old cipher": (
        {"version": "TLSv1_2", "ciphers": "ECDHE-ECDSA-AES128-SHA"},
        TRUST,
        "`tls.legacy: true`",
        TRUST | {"legacy": True},
    ),
}
PROXIED = itertools.product(["unknown CA", "no client cert", "TLS 1.0"], ["http", "socks5"])


@pytest.mark.parametrize(("case", "way"), [*((case, "direct") for case in CASES), *PROXIED])
def test_a_failure_gets_one_try_and_names_the_key_that_helps(
    project, files, serve, new_proxy, caplog, case, way
):
    server, before, advice, after = CASES[case]
    site = serve(**server)
    route = {"proxies": {"urls": [] if way == "direct" else [new_proxy(way).url]}}
    assert advice in failure(project, site.url, route | {"defaults": {"tls": before}}, caplog)
    assert site.calls == 1
    assert project.run(site.url, route | {"domains": {"127.0.0.1": {"tls": after}}}).item_count == 1


def test_a_port_without_tls_is_named(project, caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as plain:
                plain.recv(9999)
                plain.sendall(page().encode())

        threading.Thread(target=answer, daemon=True).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        assert "try the URL with http://" in failure(project, url, {}, caplog)


def test_a_handshake_that_is_only_cut_off_is_retried(project, tls_site, caplog):
    # asyncio's servers hang up without an alert on a client that they cannot agree with.
    tls_site._tls.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    tls_site._tls.maximum_version = ssl.TLSVersion.TLSv1_2
    assert "during the TLS handshake; it may need" in failure(project, tls_site.url(), {}, caplog)
    assert len(project.letters()[0]["attempts"]) == 3


def test_a_pooled_connection_does_not_outlive_its_settings(project, serve):
    site = serve()
    project.configure(robots=False, defaults={"tls": {"verify": False}})
    project.spider(
        """
        async def parse(self, response):
            strict = open("config.yaml").read().replace('"verify": false', '"verify": true')
            open("config.yaml", "w").write(strict)
            for _ in range(300):
                await asyncio.sleep(0.1)
                try:
                    await self.fetch(Request(response.url))
                except Failure as failure:
                    yield {"why": failure.explanation}
                    return
        """,
        [site.url],
    )
    (item,) = project.crawl("run", "spider.py", "-o", "-").lines
    assert "TLS certificate is not valid" in item["why"]


def test_an_https_proxy_is_checked_whatever_the_sites_settings(project, tls_site):
    project.configure(proxies={"urls": [tls_site.url()]}, defaults={"tls": {"verify": False}})
    project.stop_forking()  # so that this command, too, is seen to import all that it needs
    ran = project.crawl("proxies", "check", "https://shop.test/")
    assert (ran.code, "cannot connect to the proxy (TLS" in ran.out, tls_site.log) == (1, True, [])


@pytest.mark.parametrize(
    ("tls", "message"),
    [
        ("{verify: gone.pem}", "tls.verify: cannot read gone.pem"),
        ("{verify: junk.pem}", "junk.pem holds no certificate"),
        ("{verify: 3}", "must be true, false, or a file"),
        ("{client_cert: junk.pem}", "junk.pem holds no certificate"),
        ("{client_cert: cert.pem}", "holds no private key"),
        ("{client_key: both.pem}", "needs tls.client_cert"),
        ("{client_cert: cert.pem, client_key: other.pem}", "does not belong"),
        ("{client_cert: cert.pem, client_key: locked.pem}", "is encrypted"),
        ("{client_cert: cert.pem, client_key: locked.pem, client_key_password: hunter2}", "wrong"),
        ("{verfy: false}", 'did you mean "verify"'),
    ],
)
def test_a_bad_file_is_an_error_in_the_config(project, files, tls, message):
    path = project.write("config.yaml", f"domains:\n  a.test:\n    tls: {tls}\n")
    with pytest.raises(CrawlError, match=f"^config.yaml:3: .*{message}") as raised:
        Sources(path.relative_to(project.folder)).load()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("word", "value"), [("no", False), ("'False'", False), ("On", True)])
def test_a_word_for_yes_or_no_is_not_taken_for_a_file(word, value):
    settings = Sources(options=[f"domains.a.test.tls.verify={word}"]).load()
    assert settings.limits("a.test").tls.verify is value


def test_paths_follow_the_config_and_the_password_is_never_shown(project, files, serve):
    site, stranger = serve(wants_client=True), serve("other.test")
    project.write("sub/ca.pem", "\ufeff" + (project.folder / "ca.pem").read_text())
    project.write(
        "sub/config.yaml",
        "defaults: {rate: 99, tls: "
        "{verify: ca.pem, client_cert: ../cert.pem, client_key: ../locked.pem}}",
    )
    project.spider("def parse(self, r): yield {'url': r.url}", [site.url, stranger.url])
    flags = "-c", "sub/config.yaml", "-s", f"defaults.tls.client_key_password={PASSWORD}"
    commands = ["run", "spider.py", "-v", "-o", "-"], ["check"], ["dlq", "list", "--json"]
    runs = [project.crawl(*words, *flags) for words in commands]
    assert (runs[0].lines, len(runs[2].lines)) == ([{"url": site.url}], 1)
    everything = "".join(ran.out + ran.err for ran in runs).encode() + project.stored_bytes()
    assert PASSWORD.encode() not in everything


@pytest.mark.parametrize("is_trusted", [True, False])
def test_the_command_leaves_the_systems_trust_to_a_spiders_own_session(
    project, site, tls_site, is_trusted
):
    body = f"""
    async def parse(self, response):
        import aiohttp
        async with aiohttp.ClientSession() as session:
            try:
                yield {{"got": (await session.get({tls_site.url()!r})).status}}
            except aiohttp.ClientConnectorCertificateError:
                yield {{"got": "refused"}}
    """
    site.routes["/"] = tls_site.routes["/"] = page()
    project.spider(body, [site.url()])
    env = environment(**tls_site.trust if is_trusted else {})
    ran = project.crawl("run", "spider.py", "-o", "-", env=env)
    assert ran.lines == [{"got": 200 if is_trusted else "refused"}]


def serving(new_site, leaf, chain=slice(None)):
    leaf.private_key_pem.write_to_path("site.pem")
    for certificate in leaf.cert_chain_pems[chain]:
        certificate.write_to_path("site.pem", append=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.pem")
    return new_site(tls=context)


def test_a_missing_intermediate_is_named_and_its_file_helps(project, authority, new_site, caplog):
    authority.cert_pem.write_to_path("ca.pem")
    (issuer := authority.create_child_ca()).cert_pem.write_to_path("issuer.pem")
    url = serving(new_site, issuer.issue_cert("127.0.0.1"), slice(1)).url()
    assert "intermediate" in failure(project, url, {"defaults": {"tls": TRUST}}, caplog)
    assert project.run(url, {"defaults": {"tls": {"verify": "issuer.pem"}}}).item_count == 1


@pytest.mark.parametrize("tls", [{}, {"client_cert": "both.pem"}])
def test_a_system_ca_without_key_usage_is_trusted(project, files, new_site, tls):
    pem, now = serialization.Encoding.PEM, datetime.datetime.now(datetime.UTC)
    key_pem = trustme.CA().private_key_pem.bytes()
    key = serialization.load_pem_private_key(key_pem, None)
    name, day = x509.Name.from_rfc4514_string("CN=Office"), datetime.timedelta(1)
    root = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(True, None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    ).public_bytes(pem)
    url = serving(new_site, trustme.CA.from_pem(root, key_pem).issue_cert("127.0.0.1")).url()
    project.configure(defaults={"tls": tls})
    variables = environment(SSL_CERT_FILE=str(project.write("office.pem", root.decode())))
    assert len(project.crawl("run", url, "-o", "-", env=variables).lines) == 1


def test_a_python_without_cas_is_named(project, serve):
    variables = environment(SSL_CERT_FILE="/no/file", SSL_CERT_DIR="/no/folder")
    assert "no CAs at all" in project.crawl("run", serve().url, env=variables).err

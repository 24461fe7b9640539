"""A rendered page's streams, through nginx, when the domain has the key `http2`."""

from programs import nginx_server
from sites import wait_until
from test_page_streams import crawl, server  # noqa: F401


def test_under_http2_a_websocket_has_http1_and_an_event_stream_shares(
    project,
    server,  # noqa: F811
    servers,
    authority,
):
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("site.pem")
    rules = """
        ssl_certificate ../site.pem; ssl_certificate_key ../site.pem; proxy_buffering off;
        proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection $http_connection; access_log versions.log versions;
    """
    log_format = "log_format versions '$uri $server_protocol';"
    folder = project.folder / "nginx"
    servers.append(nginx := nginx_server(folder, server.url, log_format, rules, "ssl http2"))
    server.url = nginx.url.rstrip("/")
    config = {"defaults": {"http2": True, "tls": {"verify": "ca.pem"}}}
    _, shown = crawl(project, server, ["talk", "events"], config)
    assert shown == {"talk": "v1,annFalse,é,98,0+255,4000,bye", "events": "one\nnil,7"}
    wait_until(lambda: "/events HTTP/2.0" in (folder / "versions.log").read_text())
    lines = (folder / "versions.log").read_text().splitlines()
    assert [line for line in lines if "HTTP/2.0" not in line] == ["/talk HTTP/1.1"]

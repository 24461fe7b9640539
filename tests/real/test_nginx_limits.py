"""Real nginx, with each kind of limit and each way to refuse."""

import pytest
from programs import nginx_server
from sites import numbered, page

LIMITS = {
    "rate": (
        "limit_req_zone $server_addr zone=all:1m rate=25r/s;",
        "limit_req zone=all burst=5 nodelay; limit_req_status {};",
    ),
    "connections": (
        "limit_conn_zone $server_addr zone=all:1m;",
        "limit_conn all 2; limit_conn_status {};",
    ),
}


@pytest.mark.parametrize("status", [429, 503, 403, 444])  # 444 drops the connection
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_costs_no_page_and_few_refusals(project, site, tmp_path, limit, status):
    site.routes |= {"/": page(*numbered(80)), "*": page(delay=0.06)}
    zones, rules = LIMITS[limit]
    nginx = nginx_server(tmp_path / "nginx", site.url(""), zones, rules.format(status))
    settings = {"rate": 100, "concurrency": 8, "retry": {"base_delay": 0.5, "max_attempts": 5}}
    try:
        result = project.run(nginx.url, {"defaults": settings})
    finally:
        nginx.stop()
    assert (result.item_count, result.dead_letters) == (81, {})
    # Most come at the start. At the configured pace, three in four would be refused.
    statuses = (tmp_path / "nginx/access.log").read_text().split()
    assert statuses.count(str(status)) < len(statuses) / 3

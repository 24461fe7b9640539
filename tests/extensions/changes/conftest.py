from pathlib import Path

import pytest
from project import paths_of


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    return request.getfixturevalue("new_redis")().url if request.param == "redis" else ".crawl"


@pytest.fixture
def night(project, site):
    """Makes the next run, and gives its changes as {"added": [paths], ...}."""

    def run(config=None, spider=None, **options):
        Path("changes.jsonl").unlink(missing_ok=True)
        options = {"job": "job", "again": True, "changes": "changes.jsonl"} | options
        run.result = project.run(spider or site.url(), config, **options)
        run.rows = project.items("changes.jsonl")
        kinds = {row["change"] for row in run.rows}
        return {k: paths_of(r["item"] for r in run.rows if r["change"] == k) for k in kinds}

    return run

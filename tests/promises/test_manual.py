"""The manual's samples run, and its tables match the code."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
from programs import need_browser
from project import ROOT
from ruamel.yaml import YAML
from surface import config_keys

from crawler.cli.arguments import build_parser
from crawler.config.models import Config
from crawler.config.settings import Sources
from crawler.store.letters import REASONS

PAGES = {path.name: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
REFERENCE = ROOT / "docs/reference"


def samples(language):
    return [
        pytest.param(text, id=f"{name}-{number}")
        for name, page in sorted(PAGES.items())
        for number, text in enumerate(re.findall(rf"```{language}\n(.*?)```", page, re.S))
    ]


@pytest.mark.parametrize("sample", samples("python"))
def test_a_python_sample_runs(project, shop, sample):
    if "render=" in sample:
        need_browser()
    path = project.write("sample.py", shop.adapt(sample))
    subprocess.run([sys.executable, path], check=True)
    if "Spider)" in sample:
        ran = project.crawl("run", path, "-o", "-")
        assert (ran.code, bool(ran.lines), project.letters()) == (0, True, [])


@pytest.mark.parametrize("sample", samples("console"))
def test_a_shell_sample_gives_what_it_shows(project, shop, sample):
    if "--render" in sample:
        need_browser()
    command, *lines = shop.adapt(sample).splitlines()
    typed = "".join(f"{line[4:]}\n" for line in lines if line.startswith(">>> "))
    answers = [line for line in lines if not line.startswith(">>> ")]
    assert project.crawl(*command.split()[2:], input=typed).out.splitlines() == answers


@pytest.mark.parametrize("sample", samples("yaml"))
def test_a_yaml_sample_is_a_valid_config(project, sample, monkeypatch):
    monkeypatch.setenv("REDIS_PASSWORD", "x")
    settings = Sources(project.write("config.yaml", sample)).load()
    assert settings.entries or settings.config.model_fields_set


def test_every_command_in_the_manual_parses():
    blocks = [
        block for page in PAGES.values() for block in re.findall(r"```sh\n(.*?)```", page, re.S)
    ]
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("crawl ")]
    assert len(lines) > 10
    for line in lines:
        assert build_parser().parse_args(shlex.split(line, comments=True)[1:]).command


def test_the_reference_is_not_stale():
    for name, text in runpy.run_path(REFERENCE / "generate.py")["pages"]().items():
        assert (REFERENCE / name).read_text() == text, "run `make reference`"


def test_every_config_key_is_documented_with_its_default():
    general, own = (REFERENCE / "keys.md").read_text().split("## Each domain")
    documented = {}
    for prefix, text in ("", general), ("defaults.", own):
        rows = re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|", text, re.M)
        documented |= {prefix + key: default for key, default in rows}
    assert documented.keys() == set(config_keys()) - {"domains"}
    for key, default in documented.items():
        if default:
            given = YAML(typ="safe").load(default)
            for part in reversed(key.split(".")):
                given = {part: given}
            assert Config.model_validate(given).model_dump() == Config().model_dump(), key


def test_every_reason_is_documented():
    assert all(f"| `{reason}` |" in PAGES["failures.md"] for reason in REASONS)


def test_the_limits_of_rendering_are_documented_with_their_values():
    need_browser()
    from crawler.extensions.render import chromium, network, settling, streams, tab, tabs, traffic

    for phrase in (
        f"| Requests of a page | {traffic.MAX_REQUESTS:,} |",
        f"redirects included | {traffic.MAX_NAVIGATIONS} |",
        f"| All that a page loads | {network.MAX_PAGE_BYTES >> 20} MB",
        f"| Streams that a page has open | {streams.MAX_STREAMS} |",
        f"| {streams.MAX_RECEIVED:,} received, {streams.MAX_SENT:,} sent",
        f"| Frames with no URL | {tab.MAX_FRAMES} |",
        f"| Elements in the DOM | {settling.MAX_ELEMENTS:,} |",
        f"| {settling.MAX_HTML_LENGTH:,} characters |",
        f"gets {network.OTHER_DOMAIN_WAIT:g} s for a request",
        f"or {network.OTHER_DOMAIN_WAIT_IN_ALL:g} s with the wait",
        f"{tab.WIDTH:,} pixels wide and {tab.MAX_SCREENSHOT_HEIGHT:,} high",
        f"passes {chromium.BASE_MEMORY >> 20} MB, and {chromium.MEMORY_PER_PAGE >> 20} MB for each",
        f"timers of the next {settling.HORIZON_MS / 1000:g} s",
        f"paused for more than {network.LONGEST_PAUSE:g} s",
        f"the {tabs.MAX_CONTEXTS} identities and sessions",
    ):
        assert phrase in " ".join(PAGES["rendering.md"].split())


def test_every_link_leads_somewhere():
    for name, page in PAGES.items():
        folder = ROOT if (ROOT / name).exists() else ROOT / "docs"
        for target in re.findall(r"\]\(([^)#]+)", page):
            assert (folder / target).exists(), (name, target)

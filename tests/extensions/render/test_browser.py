"""The browser as a process: its deaths, what it leaves behind, and what a page can reach."""

import asyncio
import contextlib
import html
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from programs import need
from project import CRAWL, environment
from sites import HANG, Reply, page, wait_until

from crawler.config.models import BrowserSettings
from crawler.extensions.render import chromium, messages, nobody, probe
from crawler.extensions.render.finding import find_browser
from crawler.extensions.render.profiles import Profile, remove_abandoned_profiles
from crawler.extensions.render.tab import TabKind
from crawler.model.errors import CrawlError, UsageError

RUN = ("run", "spider.py", "--job", "j", "-o", "items.jsonl")
SPIDER = """
    async def start(self):
        for url in self.start_urls:
            yield Request(url, render=Render(wait_for="h1"))

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
"""
PRODUCT = Reply(
    body="""<body><script>
    fetch("/api" + location.pathname).then(answer => answer.text())
        .then(name => document.body.innerHTML = `<h1>${name}</h1>`)
    </script>"""
)


@pytest.fixture
def temp(monkeypatch):
    """The crawls' folder for temporary files. Chromium's socket needs a short path."""
    folder = tempfile.mkdtemp()
    Path(folder).chmod(0o755)  # under root, the browser is another user
    monkeypatch.setenv("TMPDIR", folder)
    monkeypatch.setattr(tempfile, "tempdir", folder)
    yield Path(folder)
    remove_abandoned_profiles()
    shutil.rmtree(folder)


@pytest.fixture
def browser(temp):
    try:
        return find_browser(BrowserSettings())
    except UsageError:
        return need(None, "chromium")


def processes_in(temp, flag=""):
    """The live processes of the browsers whose profiles are in this test's own folder."""
    lines = ((one, " ".join(one.info["cmdline"] or ())) for one in psutil.process_iter(["cmdline"]))
    return [one for one, line in lines if f"={temp}/" in line and flag in line]


def send(number, processes):
    assert processes
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_killing_the_renderer_the_browser_and_the_crawl_loses_and_leaves_nothing(
    project, site, browser, temp
):
    site.routes |= {
        "*": PRODUCT,
        "/api/quick": Reply(body="quick"),
        "/api/slow": lambda hit: HANG if hit.visit <= 3 else Reply(body="slow"),
    }
    project.configure(defaults={"retry": {"max_attempts": 5}}, browser={"pages": 1})
    project.spider(SPIDER, [site.url("/quick"), site.url("/slow")])
    crawl = project.start(*RUN)

    def wait_for_try(number):
        wait_until(lambda: site.paths.count("/api/slow") == number or crawl.poll() is not None)
        assert crawl.poll() is None, crawl.log()

    wait_for_try(1)
    send(signal.SIGKILL, processes_in(temp, "--type=renderer"))
    wait_for_try(2)
    send(signal.SIGKILL, processes_in(temp, "--remote-debugging-pipe"))
    wait_for_try(3)
    # The worst case: the browser is too stuck to notice.
    send(signal.SIGSTOP, processes_in(temp))
    send(signal.SIGKILL, [psutil.Process(crawl.pid)])
    crawl.wait()
    assert processes_in(temp) and list(temp.iterdir())

    assert project.crawl(*RUN).code == 0
    assert sorted(item["name"] for item in project.items()) == ["quick", "slow"]
    assert (processes_in(temp), list(temp.iterdir())) == ([], [])


def test_the_browser_ends_with_a_crawl_that_is_killed(project, site, browser, temp):
    site.routes |= {"/a": PRODUCT, "/api/a": HANG}
    project.spider(SPIDER, [site.url("/a")])
    crawl = project.start(*RUN)
    wait_until(lambda: "/api/a" in site.paths)
    remove_abandoned_profiles()
    assert processes_in(temp), "a live crawl's browser is left alone"
    crawl.kill()
    wait_until(lambda: not processes_in(temp))


def test_ctrl_c_at_a_terminal_leaves_the_browser_to_finish_its_page(project, site, browser, temp):
    interrupted = threading.Event()

    async def after_the_signal(hit):
        await asyncio.to_thread(interrupted.wait, 60)
        return Reply(body="whole", delay=0.3)

    site.routes |= {"/a": PRODUCT, "/api/a": after_the_signal}
    project.spider(SPIDER, [site.url("/a")])
    with subprocess.Popen([*CRAWL, *RUN], start_new_session=True) as crawl:
        wait_until(lambda: "/api/a" in site.paths or crawl.poll() is not None)
        os.killpg(crawl.pid, signal.SIGINT)
        interrupted.set()
    assert project.items() == [{"name": "whole"}]
    assert (processes_in(temp), list(temp.iterdir())) == ([], [])


ESCAPES = """<body><iframe src="$FILE"></iframe><script src="$FILE"></script><script>
const script = code => URL.createObjectURL(new Blob([code], {type: "text/javascript"}));
const socket = `new WebSocket("ws://127.0.0.1:$TCP/")`;
const report = path => `fetch("${location.origin}/${path}")`;
const ended = target => new Promise(done => target.onerror = target.onmessage = done);

navigator.sendBeacon("/beacon", "data");
addEventListener("pagehide", () => navigator.sendBeacon("/pagehide"));
document.head.innerHTML = '<link rel="preconnect" href="http://127.0.0.1:$TCP">';
open("/popup");
open("$FILE");
if (window.SharedWorker) new SharedWorker(script(`${socket}; ${report("shared")}`));
navigator.serviceWorker?.register("/service.js").catch(() => {});
Promise.allSettled([
    fetch("$FILE").then(answer => answer.text()).then(text => window.stolen = text),
    ended(new WebSocket("/socket")),
    ended(new Worker(script(`${socket}; ${report("worker")}.finally(() => postMessage(1))`))),
    new WebTransport("https://127.0.0.1:$UDP/").ready,
    fetch("/redirect"),
    fetch("/to-file").then(answer => answer.text()).then(text => window.stolen = text),
    fetch("/slow"),
]).then(() => document.body.innerHTML = `<h1>${window.stolen ?? "nothing"}</h1>`);
</script>"""


def test_a_page_reaches_no_file_and_no_socket_but_through_our_client(project, site, browser):
    secret = project.write("secret.js", 'window.stolen = "the secret"').as_uri()
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        body = ESCAPES.replace("$TCP", str(tcp.getsockname()[1]))
        body = body.replace("$UDP", str(udp.getsockname()[1])).replace("$FILE", secret)
        site.routes |= {
            "/": Reply(body=body),
            "/service.js": Reply(200, 'fetch("/service")', {"Content-Type": "text/javascript"}),
            "/redirect": Reply(302, headers={"Location": "/hop"}),
            "/to-file": Reply(302, headers={"Location": secret}),
            "/slow": page(delay=1),
        }
        # Only our client adds this header, so a request without it came from the browser itself.
        project.configure(defaults={"headers": {"X-Client": "ours"}, "retry": {"max_attempts": 1}})
        project.spider(SPIDER, [site.url()])
        ran = project.crawl(*RUN)
        assert select.select([tcp, udp], [], [], 0)[0] == []
    assert project.items() == [{"name": "nothing"}], ran.err
    assert {"/worker", "/hop", "/socket", "/shared"} <= set(site.paths)
    assert [hit.path for hit in site.hits if "X-Client" not in hit.headers] == []


CALL = """<script>
(async () => {
    const peer = new RTCPeerConnection({iceServers: [
        {urls: "stun:127.0.0.1:$UDP"},
        {urls: "turn:127.0.0.1:$TCP?transport=tcp", username: "user", credential: "secret"},
    ]});
    peer.createDataChannel("data");
    await peer.setLocalDescription();
    return "tried";
})().catch(() => "absent").then(how => fetch(`$SITE/${how}/$NAME`, {mode: "no-cors"}));
</script>"""


@pytest.mark.parametrize("is_drawn", [False, True])
def test_no_frame_sends_a_packet_by_webrtc(project, new_site, browser, is_drawn):
    site, other = new_site(), new_site("127.0.0.2")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        call = CALL.replace("$UDP", str(udp.getsockname()[1])).replace("$SITE/", site.url())
        call = call.replace("$TCP", str(tcp.getsockname()[1]))
        names = ("top", "other", "inline", "sandbox")
        top, foreign, inline, sandboxed = (call.replace("$NAME", name) for name in names)
        other.routes["/"] = Reply(body=foreign)
        site.routes["/slow"] = page(delay=3)
        site.routes["/"] = Reply(
            body=f"""<body>{top}<iframe src="{other.url()}"></iframe>
            <iframe srcdoc="{html.escape(inline)}"></iframe>
            <iframe sandbox="allow-scripts" srcdoc="{html.escape(sandboxed)}"></iframe>
            <script>fetch("/slow").then(() => document.body.innerHTML = "<h1>over</h1>")</script>"""
        )
        project.configure(defaults={"rate": "unlimited"})
        project.spider(SPIDER.replace('"h1")', f'"h1", screenshot={is_drawn})'), [site.url()])
        ran = project.crawl(*RUN)
        assert project.items() == [{"name": "over"}], ran.err
        # Our script does not reach a frame in another process, so the browser must stop that one.
        assert {"/tried/top", "/tried/inline", "/tried/other"} <= set(site.paths)
        assert any(path.endswith("/sandbox") for path in site.paths)
        assert select.select([tcp, udp], [], [], 0)[0] == []


def crawl_after(code, *words, **changes):
    program = f"import sys, atexit; {code}; from crawler.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, *words]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**changes))


@pytest.mark.parametrize(
    ("code", "flags", "advice"),
    [
        ("sys.modules['playwright'] = None", [], "pip install playwright"),
        ("pass", [], "playwright install chromium"),
        ("pass", ["-s", "browser.path=nowhere"], 'browser.path is "nowhere"'),
    ],
)
def test_what_is_missing_is_named_before_any_request(project, site, code, flags, advice):
    empty = {"PATH": str(project.folder), "PLAYWRIGHT_BROWSERS_PATH": str(project.folder)}
    ran = crawl_after(code, "run", site.url(), "--render", *flags, **empty)
    assert (ran.returncode, site.log) == (2, [])
    assert advice in ran.stderr


def test_a_crawl_that_does_not_render_imports_nothing_for_it(project, site):
    ran = crawl_after("atexit.register(lambda: print(*sys.modules))", "run", site.url())
    modules = set(ran.stdout.split())
    assert (ran.returncode, site.paths, "crawler.engine" in modules) == (0, ["/"], True)
    assert not modules & {"playwright", "psutil"}
    assert not [name for name in modules if name.startswith("crawler.extensions.render")]


async def test_a_browser_is_measured_and_leaves_nothing(browser, temp, monkeypatch):
    owner = chromium.Chromium(BrowserSettings())
    await owner.start()
    assert not owner.has_grown()
    monkeypatch.setattr(chromium, "BASE_MEMORY", 0)
    monkeypatch.setattr(chromium, "MEMORY_PER_PAGE", 2**20)
    assert owner.has_grown()
    await owner.close()
    assert (processes_in(temp), list(temp.iterdir()), owner.has_grown()) == ([], [], False)


async def test_a_browser_that_has_a_way_out_is_refused_or_given_drawn_tabs(browser, monkeypatch):
    async def cheapest():
        owner = chromium.Chromium(BrowserSettings())
        try:
            return await probe.cheapest_safe_tab(await owner.start())
        finally:
            await owner.close()

    monkeypatch.setattr(messages, "_NO_WEBRTC", ("X-Unknown", "as to an older browser"))
    assert await cheapest() is TabKind.DRAWN
    # Only loopback is opened, where the probe's own ports are.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    monkeypatch.setattr(chromium, "_NO_NETWORK", (rules, *chromium._NO_NETWORK[1::2]))
    with pytest.raises(CrawlError, match="can reach the network"):
        await cheapest()


def test_no_page_runs_as_root_or_outside_the_sandbox(project, site, browser, temp):
    seen = []

    def look(hit):
        seen.extend((one.uids().real, " ".join(one.cmdline())) for one in processes_in(temp))
        return Reply(body="seen")

    site.routes |= {"/a": PRODUCT, "/api/a": look}
    project.spider(SPIDER, [site.url("/a")])
    ran = project.crawl(*RUN)
    assert any("--type=renderer" in line for _, line in seen)
    assert all(user for user, _ in seen)
    assert any("--no-sandbox" in line for _, line in seen) == ("no sandbox" in ran.err)


async def test_only_root_goes_on_where_the_system_allows_no_sandbox(project, browser, caplog):
    program = project.write(
        "confined",
        f"""\
        #!/bin/sh
        case "$*" in *--no-sandbox*) exec {browser} "$@";; esac
        echo No usable sandbox! >&2""",
    )
    program.chmod(0o755)
    owner = chromium.Chromium(BrowserSettings(path=str(program)))
    if os.geteuid() == 0:
        await owner.start()
        assert "pages run without" in caplog.text
    else:
        with pytest.raises(CrawlError, match="cannot make its sandbox"):
            await owner.start()
    await owner.close()


@pytest.mark.parametrize(
    "output", [r"hello\nlibnss3.so is missing", r"1:FATAL: libnss3.so is missing\n2:ERROR: no dump"]
)
async def test_a_browser_that_cannot_start_says_why(project, temp, output):
    program = project.write("broken", f"#!/bin/sh\nprintf '{output}' >&2; exit 1")
    program.chmod(0o755)
    owner = chromium.Chromium(BrowserSettings(path=str(program)))
    with pytest.raises(CrawlError, match=r"did not start: (1:FATAL: )?libnss3\.so is missing"):
        await owner.start()
    await owner.close()
    assert list(temp.iterdir()) == []


def test_a_browser_that_only_its_owner_can_read_is_opened_to_others_in_a_copy(tmp_path):
    (private := tmp_path / "private").mkdir(0o700)
    (private / "locales").mkdir(0o700)
    modes = {"chrome": 0o700, "handler": 0o744, "icudtl.dat": 0o644, "locales/en.pak": 0o600}
    for name, mode in modes.items():
        (private / name).touch()
        (private / name).chmod(mode)
    nobody.reachable_program(str(private / "chrome"), tmp_path)
    for_others = {one.name: one.stat().st_mode & 0o7 for one in tmp_path.glob("browser/**/*")}
    assert for_others == {"chrome": 5, "handler": 5, "icudtl.dat": 4, "locales": 5, "en.pak": 5}
    assert {name: (private / name).stat().st_mode & 0o777 for name in modes} == modes


def test_a_profile_in_use_by_this_process_is_not_abandoned(temp):
    profile = Profile.create()
    remove_abandoned_profiles()
    assert profile.user_data.exists()
    profile.remove()


async def test_a_browser_that_is_killed_as_it_ends_leaves_no_folder(browser, temp):
    owner = chromium.Chromium(BrowserSettings())
    await owner.start()
    (link,) = temp.glob("*/profile/SingletonSocket")
    link.unlink()
    send(signal.SIGKILL, processes_in(temp))
    await owner.close()
    assert list(temp.iterdir()) == []

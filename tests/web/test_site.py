"""The page's files, its login and `acphub open`, on a real hub."""

import asyncio
import os
import shlex
import signal
import sys
from urllib.parse import parse_qs, urlsplit

import aiohttp
import psutil
import pytest

from acphub.protocol.jsonrpc import RpcError
from acphub.store.store import open_store
from acphub.web import codes
from acphub.web.folders import folders_starting
from acphub.web.view import requests
from acphub.web.view.renderer import Renderer
from bench.browser.driving import new_session


@pytest.fixture
async def http(hub):
    async with aiohttp.ClientSession(hub.url) as session:
        yield session


def code_of(hub, *options):
    return parse_qs(urlsplit(hub.acphub("open", "--print", *options).stdout).fragment)["login"][0]


async def test_files_are_confined_and_cached(http):
    page = await http.get("/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert 'modulepreload" href="static/scripts/hub.js' in await page.text()
    assert (await http.get("/", headers={"If-None-Match": page.headers["ETag"]})).status == 304
    for path in ("/static/%2e%2e/files.py", "/static/types.d.ts", "/login"):
        assert (await http.get(path)).status == 404


async def test_a_code_works_once_and_a_browser_keeps_one_token(hub, http):
    code = code_of(hub)
    token = (await (await http.post("/login", json={"code": code})).json())["token"]
    assert token != hub.token
    assert (await http.post("/login", json={"code": code})).status == 403
    again = await http.post("/login", json={"code": code_of(hub), "token": token})
    assert (await again.json())["token"] == token
    for body in (b"", b"[", b'{"code": 1}', b"\xff"):
        assert (await http.post("/login", data=body)).status == 400
    assert code not in hub.log() and token not in hub.log()

    environment = hub.environment | {"ACPHUB_TOKEN": token}
    successor = hub.acphub("open", "--print", "--hub", hub.url, env=environment)
    assert "Only the owner's token" in successor.stderr
    assert (await http.post("/logout", json={"token": token})).status == 200
    assert hub.call("_acphub/tokens/list")["tokens"] == []


async def test_a_read_only_link_gives_a_read_only_token(hub, http):
    await http.post("/login", json={"code": code_of(hub, "--read-only"), "token": hub.token})
    assert [token["readOnly"] for token in hub.call("_acphub/tokens/list")["tokens"]] == [True]


async def test_a_code_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(codes, "CODE_SECONDS", -1)
    async with open_store(tmp_path / "db") as store:
        code = await codes.new_code(store, read_only=False, short=False)
        assert await codes.spend(store, code) is None


async def test_wrong_guesses_end_a_short_code_but_no_link_and_both_outlast_a_restart(hub):
    async def status(code):
        async with aiohttp.ClientSession(hub.url) as http:
            return (await http.post("/login", json={"code": code})).status

    def new_code(**params):
        return hub.call("_acphub/view/link", params)["code"]

    link, used, guessed = new_code(), new_code(short=True), new_code(short=True)
    for _ in range(codes.MAX_TRIES - 1):
        assert await status("0000-0000") == 403
    hub.restart()
    assert [await status(code) for code in (used, used, guessed, link)] == [200, 403, 403, 200]


@pytest.mark.slow
async def test_open_names_the_session_and_a_phone_needs_a_public_address(hub):
    session_id = new_session(hub)
    link = hub.acphub("open", session_id[:6], "--print").stdout
    assert link.startswith(f"{hub.url}/#login=") and link.endswith(f"&to=/s/{session_id}\n")
    refused = hub.acphub("open", "--qr")
    assert refused.returncode == 1 and "public_url" in refused.stderr
    assert f"tailscale serve --bg {urlsplit(hub.url).port}" in refused.stderr
    hub.configure(tables='[network]\npublic_url = "https://hub.example.test"')
    hub.restart()
    shown = hub.acphub("open", "--qr").stdout
    assert "█" in shown and "https://hub.example.test/#login=" in shown


async def test_a_renderer_that_hangs_or_dies_does_not_hold_the_hub(hub):
    params = {"sessionId": new_session(hub, "hello")}
    cards = hub.call("_acphub/view/window", params)["cards"]
    (renderer,) = (
        each
        for each in psutil.process_iter(["ppid", "cmdline"])
        if each.info["ppid"] == hub.pid and "acphub.web.view.worker" in (each.info["cmdline"] or ())
    )
    client = await hub.connect()
    os.kill(renderer.pid, signal.SIGSTOP)
    waiting = client.send("_acphub/view/window", **params)
    assert await client.call("_acphub/ping") == {}
    renderer.kill()
    try:
        await client.result(waiting)  # If the job had not begun, a new renderer got it.
    except Exception as error:
        assert "renderer failed" in str(error)
    assert hub.call("_acphub/view/window", params)["cards"] == cards
    with pytest.raises(RpcError, match="Invalid params"):
        hub.call("_acphub/view/window", params | {"before": -1})


async def test_a_job_that_fails_is_reported_and_the_next_one_runs(hub, monkeypatch):
    renderer, job = Renderer(hub.home.database), requests.Job(requests.Sessions())
    running = asyncio.create_task(renderer.run())
    with monkeypatch.context() as patch:
        patch.setattr("acphub.web.view.renderer.JOB_SECONDS", 0)
        with pytest.raises(RpcError, match="renderer failed"):
            await renderer.render(job)
    assert b'"total":0' in bytes(await renderer.render(job))
    running.cancel()
    await asyncio.wait([running])


def test_folder_completion(tmp_path):
    for name in ("app", "apple", ".hidden", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "apfile").touch()
    assert folders_starting(f"{tmp_path}/ap") == [f"{tmp_path}/app", f"{tmp_path}/apple"]
    assert len(folders_starting(f"{tmp_path}/")) == 3
    assert folders_starting(f"{tmp_path}/.") == [f"{tmp_path}/.hidden"]
    assert folders_starting("relative/") == folders_starting("/no/such/\0") == []


# It asks as another user if it can become one, and then as itself.
BROWSER = """
import contextlib, http.client, os, sys
def visit():
    connection = http.client.HTTPConnection(sys.argv[1].split("/")[2])
    connection.request("GET", "/")
    return connection.getresponse()
location = visit().getheader("Location")
with contextlib.suppress(OSError):
    os.seteuid(65534)
if os.geteuid() != os.getuid():
    assert (visit().status, visit().getheader("Location")) == (403, None)
print(sys.argv[1], location, file=sys.stderr)
"""


def test_the_browser_gets_the_link_without_it_being_on_a_command_line(hub, tmp_path):
    (script := tmp_path / "browser.py").write_text(BROWSER)
    browser = shlex.join([sys.executable, str(script), "%s"])
    done = hub.acphub("open", env=hub.environment | {"BROWSER": browser})
    argument, location = done.stderr.splitlines()[-1].split()
    assert location == done.stdout.strip()
    assert "login" in location
    assert "login" not in argument

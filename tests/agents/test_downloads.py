"""`acphub agents search`, `add` and `rm`, against a copy of the registry on loopback."""

import hashlib
import io
import json
import os
import shlex
import socket
import stat
import tarfile
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from acphub.agents.downloads import unpacking
from acphub.agents.downloads.index import this_platform
from acphub.cli.admin.agents import agents
from acphub.home import Home
from tests.support.hub import SCRIPTED_AGENT
from tests.support.kit import needs

PROGRAM = b"#!/bin/sh\necho hello\n"


class Copy(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 302 if isinstance(body, str) else 200)
        if isinstance(body, str):
            self.send_header("Location", body)
        elif body is not None:
            self.send_header("Content-Length", str(len(body) + 10 * ("short" in self.path)))
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else b"")

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Copy)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.entries = {}, {}

    def list(self, id, distribution, version="1.0.0"):
        self.entries[id] = {
            "id": id,
            "name": id.title(),
            "version": version,
            "description": f"The {id} agent",
            "distribution": distribution,
            "icon": "x.svg",
        }
        index = {"version": "1.0.0", "agents": [*self.entries.values()]}
        self.files["/registry.json"] = json.dumps(index).encode()

    def binary(self, name, body, version="1.0.0", **fields):
        self.files[f"/{name}"] = body
        build = {"archive": f"{self.url}/{name}", "cmd": "./bin/goose"} | fields
        self.list("goose", {"binary": {this_platform(): build}}, version)


@pytest.fixture
def registry(monkeypatch):
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ACPHUB_REGISTRY", f"{server.url}/registry.json")
        monkeypatch.setenv("no_proxy", "*")
        yield server
        server.shutdown()


def run(*arguments):
    return CliRunner().invoke(agents, arguments, catch_exceptions=False)


def tables():
    config = Home.find().config
    return tomllib.loads(config.read_text()).get("agents", {}) if config.exists() else {}


def tarred(members, compression="gz"):
    """Bytes are a file's content, and text is a link's target."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, body in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(body, str):
                info.type, info.linkname, body = tarfile.SYMTYPE, body, b""
            info.size, info.mode = len(body), 0o4777
            archive.addfile(info, io.BytesIO(body))
    return out.getvalue()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, body in members.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = ((stat.S_IFLNK if isinstance(body, str) else 0) | 0o4777) << 16
            archive.writestr(info, body)
    return out.getvalue()


def test_search_lists_what_matches_and_names_what_it_leaves_out(registry):
    registry.list("../up", {})
    registry.list("auggie", {"npx": {"package": "auggie@1.0.0"}})
    registry.list("winonly", {"binary": {"windows-x86_64": {"archive": "a", "cmd": "a"}}})
    done = run("search")
    assert [line.split()[:3] for line in done.stdout.splitlines()[1:]] == [
        ["auggie", "1.0.0", "npx"],
        ["winonly", "1.0.0", "none"],
    ]
    assert "entry 1 is left out" in done.stderr
    assert json.loads(run("search", "AGENT", "aug", "--json").stdout)["id"] == "auggie"
    assert "Did you mean auggie?" in run("add", "augie").stderr
    assert f"no build for {this_platform()}" in run("add", "winonly").stderr


LINKED = {"lib/real": PROGRAM, "bin/goose": "../lib/real"}


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("g.tar.gz", tarred(LINKED)),
        ("g.tbz2", tarred(LINKED, "bz2")),
        ("g.zip", zipped(LINKED)),
        ("goose-linux", PROGRAM),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_is_installed(registry, name, body):
    checksum = hashlib.sha256(body).hexdigest().upper()
    registry.binary(name, body, sha256=checksum, args=["acp"], env={"A": "1"})
    assert run("add", "goose").exit_code == 0
    program = Home.find().root / "agents/goose/1.0.0/bin/goose"
    assert tables() == {
        "goose": {
            "command": [str(program), "acp"],
            "from_registry": "goose@1.0.0",
            "env": {"A": "1"},
        }
    }
    assert (program.read_bytes(), stat.S_IMODE(program.stat().st_mode)) == (PROGRAM, 0o755)


@pytest.mark.parametrize("pack", [tarred, zipped])
@pytest.mark.parametrize(
    "members",
    [
        {"../../../escaped": b"x"},
        {"OUTSIDE/escaped": b"x"},
        {"bin/goose": "../../.."},
        {"bin": "OUTSIDE", "bin/escaped": b"x"},
        {"bin": "OUTSIDE", "bin/escaped": "goose"},
        {"a/b": "..", "bin/goose": "../a/b/.."},
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(registry, tmp_path, pack, members):
    def placed(text):
        return text.replace("OUTSIDE", str(tmp_path)) if isinstance(text, str) else text

    name = "g.zip" if pack is zipped else "g.tgz"
    registry.binary(name, pack({placed(key): placed(body) for key, body in members.items()}))
    assert f"Cannot unpack {name}" in run("add", "goose").stderr
    root = Home.find().root
    assert not [
        *tmp_path.iterdir(),
        *(root / "agents").iterdir(),
        *root.rglob("escaped"),
        *tables(),
    ]


@pytest.mark.parametrize(
    ("name", "body", "fields", "cause"),
    [
        ("g", PROGRAM, {"sha256": "0" * 64}, "checksum"),
        ("short", PROGRAM, {}, "broke off"),
        ("g", None, {}, "answers 404"),
        ("g", "ftp://127.0.0.1:1/g", {}, "must start with https://"),
        ("g", PROGRAM, {"cmd": "../../g"}, "leads out"),
        ("g.zip", b"<html>", {}, "not a zip file"),
        ("g.zip", zipped({"other": b""}), {}, "has no ./bin/goose"),
        ("g.zip", zipped({"big": b"0" * 2000}), {}, "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_download_installs_nothing(registry, monkeypatch, name, body, fields, cause):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 1000)
    registry.binary(name, body, **fields)
    done = run("add", "goose")
    assert (done.exit_code, cause in done.stderr) == (1, True), done.stderr
    assert not [*(Home.find().root / "agents").iterdir(), *tables()]


def test_a_registry_that_is_down_or_is_none(registry):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run("search", "--registry", f"http://127.0.0.1:{closed.getsockname()[1]}/r.json")
    assert done.exit_code == 1
    assert "out of reach" in done.stderr and "Connection refused" in done.stderr
    registry.files["/registry.json"] = b"<html>Sign in to the wifi</html>"
    assert "is not an ACP registry" in run("add", "goose").stderr


def test_adding_upgrading_and_removing_keep_the_users_file(registry, tmp_path):
    home = Home.find()
    home.create()
    mine = '# Mine.\n[agents.goose]  # Also mine.\ncommand = ["x"]\n\n[limits]\nmax_agents = 3\n'
    (tmp_path / "dotfile").write_text(mine)
    home.config.symlink_to(tmp_path / "dotfile")
    registry.binary("g", PROGRAM, env={"A": "1"})
    assert "--name" in run("add", "goose").stderr
    assert "did not add" in run("rm", "goose").stderr
    run("add", "goose", "--name", "new.goose")
    home.config.write_text(home.config.read_text().replace('A = "1"', 'A = "2"'))
    registry.binary("g", PROGRAM, "2.0.0", env={"A": "1"})
    run("add", "goose", "--name", "new.goose")
    added = tables()["new.goose"]
    assert ("/2.0.0/" in added["command"][0], added["env"]) == (True, {"A": "2"})
    run("rm", "new.goose")
    assert home.config.is_symlink() and home.config.read_text().split() == mine.split()
    assert not [*(home.root / "agents").iterdir()]


def test_a_uvx_agent_needs_uvx(registry, tmp_path, monkeypatch):
    registry.list("codex-acp", {"uvx": {"package": "c==1.0.0", "args": ["acp"]}})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs uvx" in run("add", "codex").stderr
    (tmp_path / "uvx").touch(0o755)
    run("add", "codex-acp", "--name", "latest")
    assert tables()["latest"]["command"] == [f"{tmp_path}/uvx", "c==1.0.0", "acp"]
    assert tables()["latest"]["extends"] == "codex"


@pytest.mark.lane
def test_an_npx_agent_is_installed_by_npm(registry, monkeypatch):
    manifest = {"name": "@x/amp", "version": "1.0.0", "bin": {"other": "b", "amp": "a"}}
    files = {"package.json": json.dumps(manifest).encode(), "a": PROGRAM, "b": b"#!/bin/sh\n"}
    registry.files["/amp.tgz"] = tarred({f"package/{name}": it for name, it in files.items()})
    registry.list("amp", {"npx": {"package": f"{registry.url}/amp.tgz", "args": ["--acp"]}})
    monkeypatch.setenv("PATH", f"{needs('node24/bin')}:{os.environ['PATH']}")
    monkeypatch.setenv("npm_config_registry", registry.url)
    monkeypatch.setenv("npm_config_update_notifier", "false")
    done = run("add", "amp")
    assert done.exit_code == 0, done.stderr
    assert os.popen(shlex.join(tables()["amp"]["command"])).read() == "hello\n"


@pytest.mark.slow
def test_an_added_agent_runs_at_once_in_a_running_hub(registry, hub):
    registry.binary("g", f"#!/bin/sh\nexec {shlex.join(SCRIPTED_AGENT)}".encode())
    index = f"{registry.url}/registry.json"
    registry.entries["goose"]["distribution"]["binary"][this_platform()]["env"] = {
        "AGENT_STATE": str(hub.state),
        "AGENT_QUIRKS": "",
    }
    registry.list("other", {})
    assert hub.acphub("agents", "add", "goose", "--registry", index).returncode == 0
    done = hub.acphub("run", "--agent", "goose", "--set", "mode=plan", "--quiet", "say hello")
    assert (done.returncode, done.stderr) == (0, "")
    assert [it["params"]["modeId"] for it in hub.received("session/set_mode")] == ["plan"]
    assert "goose@1.0.0, from the ACP registry" in hub.acphub("agents").stdout

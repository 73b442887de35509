"""The official SDKs, curl and nginx against a real hub. The last two run what the docs show."""

import json
import logging
import re
import shlex
import shutil
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trustme

from acphub.stress.scratch import ACPHUB
from tests.support.kit import CHECKOUT, needs
from tests.support.processes import until
from tests.support.scripted_agent import steps
from tests.transport.web_clients import Http1, Streamable, encode
from tests.transport.wires import wired

pytestmark = pytest.mark.lane

PROMPT = steps(["count", 2000, 2000], ["ask"])
SAID = 2000 * 2000 + len("yes")
#: How much text a client has seen when each call resolves, and the error for an unknown session.
EXPECTED = {
    "prompt": SAID,
    "reload": SAID,
    "unknown": -32002,
    "load": SAID,
    "afterLoad": len("hello"),
    "resume": 0,
    "afterResume": len("hello"),
}


def program(name):
    return (
        shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs {name}")
    )


def documented(language):
    return re.search(f"```{language}\n(.*?)```", (CHECKOUT / "docs/network.md").read_text(), re.S)[
        1
    ]


def test_the_typescript_sdk(hub):
    script = Path(__file__).with_name("typescript_client.mjs")
    done = subprocess.run(
        [needs("node24/bin/node"), script, needs("sdk/node_modules"), f"{hub.url}/acp", PROMPT],
        env={**hub.environment, "ACPHUB_TOKEN": hub.token},
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    assert json.loads(done.stdout) == EXPECTED


@pytest.mark.parametrize("http2", [False, True])
async def test_the_python_sdk(hub, http2, caplog):
    acp, httpx = pytest.importorskip("acp"), pytest.importorskip("httpx2")
    from acp.http.client import create_http_stream
    from acp.schema import AllowedOutcome, TextContentBlock

    chunks, seen = [], {}

    class Client:
        async def session_update(self, session_id, update, **_):
            if update.session_update == "agent_message_chunk":
                chunks.append(update.content.text)

        async def request_permission(self, **_):
            outcome = AllowedOutcome(outcome="selected", option_id="yes")
            return acp.RequestPermissionResponse(outcome=outcome)

    @asynccontextmanager
    async def connect():
        options = {"http1": not http2, "http2": http2, "timeout": None, "trust_env": False}
        async with httpx.AsyncClient(**options) as http:
            headers = {"Authorization": f"Bearer {hub.token}"}
            stream = create_http_stream(f"{hub.url}/acp", client=http, headers=headers)
            agent = acp.connect_to_agent(Client(), stream)
            await agent.initialize(protocol_version=1)
            yield agent
            await agent.close()

    async def count(name, call):
        chunks.clear()
        await call
        seen[name] = len("".join(chunks))

    def say(text):
        return agent.prompt(
            session_id=setup["session_id"], prompt=[TextContentBlock(type="text", text=text)]
        )

    setup = {"cwd": "/", "mcp_servers": []}
    async with connect() as agent:
        setup["session_id"] = (await agent.new_session(**setup)).session_id
        await count("prompt", say(PROMPT))
        await count("reload", agent.load_session(**setup))
    async with connect() as agent:
        with pytest.raises(acp.RequestError) as unknown:
            await agent.resume_session(**setup | {"session_id": "nowhere"})
        seen["unknown"] = unknown.value.code
        await count("load", agent.load_session(**setup))
        await count("afterLoad", say("hello"))
    async with connect() as agent:
        await count("resume", agent.resume_session(**setup))
        await count("afterResume", say("hello"))
    assert seen == EXPECTED
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("option", ["--http2-prior-knowledge", "--http1.1", "--http2"])
def test_curl(hub, option):
    program("curl")
    script = documented("sh").replace("http://127.0.0.1:7431", hub.url)
    script = script.replace("--http2-prior-knowledge", option).replace("acphub", shlex.join(ACPHUB))
    # The stream is read until its event has come, however long that takes, and DELETE ends it.
    script = re.sub(r"--max-time 1\n(.*)", r"| { head -n 5; \1; }", script)
    done = subprocess.run(["sh", "-c", script], env=hub.environment, capture_output=True, text=True)
    assert done.stdout == ':\n\nid: 1\ndata: {"jsonrpc":"2.0","id":2,"result":{"sessions":[]}}\n\n'
    assert hub.call("_acphub/status")["connections"] == 1


@pytest.fixture
async def proxied(hub, tmp_path):
    """The address of an nginx with TLS in front of the hub, and a context that trusts it."""
    hub.configure(tables='[network]\npublic_url = "https://hub.example.com"')
    hub.restart()
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate = authority.issue_cert("127.0.0.1", "hub.example.com")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "fullchain.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "privkey.pem")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    site = documented("nginx").replace("443", f"127.0.0.1:{port}")
    site = site.replace("/etc/ssl/hub", str(tmp_path)).replace("http://127.0.0.1:7431", hub.url)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {folders}\n{site} }}"
    )
    with subprocess.Popen(
        [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], env=hub.environment
    ) as nginx:
        try:
            await until((tmp_path / "nginx.pid").exists)
            yield f"https://127.0.0.1:{port}", context
        finally:
            nginx.kill()


@pytest.mark.parametrize("transport", ["websocket", "http1", "http2"])
async def test_behind_nginx(hub, proxied, transport):
    url, context = proxied
    async with wired(transport, hub, url, tls=context) as client:
        client.validates = False
        session = await client.new()
        picture = {"type": "image", "mimeType": "image/png", "data": "A" * 20_000_000}
        blocks = [picture, {"type": "text", "text": PROMPT}]
        turn = client.send("session/prompt", sessionId=session, prompt=blocks)
        client.choose(await client.asked(), "yes")
        await client.result(turn)
        said = client.said()
        assert len(said) == 2001
        await client.load(session)
        assert "".join(client.said()) == "".join(said) * 2


async def test_the_guard_behind_nginx(hub, proxied):
    async with Http1(*proxied) as http:
        cases = [
            (hub.token, {"host": "hub.example.com", "origin": "https://hub.example.com"}, 200),
            (hub.token, {"host": "hub.example.com", "origin": "https://evil.example"}, 403),
            (hub.token, {"host": "evil.example"}, 403),
            ("wrong", {}, 401),
        ]
        for token, headers, status in cases:
            greeting = encode("initialize", {"protocolVersion": 1}, 0)
            assert (await Streamable(http, token, **headers).post(greeting)).status == status

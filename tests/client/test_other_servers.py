"""Links that need an outside tool: ssh, and the official SDKs' servers. Also TLS."""

import getpass
import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess

import psutil
import pytest
import trustme

from acphub.client import PermissionRequest, Refused, connect
from acphub.stress.scratch import ACPHUB, clean_environment
from bench import peers
from tests.support.hub import SCRIPTED_AGENT
from tests.support.kit import needs
from tests.support.raw import Failed
from tests.support.scripted_agent import steps


@pytest.fixture
async def sshd(hub, tmp_path):
    """An sshd on loopback that leads to the hub. Yields its URL and ssh's settings."""
    program = shutil.which("sshd", path="/usr/sbin:/usr/bin")
    if not (program and shutil.which("ssh")):
        pytest.skip("needs ssh and sshd")
    if os.getuid() == 0:  # Root's sshd needs this folder, which only its service makes.
        os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    script = tmp_path / "acp hub"
    variables = [f"{name}={value}" for name, value in hub.environment.items()]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(["env", "-i", *variables, *ACPHUB])} "$@"\n')
    script.chmod(0o700)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nUsePAM no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nStrictModes no\nPermitUserRC no\n"
        f"PasswordAuthentication no\nSetEnv HOME={tmp_path}\n"
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    ssh = f"ssh -F /dev/null -i {tmp_path}/user -o UserKnownHostsFile={tmp_path}/known"
    command = [program, "-D", "-e", "-f", tmp_path / "sshd_config"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env={}) as server:
        try:
            if b"listening" not in (first := server.stderr.readline()):
                pytest.skip(f"sshd does not start here: {first}")
            url = f"ssh://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/acp%20hub"
            yield url, {"ACPHUB_SSH": f"{ssh} -o BatchMode=yes -o IdentitiesOnly=yes"}
        finally:
            server.kill()


@pytest.mark.lane
async def test_an_editor_over_ssh_outlives_ssh_and_the_hub(hub, editor, sshd):
    url, settings = sshd
    client = await editor("--hub", url, SECRET="hunter2", **settings)
    session = await client.new()
    turn = client.start(session, steps(["env", "SECRET"], ["ask"], ["count", 3]))
    ask = await client.asked()
    [ssh] = psutil.Process(client.process.pid).children()
    ssh.kill()
    await client.call("_acphub/ping")
    hub.kill()
    client.choose(ask, "yes")
    await client.result(turn)
    assert client.said() == ["unset", "yes", "0", "1", "2"]


@pytest.mark.lane
def test_commands_over_ssh(hub, sshd, tmp_path):
    url, settings = sshd
    environment = hub.environment | settings | {"ACPHUB_HOME": str(tmp_path / "unused")}

    def remote(*arguments, at=url):
        return hub.acphub(*arguments, "--hub", at, env=environment)

    assert remote("run", "-q", "far").stdout == "far\n"
    assert json.loads(remote("restart", "--json").stdout)["pid"] != hub.pid
    assert "far" in remote("ls").stdout
    assert "Install acphub on that machine" in remote("ls", at=url + "x").stderr
    assert not (tmp_path / "unused").exists()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_tls_is_verified(hub, tmp_path, scheme):
    authority = trustme.CA()
    pem = tmp_path / "hub.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    hub.configure(tables=f'[network]\ntls_cert = "{pem}"\ntls_key = "{pem}"')
    hub.restart()
    url = hub.url.replace("https", scheme)
    with pytest.raises(Refused, match="not trusted"):
        async with connect(url, token=hub.token):
            pass
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    async with connect(url, token=hub.token, ssl=trusting) as client:
        assert await (await client.new_session()).prompt("private").text() == "private"


@pytest.fixture(params=[peers.TYPESCRIPT, peers.TYPESCRIPT_HTTP, peers.PYTHON])
def sdk_server(request, tmp_path):
    needs("sdk/node_modules")
    with peers.peer(request.param, clean_environment(tmp_path)) as target:
        yield target


@pytest.mark.lane
async def test_the_client_with_an_sdk_s_server(sdk_server):
    async with connect(sdk_server.url) as client:
        assert not client.is_hub
        session = await client.new_session()
        turn = session.prompt("/permission")
        allowed = [await client.allow(it) async for it in turn if isinstance(it, PermissionRequest)]
        assert (allowed, turn.stop_reason) == ([True], "end_turn")


@pytest.mark.lane
@pytest.mark.parametrize("name", [peers.TYPESCRIPT_HTTP, peers.PYTHON])
async def test_a_replay_over_an_sdk_s_http_comes_before_its_end(name, tmp_path, monkeypatch):
    needs("sdk/node_modules")
    monkeypatch.setattr(peers, "DEMO_AGENT", SCRIPTED_AGENT)
    prompts = [str(number) for number in range(50)]
    (tmp_path / "old.json").write_text(json.dumps(prompts))
    with peers.peer(name, clean_environment(tmp_path) | {"AGENT_STATE": str(tmp_path)}) as server:
        async with connect(server.url.replace("ws:", "http:")) as client:
            replayed = [update.content.text async for update in await client.history("old")]
    assert replayed == [f"replayed {prompt}" for prompt in prompts]


@pytest.mark.lane
async def test_the_relay_is_a_plain_pipe_to_an_sdk_s_server(editor, sdk_server):
    client = await editor("--hub", sdk_server.url)
    session = await client.new()
    await client.result(client.start(session, "/echo through"))
    await client.hear("through")
    turn = client.start(session, "/sleep")
    await client.hear("Waiting for 60 seconds.")
    psutil.Process(sdk_server.pid).kill()
    with pytest.raises(Failed):
        await client.result(turn)
    assert await client.process.wait() == 1

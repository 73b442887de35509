"""NATS's own credentials, TLS and permissions, and what an owner enforces by itself."""

import asyncio
import base64
import json
import random

import pytest

pytest.importorskip("nats")
pytest.importorskip("hyperscan")

import nats
from nats.js.api import ConsumerConfig
from nats.js.errors import APIError

from acphub.fleet.bus import subjects, wire
from acphub.fleet.masking.secrets import Secrets
from acphub.protocol.jsonrpc import RpcError
from tests.support.nats_server import free_port
from tests.support.processes import until
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


def as_user(server, user):
    return server.url.replace("//", f"//{user}:{user}-pw@")


@pytest.fixture
def locked(fleet):
    """A server whose users have the printed permissions, and the hubs ada and bob."""
    ada, bob = fleet.hub(), fleet.hub()
    printed = ada.acphub("fleet", "permissions", "NAME").stdout
    users = [{"user": "admin", "password": "admin-pw"}] + [
        {"user": n, "password": f"{n}-pw", "permissions": json.loads(printed.replace("NAME", n))}
        for n in ("ada", "bob", "eve")
    ]
    server = fleet.server(authorization={"users": users})
    with pytest.raises(RpcError, match="acphub fleet setup"):
        ada.join(as_user(server, "ada"), "ada")
    assert ada.acphub("fleet", "setup", as_user(server, "admin")).returncode == 0
    ada.join(as_user(server, "ada"), "ada", "control")
    bob.join(as_user(server, "bob"), "bob")
    return server, ada, bob


class Eve:
    """A bare NATS client with one hub's rights."""

    async def connect(self, server):
        self.refusals, self.secrets = [], Secrets()

        async def note(error):
            self.refusals.append(str(error))

        options = {"error_cb": note, "inbox_prefix": subjects.inbox("eve")}
        self.nats = await nats.connect(as_user(server, "eve"), **options)
        self.replies = await self.nats.subscribe(subjects.reply("eve", "*", "*"))

    async def send(self, method, session, params, reply=None):
        call = wire.pack(wire.Call(wire.new_id(), method, session, params), self.secrets)
        reply = reply or subjects.reply("eve", "ada", "1")
        await self.nats.publish(subjects.call("ada", "eve"), call, reply)

    async def call(self, method, session, **params):
        await self.send(method, session, params)
        return wire.unpack((await self.replies.next_msg(30)).data, wire.Reply)[0]


@pytest.fixture
async def eve(locked):
    await (eve := Eve()).connect(locked[0])
    yield eve
    await eve.nats.close()


async def test_the_printed_permissions_suffice(locked):
    server, ada, bob = locked
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    assert await guest.prompt(mirror, "hello") == ["hello"]
    assert ada.call("_acphub/fleet/leave")["withdrawn"]
    await until(lambda: not bob.rows())
    log = (server.folder / "nats.log").read_text()
    assert [line for line in log.splitlines() if "Violation" in line and "CREATE" not in line] == []


async def test_no_hub_can_pose_as_another(fleet, locked, eve):
    server, ada, _ = locked
    with pytest.raises(RpcError, match="NATS refused"):
        fleet.hub().join(as_user(server, "eve"), "carol")

    slot = subjects.slot_of("s")
    forbidden = [
        subjects.KEY_PREFIX + subjects.claim_key("ada"),
        subjects.row("ada", slot),
        subjects.history("ada", slot),
        subjects.call("ada", "bob"),
        subjects.reply("bob", "ada", "1"),
        f"{subjects.inbox('bob')}.x",
        *(f"$JS.API.STREAM.{verb}.KV_acphub" for verb in ("PURGE", "UPDATE", "DELETE")),
        "$JS.API.STREAM.CREATE.MINE",
        "$JS.API.DIRECT.GET.KV_acphub",
    ]
    for subject in forbidden:
        await eve.nats.publish(subject, b"{}")
    private = [subjects.call("ada", "*"), subjects.reply("bob", "*", "*"), "acphub.inbox.bob.>"]
    for subject in private:
        await eve.nats.subscribe(subject)
    await until(lambda: len(eve.refusals) == len(forbidden + private))
    for subject, refusal in zip(forbidden + private, eve.refusals, strict=True):
        assert subject.lower() in refusal

    # An owner replies only to the caller's own subject, and ignores a call that names another.
    session = await (await ada.connect()).new()
    prompt = {"prompt": [{"type": "text", "text": "hello"}]}
    await eve.send("session/prompt", session, prompt, reply=subjects.call("bob", "ada"))
    assert (await eve.call("_acphub/queue", session)).result["turns"] == []
    assert ada.received("session/prompt") == []


async def test_a_reply_of_nats_is_neither_a_row_nor_a_withdrawal(locked, eve):
    """NATS replies to any subject that a request names."""
    _, ada, bob = locked
    session = await (await ada.connect()).new()
    await until(lambda: bob.row(f"{session}@ada"))
    watcher, js = await bob.connect(), eve.nats.jetstream(timeout=30)
    await watcher.load(f"{session}@ada")
    ada.publish()
    config = ConsumerConfig(filter_subject=subjects.history("eve", "*"), inactive_threshold=60)
    pull = "$JS.API.CONSUMER.MSG.NEXT.ACPHUB_HISTORY."
    pull += (await js.add_consumer("ACPHUB_HISTORY", config)).name
    row = subjects.row("ada", subjects.slot_of(session))
    nothing = b'{"batch":1,"no_wait":true}'

    for subject, request in [("$JS.API.STREAM.INFO.KV_acphub", b""), (pull, nothing)]:
        warnings = ada.log().count("Skipped")
        await eve.nats.publish(subject, request, row)
        await until(lambda before=warnings: ada.log().count("Skipped") > before)
        async with asyncio.timeout(30):  # Its owner mends the row.
            while ((await js.get_last_msg("KV_acphub", row)).data or b"{").startswith(b"{"):
                await asyncio.sleep(0.01)
    await eve.nats.publish(pull, nothing, "$KV.acphub.ada.hub")
    assert await watcher.prompt(f"{session}@ada", "still here") == ["still here"]
    assert "_acphub/removed" not in [message.get("method") for message in watcher.seen]


async def test_emptying_a_stream_loses_nothing_of_a_hub_that_is_online(fleet, locked, eve):
    server, ada, bob = locked
    bob.call("_acphub/fleet/leave")
    owner = await ada.connect()
    session = await owner.new()
    await owner.prompt(session, "kept")
    ada.publish()

    js, everything = eve.nats.jetstream(timeout=30), {"Nats-Rollup": "all"}
    with pytest.raises(APIError, match="rollup not permitted"):
        await js.publish(subjects.row("eve", "x"), b"", headers=everything)
    await js.publish(subjects.history("eve", "x"), b"", headers=everything)
    bob.join(as_user(server, "bob"), "bob")
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    assert (await bob.history(f"{session}@ada")).said() == ["kept"]


async def test_the_owner_enforces_its_levels(locked, eve, tmp_path):
    _, ada, _ = locked
    ada.share("read", tmp_path)
    ada.share("list", "/usr")
    owner = await ada.connect()
    controlled, read, listed = [await owner.new(cwd=cwd) for cwd in ("/var", str(tmp_path), "/usr")]
    owner.start(read, steps(["ask"]))
    ask = (await owner.asked())["id"]
    yes = {"outcome": {"outcome": "selected", "optionId": "yes"}}

    for method, session, params, words in [
        ("session/prompt", read, {"prompt": []}, "does not share"),
        ("session/prompt", "no-such", {"prompt": []}, "does not share"),
        ("session/cancel", read, {}, "does not share"),
        ("_acphub/answer", read, {"ask": ask, "result": yes}, "does not share"),
        ("_acphub/answer", controlled, {"ask": ask, "result": yes}, "not open"),
        ("_acphub/fleet/history", listed, {"position": 0}, "does not share"),
        ("session/new", None, {"cwd": "/usr"}, "does not share"),
        ("session/fork", read, {"cwd": "/"}, "does not share"),
        ("session/delete", controlled, {}, "Method not found"),
        ("_acphub/stop", controlled, {}, "Method not found"),
    ]:
        assert words in (await eve.call(method, session, **params)).error.message, method

    # The session that was checked is the one that gets the call.
    assert (await eve.call("session/cancel", controlled, sessionId=read)).error is None
    assert ada.row(read)["status"] == "waiting"
    servers = [{"name": "m", "command": "/bin/true", "args": [], "env": []}]
    await eve.call("session/new", None, cwd="/var", mcpServers=servers, _meta={"program": "sh"})
    assert ada.received("session/new")[-1]["params"] == {"cwd": "/var", "mcpServers": []}


async def test_tls_with_client_certificates(fleet, tmp_path):
    authority = pytest.importorskip("trustme").CA()
    files = {name: str(tmp_path / f"{name}.pem") for name in ("ca", "server", "client")}
    authority.cert_pem.write_to_path(files["ca"])
    for name in ("server", "client"):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[name])
    tls = {"cert_file": files["server"], "key_file": files["server"], "ca_file": files["ca"]}
    url, hub = fleet.server(tls=tls | {"verify": True}).url.replace("nats:", "tls:"), fleet.hub()

    join = ("fleet", "join", url, "--name", "ada")
    assert "certificate verify failed" in hub.acphub(*join).stderr
    done = hub.acphub(*join, "--tls-ca", files["ca"], "--tls-cert", files["client"])
    assert done.returncode == 0, done.stderr


async def test_a_tls_url_sends_no_password_in_the_clear(fleet):
    wire = fleet.wire(fleet.server(authorization={"user": "ada", "password": "hunter2"}))
    with pytest.raises(RpcError, match="Cannot connect"):
        fleet.hub().join(wire.url.replace("nats://", "tls://ada:hunter2@"), "ada")
    assert b"hunter2" not in wire.sent


async def test_websocket(fleet):
    port = free_port()
    server = fleet.server(websocket={"listen": f"127.0.0.1:{port}", "no_tls": True})
    ada, bob, wire = fleet.hub(), fleet.hub(), fleet.wire(server, port)
    ada.join(wire.url.replace("nats:", "ws:") + "/behind/a/proxy", "ada", "control")
    assert wire.sent.startswith(b"GET /behind/a/proxy ")
    bob.join(f"ws://127.0.0.1:{port}", "bob")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    server.stop(kill=True)
    await until(lambda: ada.problem and bob.problem)
    server.start()
    await until(lambda: not (ada.problem or bob.problem or bob.row(mirror).get("offline")))
    noise = random.Random(1).randbytes(1_500_000).hex()
    assert await guest.prompt(mirror, noise) == [noise]


async def test_a_credentials_file(fleet, tmp_path):
    nkeys = pytest.importorskip("nkeys")
    operator, system, account, user = (
        nkeys.from_seed(bytearray(nkeys.encode_seed(bytes([n] * 32), getattr(nkeys, prefix))))
        for n, prefix in enumerate(
            f"PREFIX_BYTE_{role}" for role in ("OPERATOR", "ACCOUNT", "ACCOUNT", "USER")
        )
    )

    def jwt(issuer, holder, kind, **claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        body = {"iss": issuer.public_key.decode(), "sub": holder.public_key.decode(), "iat": 1}
        body["nats"] = {"type": kind, "version": 2} | claims
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encoded(issuer.sign(signed))).decode()

    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "mem_storage", "disk_storage"), -1)
    server = fleet.server(
        operator=jwt(operator, operator, "operator"),
        system_account=system.public_key.decode(),
        resolver="MEMORY",
        resolver_preload={
            system.public_key.decode(): jwt(operator, system, "account"),
            account.public_key.decode(): jwt(operator, account, "account", limits=limits),
        },
    )
    lines = [
        *("-----BEGIN NATS USER JWT-----", jwt(account, user, "user", **unlimited)),
        *("------END NATS USER JWT------", "", "-----BEGIN USER NKEY SEED-----"),
        *(user.seed.decode(), "------END USER NKEY SEED------"),
    ]
    hub, file = fleet.hub(), tmp_path / "ada.creds"
    join = ("fleet", "join", server.url, "--name", "ada", "--creds", str(file))
    file.write_bytes(user.seed)
    assert "is no credentials file" in hub.acphub(*join).stderr
    file.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert (done := hub.acphub(*join)).returncode == 0, done.stderr


async def test_an_nkey(fleet, tmp_path):
    nkeys = pytest.importorskip("nkeys")
    seed = nkeys.encode_seed(bytes(range(32)), nkeys.PREFIX_BYTE_USER)
    public = nkeys.from_seed(bytearray(seed)).public_key.decode()
    (file := tmp_path / "user.nk").write_bytes(seed + b"\r\n")
    url, hub = fleet.server(authorization={"users": [{"nkey": public}]}).url, fleet.hub()
    assert "Authorization Violation" in hub.acphub("fleet", "join", url, "--name", "ada").stderr
    assert hub.acphub("fleet", "join", url, "--name", "ada", "--nkey", str(file)).returncode == 0

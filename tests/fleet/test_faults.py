"""Partitions, restarts and losses: mirrors catch up with no gap or repeat."""

import asyncio
import random
import shutil

import pytest

from acphub.protocol.jsonrpc import RpcError
from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


def numbered(*gates):
    """A prompt that says 300 things before each gate and after the last, and those things."""
    parts = [[f"{part}.{n} " for n in range(300)] for part in range(len(gates) + 1)]
    actions = [["say", text] for text in parts[0]]
    for gate, part in zip(gates, parts[1:], strict=True):
        actions += [["gate", gate], *(["say", text] for text in part)]
    return steps(*actions), [text for part in parts for text in part]


async def test_a_turn_outlasts_restarts_of_nats_and_of_its_owner(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("control", server)
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    prompt, expected = numbered("nats", "owner")
    turn = guest.start(mirror, prompt)
    await guest.hear("0.299 ")

    server.stop(kill=True)
    ada.open_gate("nats")
    local = await ada.connect()
    assert await local.prompt(await local.new(), "local work") == ["local work"]
    server.start()
    await guest.hear("1.100 ")

    ada.kill()
    ada.open_gate("owner")
    ada.start()
    assert (await guest.result(turn))["stopReason"] == "end_turn"
    assert guest.said() == expected
    assert len(ada.received("session/prompt")) == 2


async def test_a_mirror_that_is_killed_goes_on_where_it_was(fleet):
    ada, bob = fleet.pair("read")
    owner = await ada.connect()
    session = await owner.new()
    prompt, expected = numbered("go")
    turn = owner.start(session, prompt)
    await until(lambda: (bob.length(f"{session}@ada") or 0) > 100)
    bob.kill()
    ada.open_gate("go")
    await owner.result(turn)
    bob.start()
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    assert (await bob.history(f"{session}@ada")).said() == expected


async def test_a_silent_partition(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    wire = fleet.wire(server)
    ada.join(wire.url, "ada", "control")
    bob.join(server.url, "bob")
    owner, guest = await ada.connect(), await bob.connect()
    session, doomed = await owner.new(), await owner.new()
    mirror = f"{session}@ada"
    await until(lambda: len(bob.rows()) == 2)
    prompt, expected = numbered("go")
    turn = guest.start(mirror, prompt)
    await guest.hear("0.299 ")

    wire.is_cut = True
    ada.open_gate("go")
    await owner.call("session/delete", sessionId=doomed)
    await until(lambda: bob.row(mirror).get("offline") and ada.problem)
    assert (await bob.history(mirror)).said() == expected[:300]
    assert bob.call("_acphub/wait")["sessions"] == []

    wire.mend()
    await guest.result(turn)
    assert guest.said() == expected
    await until(lambda: set(bob.rows()) == {mirror} and "offline" not in bob.row(mirror))


async def test_a_cancel_frees_a_client_whose_peer_has_gone(fleet):
    ada, bob = fleet.pair("control")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    turn = guest.start(mirror, steps(["say", "begun"], ["gate", "never"]))
    await guest.hear("begun")
    ada.call("_acphub/stop", {"keepAgents": True})
    await until(lambda: bob.row(mirror).get("offline"))
    guest.notify("session/cancel", sessionId=mirror)
    with pytest.raises(Failed, match="may go on at ada"):
        await guest.result(turn)


async def test_a_cluster_of_three_loses_one_mid_turn(fleet):
    servers = fleet.cluster()
    ada, bob = fleet.hub(), fleet.hub()
    assert "replicas: 3" in (done := ada.acphub("fleet", "setup", servers[0].url)).stdout, done
    leader = servers[0].stream("ACPHUB_HISTORY")["cluster"]["leader"]
    [lost] = [server for server in servers if server.folder.name == leader]
    # Both know only the server that goes, which also leads the history stream.
    ada.join(lost.url, "ada", "control")
    bob.join(lost.url, "bob")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    prompt, expected = numbered("go")
    turn = guest.start(mirror, prompt)
    await guest.hear("0.299 ")

    ada.open_gate("go")
    lost.stop(kill=True)
    assert (await guest.result(turn))["stopReason"] == "end_turn"
    assert guest.said() == expected
    assert await guest.prompt(mirror, "still here") == ["still here"]


async def test_history_is_readable_while_its_owner_is_offline(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    ada.join(server.url, "ada", "control")
    owner = await ada.connect()
    session = await owner.new()
    await owner.prompt(session, "last words")
    length = ada.length(session)
    ada.publish()
    ada.stop()

    bob.join(server.url, "bob")
    mirror = f"{session}@ada"
    await until(lambda: bob.length(mirror) == length and bob.row(mirror).get("offline"))
    assert (await bob.history(mirror)).said() == ["last words"]
    assert "offline since" in bob.acphub("fleet", "ls").stdout
    with pytest.raises(Failed, match="ada is offline") as refusal:
        await (await bob.connect()).prompt(mirror, "hello?")
    assert refusal.value.reason == "peer_offline"


async def test_history_that_left_the_stream_comes_from_its_owner(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    assert ada.acphub("fleet", "setup", server.url, "--gib", "0.001").returncode == 0
    ada.join(server.url, "ada", "read")
    owner = await ada.connect()
    session = await owner.new()
    noise = random.Random(1).randbytes(1_500_000).hex()
    await owner.prompt(session, noise)
    await until(lambda: server.stream("ACPHUB_HISTORY")["state"]["first_seq"] > 2)
    ada.restart()
    owner = await ada.connect()
    await owner.prompt(session, "the end")
    ada.publish()
    ada.stop()

    bob.join(server.url, "bob")
    mirror = f"{session}@ada"
    await until(lambda: bob.length(mirror))
    client = await bob.connect({"events": True})
    await client.load(mirror)
    await client.hear("the end")
    assert "past the fleet's retention" in client.events("noted")[0]["text"]

    ada.start()
    await until(lambda: bob.length(mirror) == ada.length(session))
    assert (await bob.history(mirror)).said() == [noise, "the end"]


async def test_nats_loses_all_its_data(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("read", server)
    owner = await ada.connect()
    session, doomed = await owner.new(), await owner.new()
    mirror = f"{session}@ada"
    await owner.prompt(session, "before")
    await until(lambda: bob.length(mirror) == ada.length(session) and len(bob.rows()) == 2)
    follower = await bob.connect()
    await follower.load(mirror)

    server.stop(kill=True)
    shutil.rmtree(server.store)
    await owner.call("session/delete", sessionId=doomed)
    await owner.prompt(session, "after")
    server.start()
    await follower.hear("after")
    await until(lambda: set(bob.rows()) == {mirror})
    assert follower.said() == ["before", "after"]


async def test_a_journal_that_lost_its_end_is_mirrored_anew(fleet, tmp_path):
    ada, bob = fleet.pair("read")
    session = await (await ada.connect()).new()
    ada.stop()
    shutil.copytree(ada.home.root, tmp_path / "earlier")
    ada.start()
    await (await ada.connect()).prompt(session, "lost")
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))

    ada.stop()
    shutil.rmtree(ada.home.root)
    shutil.move(tmp_path / "earlier", ada.home.root)
    ada.start()
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    await (await ada.connect()).prompt(session, "kept")
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    assert (await bob.history(f"{session}@ada")).said() == ["kept"]


async def test_a_peer_unheard_for_the_retention_is_dropped(fleet):
    server, ada = fleet.server(), fleet.hub()
    assert ada.acphub("fleet", "setup", server.url, "--days", str(4 / 86_400)).returncode == 0
    bob = fleet.hub()
    ada.join(server.url, "ada", "read")
    bob.join(server.url, "bob")
    await (await ada.connect()).new()
    await until(bob.rows)
    ada.stop()
    await until(lambda: not bob.rows() and len(bob.call("_acphub/fleet/peers")["peers"]) == 1)


async def test_one_name_one_hub(fleet):
    server, first, second = fleet.server(), fleet.hub(), fleet.hub()
    first.join(server.url, "ada")
    with pytest.raises(RpcError, match="taken by another hub, which is online"):
        second.join(server.url, "ada", takeOver=True)
    assert second.call("_acphub/fleet/status")["joined"] is False

    second.stop()
    shutil.copy(first.home.root / "fleet.json", second.home.root)
    second.start()
    await until(lambda: "a copy of this hub's folder" in second.problem)
    second.call("_acphub/fleet/leave", {"force": True})
    assert first.problem is None

    first.stop()
    with pytest.raises(RpcError, match="--take-over"):
        second.join(server.url, "ada")
    second.join(server.url, "ada", takeOver=True)
    first.start()
    await until(lambda: "taken by another hub" in first.problem)


async def test_of_two_hubs_that_join_at_once_one_wins(fleet):
    server, hubs = fleet.server(), [fleet.hub(), fleet.hub()]
    joins = (asyncio.to_thread(hub.join, server.url, "ada") for hub in hubs)
    outcomes = await asyncio.gather(*joins, return_exceptions=True)
    [refusal] = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert "ada is taken" in str(refusal)

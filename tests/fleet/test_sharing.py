"""What each level lets out, and taking it back."""

import json

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane

TOKEN = "ghp_" + "Zq7xK2mP9vL4nR8wT1yB6cD3fG5hJ0sAu7Ye"


async def stored(server, stream):
    """The payloads that a stream holds, by subject."""
    from acphub.fleet.bus import link, streams
    from acphub.fleet.membership import Server

    async with link.connect(Server([server.url]), "test") as connected:
        groups = streams.read_all(connected, stream, None)
        return [entry async for entries in groups for entry in entries]


def readable(entries):
    """All that is in these messages, unpacked."""
    import msgspec
    import zstandard

    envelopes = [msgspec.msgpack.decode(entry.data) for entry in entries if entry.data]
    frames = [frame for _, body, more in envelopes for frame in (body, *more)]
    return b"".join(map(zstandard.decompress, frames)).decode()


async def test_levels_go_up_and_down(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("list", server)
    owner, guest = await ada.connect(), await bob.connect()
    session = await owner.new({"name": "fix"})
    await owner.prompt(session, steps(["say", "private words"]))
    mirror = f"{session}@ada"

    await until(lambda: bob.row(mirror).get("status") == "idle")
    expected = {"peer": "ada", "share": "list", "name": "fix@ada", "agent": "scripted", "cwd": "/"}
    assert expected.items() <= bob.row(mirror).items()
    assert bob.row(mirror)["createdAt"] == ada.row(session)["createdAt"]
    assert bob.length(mirror) == 0
    assert await stored(server, "ACPHUB_HISTORY") == []

    ada.share("read")
    await until(lambda: bob.length(mirror) == ada.length(session))
    assert (await bob.history(mirror)).said() == ["private words"]
    hits = (await guest.call("_acphub/search", query="private", kinds=["answer"], wait=20))["hits"]
    assert [(hit["sessionId"], hit["peer"]) for hit in hits] == [(mirror, "ada")]
    with pytest.raises(Failed, match="does not share") as refusal:
        await guest.prompt(mirror, "hello")
    assert refusal.value.reason == "not_shared"

    ada.share("list")
    assert readable(await stored(server, "ACPHUB_HISTORY")) == ""
    await until(lambda: bob.row(mirror).get("share") == "list")
    assert bob.length(mirror) == 0
    assert (await guest.call("_acphub/search", query="private"))["hits"] == []

    ada.share("none")
    assert session not in readable(await stored(server, "KV_acphub"))
    await until(lambda: bob.rows() == {})


async def test_joining_shares_nothing_and_list_has_no_text(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    owner = await ada.connect()
    session = await owner.new()
    call = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "vpn-up swordfish"}
    await owner.prompt(session, "unlock it with swordfish")
    await owner.prompt(session, steps(["update", call]))
    joined = ada.acphub("fleet", "join", server.url, "--name", "ada")
    assert "shares none" in joined.stdout and "acphub fleet share" in joined.stderr
    bob.join(server.url, "bob")
    assert session not in readable(await stored(server, "KV_acphub"))

    for level, has_text in (("list", False), ("read", True), ("list", False)):
        ada.share(level)
        await until(lambda level=level: bob.row(f"{session}@ada").get("share") == level)
        assert bob.row(f"{session}@ada")["toolCalls"] == 1
        assert ("swordfish" in json.dumps(bob.rows())) == has_text
        assert ("swordfish" in readable(await stored(server, "KV_acphub"))) == has_text


async def test_a_session_with_no_known_folder_gets_the_strictest_level(fleet, tmp_path):
    (private := tmp_path / "private").mkdir()
    ada, bob = fleet.pair("read")
    ada.share("list", private)
    owner = await ada.connect()
    unknown, known = await owner.new(cwd="/"), await owner.new(cwd=str(tmp_path))
    await until(lambda: len(bob.rows()) == 2)
    assert [bob.row(f"{each}@ada")["share"] for each in (unknown, known)] == ["list", "read"]


async def test_removing_and_leaving_withdraw(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("read", server)
    owner = await ada.connect()
    sessions = [await owner.new(), await owner.new()]
    own = await (await bob.connect()).new()
    for session, word in zip(sessions, ["first", "second"], strict=True):
        await owner.prompt(session, word)
        await until(lambda s=session: bob.length(f"{s}@ada") == ada.length(s))

    await owner.call("session/delete", sessionId=sessions[0])
    await until(lambda: set(bob.rows()) == {own, f"{sessions[1]}@ada"})
    history = readable(await stored(server, "ACPHUB_HISTORY"))
    assert "second" in history and "first" not in history

    assert "withdrew" in ada.acphub("fleet", "leave").stdout
    assert set(ada.rows()) == {sessions[1]}
    assert readable(await stored(server, "ACPHUB_HISTORY")) == ""
    await until(lambda: len(bob.call("_acphub/fleet/peers")["peers"]) == 1)
    assert set(bob.rows()) == {own}
    assert fleet.hub().join(server.url, "ada")["problem"] is None


async def test_folders_have_their_own_levels(fleet, tmp_path):
    work, private, other = tmp_path / "work", tmp_path / "work/private", tmp_path / "workshop"
    private.mkdir(parents=True)
    other.mkdir()
    (work / "link").symlink_to(other)
    ada, bob = fleet.pair("list")
    ada.share("control", work)
    ada.share("none", private)
    owner, guest = await ada.connect(), await bob.connect()
    hidden, listed, shared = [await owner.new(cwd=str(cwd)) for cwd in (private, other, work)]

    await until(lambda: len(bob.rows()) == 2)
    levels = {session: row["share"] for session, row in bob.rows().items()}
    assert levels == {f"{listed}@ada": "list", f"{shared}@ada": "control"}
    for cwd in (private, other, work / "link", f"{work}/../workshop", "work"):
        with pytest.raises(Failed, match="does not share that folder"):
            await guest.new({"peer": "ada"}, cwd=str(cwd))
    assert (await guest.new({"peer": "ada"}, cwd=str(work))).endswith("@ada")

    ada.share(None, private)
    await until(lambda: bob.row(f"{hidden}@ada").get("share") == "control")


async def test_a_folder_keeps_its_level_under_another_name(fleet, tmp_path):
    (private := tmp_path / "private").mkdir()
    ada, bob = fleet.pair("read")
    ada.share("none", private)
    private.symlink_to(private.rename(tmp_path / "moved"))
    owner = await ada.connect()
    await owner.new(cwd=str(private))
    shown = await owner.new(cwd=str(tmp_path))
    await until(lambda: bob.row(f"{shown}@ada"))
    assert list(bob.rows()) == [f"{shown}@ada"]


async def test_values_that_agents_got_are_masked_in_history_from_before_a_restart(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    values = {"A_TOKEN": "/from-the-maker-1", "B_KEY": "postgres", "C_PASS": "20260101"}
    maker = await ada.connect({"env": ada.environment | values | {"DB": "pg://a:in-a-url-2@db"}})
    header = {"name": "Authorization", "value": "Bearer for-a-server-3"}
    servers = [{"type": "http", "name": "m", "url": "http://127.0.0.1:1", "headers": [header]}]
    session = await maker.new(mcpServers=servers)
    maker.close()
    words = " ".join([*values.values(), "in-a-url-2", "for-a-server-3"])
    await (await ada.connect()).prompt(session, words)

    ada.stop()
    kept = (ada.home.root / "fingerprints.json").read_text()
    assert not any(word in kept for word in ("the-maker", "a-url", "a-server"))
    ada.start()
    ada.join(server.url, "ada", "read")
    bob.join(server.url, "bob")
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    masked = "[masked] postgres 20260101 [masked] [masked]"
    assert (await bob.history(f"{session}@ada")).said() == [masked]
    assert bob.row(f"{session}@ada")["title"] == masked


async def test_a_hub_that_cannot_read_what_to_mask_does_not_join(fleet):
    server, ada = fleet.server(), fleet.hub()
    (ada.home.root / "fingerprints.json").write_text("[[")
    ada.restart()
    done = ada.acphub("fleet", "join", server.url, "--name", "ada", "--share", "read")
    assert (done.returncode, "fingerprints.json" in done.stderr) == (1, True)


async def test_no_secret_leaves(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("control", server)
    owner = await ada.connect({"env": ada.environment | {"DEPLOY_TOKEN": "plain-looking-9"}})
    session = await owner.new()
    mirror = f"{session}@ada"
    title = {"sessionUpdate": "session_info_update", "title": "Use https://me:hunter2@x.test"}
    pieces = [["say", TOKEN[start : start + 3]] for start in range(0, len(TOKEN), 3)]
    script = [["update", title], *pieces[:4], ["gate", "go"], *pieces[4:], ["say", " and "]]
    turn = owner.start(session, steps(*script, ["env", "DEPLOY_TOKEN"]))

    # The agent stalls in the middle of the token, for longer than lines are held.
    await owner.hear(TOKEN[9:12])
    await until(lambda: bob.length(mirror) == ada.length(session))
    ada.open_gate("go")
    await owner.result(turn)
    await until(lambda: bob.length(mirror) == ada.length(session))
    await until(lambda: bob.row(mirror).get("title", "").startswith("Use"))

    assert "".join(owner.said()) == f"{TOKEN} and plain-looking-9"
    assert "".join((await bob.history(mirror)).said()) == "ghp_[masked] and [masked]"
    assert bob.row(mirror)["title"] == "Use https://me:[masked]@x.test"
    on_nats = readable(await stored(server, "ACPHUB_HISTORY") + await stored(server, "KV_acphub"))
    assert "hunter2" not in on_nats and "plain-looking" not in on_nats

    guest = await bob.connect()
    assert await guest.prompt(mirror, f"take {TOKEN}") == ["take ghp_[masked]"]
    assert ada.received("session/prompt")[-1]["params"]["prompt"][0]["text"] == "take ghp_[masked]"
    failure = {"error": {"code": -32603, "message": f"Bad key {TOKEN}"}}
    escaped = steps(["respond", failure]).replace("ghp", "\\u0067hp").replace(":", ": ")
    with pytest.raises(Failed, match=r"\[masked\]"):
        await guest.prompt(mirror, escaped)


async def test_one_changed_row_sends_one_row(fleet):
    server = fleet.server()
    ada, bob = fleet.pair("list", server)
    owner = await ada.connect()
    sessions = [await owner.new() for _ in range(3)]
    await until(lambda: len(bob.rows()) == 3)
    ada.publish()

    async def rows():
        entries = await stored(server, "KV_acphub")
        return {entry.sequence for entry in entries if ".row." in entry.subject}

    before = await rows()
    await owner.call("_acphub/configure", sessionId=sessions[1], name="renamed")
    await until(lambda: bob.row(f"{sessions[1]}@ada")["name"] == "renamed@ada")
    assert len(await rows() - before) == 1

    before = await rows()
    ada.restart()
    await until(lambda: ada.share("list")["inStep"])
    assert await rows() == before


async def test_the_commands(fleet):
    server, hub = fleet.server(authorization={"user": "ada", "password": "p@ss w0rd"}), fleet.hub()
    assert "in no fleet" in hub.acphub("fleet", "ls").stderr
    for url, code, words in [
        ("http://x", 2, "looks like nats://"),
        ("nats://wrong-one/x@127.0.0.1:1", 2, "percent-encoded"),
        ("nats://127.0.0.1:1", 1, "Cannot connect"),
        (server.url.replace("//", "//ada:wrong-one@"), 1, "Authorization Violation"),
    ]:
        done = hub.acphub("fleet", "join", url, "--name", "ada")
        assert (done.returncode, words in done.stderr) == (code, True), done.stderr
        assert "wrong-one" not in done.stderr
    assert hub.acphub("fleet", "join", server.url, "--name", "a.b").returncode == 2

    url = server.url.replace("//", "//ada:p%40ss%20w0rd@")
    assert "as a secret" in hub.acphub("fleet", "join", url, "--name", "sk-" + "a" * 20).stderr
    joined = hub.acphub("fleet", "join", url, "--name", "ada", "--folder", "~=read")
    assert joined.stdout.splitlines() == [
        f"Joined {server.url} as ada, with no other hub yet.",
        f"In {hub.environment['HOME']} this hub shares read: rows and history.",
        "Elsewhere it shares none: nothing.",
    ]
    listed = json.loads(hub.acphub("fleet", "ls", "--json").stdout)
    assert (listed["name"], listed["self"], listed["online"]) == ("ada", True, True)
    assert (hub.home.root / "fleet.json").stat().st_mode & 0o777 == 0o600
    assert "w0rd" not in hub.log() + hub.acphub("fleet", "share", "--json").stdout

    server.stop()
    await until(lambda: hub.problem)
    assert "--force" in hub.acphub("fleet", "leave").stderr
    assert "until it expires" in hub.acphub("fleet", "leave", "--force").stdout

"""The commands as a script uses them."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from acphub.cli.admin import lifecycle
from acphub.stress.demo.commands import BigList
from acphub.stress.scratch import ACPHUB
from tests.support.processes import alive, until
from tests.support.scripted_agent import steps


def objects(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def out(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_session_from_start_to_end(hub, tmp_path):
    assert out(hub.acphub("run", "--name", "a", "--model", "LARGE", "-q", "hello", "you")) == (
        "hello you\n"
    )
    [row] = objects(hub.acphub("ls", "--json"))
    assert (row["name"], row["status"], row["cwd"]) == ("a", "idle", str(tmp_path))
    assert {"title", "agent", "peer", "createdAt", "updatedAt", "toolCalls", "tokens"} <= {*row}

    update = {"sessionUpdate": "plan", "entries": [], "future": 1}
    lines = objects(hub.acphub("send", row["sessionId"][:6], "--json", steps(["update", update])))
    assert {"sessionId": row["sessionId"], "update": update} in lines
    assert lines[-1]["stopReason"] == "end_turn"

    settings = objects(hub.acphub("set", "a", "--mode", "plan", "policy=deny-all", "--json"))
    values = {it["id"]: it["value"] for it in settings}
    assert values == {"mode": "plan", "model": "large", "policy": "deny-all"}

    out(hub.acphub("rename", "a", "b", "--title", "Greeting"))
    [branch] = objects(hub.acphub("fork", "b", "--name", "c", "--json"))
    assert "hello you" in out(hub.acphub("send", branch["sessionId"], steps(["recall"])))
    out(hub.acphub("close", "b"))
    [info] = objects(hub.acphub("info", "b", "--json"))
    assert (info["title"], info["status"], info["agentPid"]) == ("Greeting", "closed", None)
    assert out(hub.acphub("show", "b")).startswith("› hello you\n\nhello you\n\n── Done")

    assert hub.acphub("rm", "b", "typo").returncode == 1
    assert len(objects(hub.acphub("ls", "--all", "--json"))) == 2
    out(hub.acphub("rm", "b", "c"))
    assert out(hub.acphub("ls")) == ""


@pytest.mark.slow
def test_a_permission_without_a_terminal_waits_for_allow_or_deny(hub):
    waiting = hub.acphub("run", "--name", "a", steps(["ask"], ["ask"], ["ask"]))
    assert waiting.returncode == 4
    assert "acphub allow a" in waiting.stderr
    [ask] = objects(hub.acphub("pending", "--json"))
    assert "options: always (Always), yes (Yes), no (No)" in out(hub.acphub("pending", "a"))
    assert hub.acphub("rm", "a").returncode == hub.acphub("allow", "").returncode == 1
    assert hub.acphub("allow", "--option", "maybe").returncode == 2
    for answer in (["allow", ask["ask"]], ["deny", "a"], ["allow", "--always"]):
        assert hub.acphub("wait", "a").returncode == 4
        out(hub.acphub(*answer))
    assert objects(hub.acphub("wait", "a", "--json"))[0]["status"] == "idle"
    said = [it.get("update", {}) for it in objects(hub.acphub("show", "a", "--json"))]
    chunks = [it["content"]["text"] for it in said if it.get("sessionUpdate", "").startswith("ag")]
    assert chunks == ["yes", "no", "always"]
    assert hub.acphub("allow").returncode == 1


@pytest.mark.slow
def test_a_form_is_filled_in_with_allow(hub):
    assert hub.acphub("run", "--agent", "demo", "--name", "a", "/question").returncode == 4
    missing = hub.acphub("allow", "a")
    assert (missing.returncode, "rounding needs a value" in missing.stderr) == (2, True)
    out(hub.acphub("allow", "a", "--field", "rounding=up", "--field", "tests=no"))
    out(hub.acphub("wait", "a"))
    assert "tests: False" in out(hub.acphub("show", "a"))


@pytest.mark.slow
def test_detaching_queueing_and_cancelling(hub):
    session = out(hub.acphub("run", "--detach", steps(["gate", "never"]))).strip()
    turns = [objects(hub.acphub("send", session, "-d", "--json", it))[0]["turn"] for it in "xy"]
    assert hub.acphub("send", session, "--timeout", "0.2", "z").returncode == 3
    assert hub.acphub("wait", "--timeout", "0.2").returncode == 3
    out(hub.acphub("queue", session, "--withdraw", turns[0][:8]))
    assert [it["preview"] for it in objects(hub.acphub("queue", session, "--json"))] == ["y", "z"]
    out(hub.acphub("cancel", session))
    out(hub.acphub("wait", session))
    assert out(hub.acphub("show", session, "--quiet")) == "y\n\nz\n"


@pytest.mark.slow
def test_failed_turns_exit_with_1_and_say_what_to_do(hub):
    hub.configure(quirks="no-load no-resume")
    crash = hub.acphub("run", "--name", "a", steps(["say", "so far"], ["exit", 3, "no memory"]))
    assert (crash.returncode, "so far" in crash.stdout, "no memory" in crash.stderr) == (1, 1, 1)
    assert hub.acphub("wait", "a").returncode == 1
    lost = hub.acphub("send", "a", "more")
    assert (lost.returncode, "--from-summary" in lost.stderr) == (1, True)
    assert out(hub.acphub("send", "a", "--from-summary", "-q", "more")) == "more\n"
    refusal = hub.acphub("send", "a", steps(["respond", {"result": {"stopReason": "refusal"}}]))
    assert (refusal.returncode, "refusal" in refusal.stderr) == (1, True)


def test_stdin_and_files_reach_the_agent(hub, tmp_path):
    (tmp_path / "a b.txt").write_bytes("\ufeffnaïve\r\n".encode())
    (tmp_path / "c.png").write_bytes(b"\x89PNG")
    (tmp_path / "d.bin").write_bytes(b"\0\1")
    files = ["-f", "a b.txt", "--image", "c.png", "-f", "d.bin"]
    out(hub.acphub("run", *files, "Review:", "-", input="\ufeffone\r\ntwo\r\n"))
    text, note, image, link, blob = hub.received("session/prompt")[0]["params"]["prompt"]
    assert text["text"] == "Review:\none\r\ntwo"
    assert note["resource"] == {"uri": (tmp_path / "a b.txt").as_uri(), "text": "naïve\r\n"}
    assert (image["type"], image["mimeType"], image["data"]) == ("image", "image/png", "iVBORw==")
    assert (link["name"], blob["resource"]["blob"]) == ("d.bin", "AAE=")
    assert "not UTF-8" in hub.acphub("run", input="h\0i\0").stderr


@pytest.mark.slow
def test_mistakes_are_explained_and_leave_nothing_behind(hub, tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(50 * 1024 * 1024)
    for arguments, code, advice in [
        (["run"], 2, "Give a PROMPT"),
        (["run", "--file", "huge", "x"], 1, "over the limit"),
        (["run", "caf\udce9"], 1, "UTF-8"),
        (["run", "--agent", "nobody", "x"], 1, "nobody"),
        (["run", "--name", "n", "--model", "huge", "x"], 2, "Choose from: small, large"),
        (["attach", "x"], 2, "acphub send"),
        (["ls", "--hub", "example"], 1, "wss://host"),
    ]:
        done = hub.acphub(*arguments)
        assert (done.returncode, done.stdout) == (code, ""), arguments
        assert advice in done.stderr and "Traceback" not in done.stderr
    assert hub.call("_acphub/status")["sessions"] == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_for_the_output_is_one_error(hub):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*ACPHUB, "agents"], env=hub.environment, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr.count("\n"), "No space" in done.stderr) == (1, 1, True)


@pytest.mark.slow
def test_a_list_of_several_pages_is_one_table(hub):
    hub.stop()
    hub.fill(BigList(count=3700))
    hub.start()
    heading, *rows = out(hub.acphub("ls", "--all")).splitlines()
    assert len({row.split()[0] for row in rows}) == len(rows) == 3700
    assert {row.index("Session") for row in rows} == {heading.index("TITLE")}
    assert out(hub.acphub("ls", "--limit", "1001")).count("\n") == 1002


def test_a_hub_that_hangs_is_reported(hub, monkeypatch):
    monkeypatch.setattr(lifecycle, "_ANSWER_SECONDS", 0.05)
    monkeypatch.setenv("ACPHUB_HOME", str(hub.home.root))
    os.kill(hub.pid, signal.SIGSTOP)
    try:
        done = CliRunner().invoke(lifecycle.status)
    finally:
        os.kill(hub.pid, signal.SIGCONT)
    assert (done.exit_code, "has not answered" in done.stderr) == (3, True)


@pytest.mark.slow
def test_the_end_of_a_long_session(hub):
    out(hub.acphub("run", "--agent", "demo", "--name", "a", "/chunks count=20000 kind=message"))
    whole = out(hub.acphub("show", "a")).split("\n")
    for count in (5, 400):
        # Only a whole replay sees the turn start, and so can time it.
        assert (
            out(hub.acphub("show", "a", "-n", str(count))).split("\n")[:-2]
            == (whole[-count - 1 : -2])
        )
    entries = objects(hub.acphub("show", "a", "--json"))
    assert objects(hub.acphub("show", "a", "--json", "--tail", "900")) == entries[-900:]
    head = subprocess.run(
        ["sh", "-c", '"$@" | head -1', "sh", *ACPHUB, "show", "a", "--json"],
        env=hub.environment,
        capture_output=True,
    )
    assert (head.stdout.count(b"\n"), head.stderr) == (1, b"")


@pytest.mark.slow
def test_following_joins_the_past_to_the_present(hub):
    out(hub.acphub("run", "--name", "a", "before"))
    command = [*ACPHUB, "show", "a", "--quiet", "--follow", "--tail", "5"]
    with subprocess.Popen(command, env=hub.environment, stdout=subprocess.PIPE) as show:
        assert show.stdout.read(6) == b"before"
        out(hub.acphub("send", "a", "after"))
        assert show.stdout.read(7) == b"\n\nafter"
        out(hub.acphub("rm", "a"))
        assert show.stdout.read() == b"\n"
    assert show.returncode == 1


@pytest.mark.slow
async def test_the_hub_s_life(hub):
    hub.stop()
    status = hub.acphub("status", "--json")
    assert (status.returncode, json.loads(status.stdout)["pid"]) == (1, None)
    assert "not running" in out(hub.acphub("stop"))
    assert "acphub acp" in out(hub.acphub("up"))
    [first] = objects(hub.acphub("status", "--json"))
    out(hub.acphub("run", "--name", "a", "--detach", steps(["gate", "never"])))
    agent = objects(hub.acphub("info", "a", "--json"))[0]["agentPid"]
    hub.configure(top="colour = 1")
    assert "`colour`" in hub.acphub("restart").stderr
    assert hub.call("_acphub/status")["pid"] == first["pid"]
    hub.configure()
    [second] = objects(hub.acphub("restart", "--json"))
    assert second["pid"] != first["pid"] and alive(agent)
    assert first["url"] in out(hub.acphub("logs"))

    os.kill(second["pid"], 9)
    await until(lambda: not alive(second["pid"]))
    out(hub.acphub("stop"))
    assert not alive(agent)
    assert hub.acphub("status").returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["ws", "http"])
def test_tokens_and_another_hub(hub, tmp_path, scheme):
    assert out(hub.acphub("token")) == hub.token + "\n"
    token = out(hub.acphub("token", "create", "viewer", "--read-only")).strip()
    assert objects(hub.acphub("token", "list", "--json"))[0]["readOnly"] is True
    elsewhere = hub.environment | {
        "ACPHUB_HOME": str(tmp_path / "unused"),
        "ACPHUB_URL": hub.url.replace("http", scheme),
    }
    owner, viewer = (elsewhere | {"ACPHUB_TOKEN": it} for it in (hub.token, token))
    assert out(hub.acphub("run", "-q", "--name", "a", "far", env=owner)) == "far\n"
    assert "far" in out(hub.acphub("ls", env=viewer))
    assert out(hub.acphub("show", "a", "-q", env=viewer)) == "far\n"
    assert "read-only" in hub.acphub("send", "a", "x", env=viewer).stderr
    out(hub.acphub("send", "a", "--detach", steps(["gate", "never"]), env=owner))
    assert "read-only" in hub.acphub("cancel", "a", env=viewer).stderr
    out(hub.acphub("token", "revoke", "viewer"))
    assert "ACPHUB_TOKEN" in hub.acphub("ls", env=viewer).stderr
    assert not (tmp_path / "unused").exists()


def test_the_agents_are_looked_up_on_the_caller_s_path(hub, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gemini").symlink_to(sys.executable)
    done = hub.acphub("agents", "--json", env=hub.environment | {"PATH": str(tmp_path / "bin")})
    available = {agent["name"] for agent in objects(done) if agent["available"]}
    assert available == {"gemini", "demo", "scripted"}


@pytest.mark.slow
def test_completion_knows_commands_sessions_and_agents(hub):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        environment = hub.environment | words | {"_ACPHUB_COMPLETE": "bash_complete"}
        return [it.partition(",")[2] for it in out(hub.acphub(env=environment)).split()]

    out(hub.acphub("run", "--name", "login", "hello"))
    assert complete("acphub ren") == ["rename"]
    assert complete("acphub show lo") == ["login"]
    assert complete("acphub run --agent scr") == ["scripted"]
    assert "_ACPHUB_COMPLETE=zsh_complete" in out(hub.acphub("completion", "zsh"))
    hub.stop()
    assert complete("acphub show lo") == []
    assert complete("acphub run --agent cod") == ["codex"]

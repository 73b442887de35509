import json
import os
import signal

import pytest

from tests.support.hub import TestHub
from tests.support.processes import processes_under, until


@pytest.fixture
def place(tmp_path):
    """A hub's folder with no hub running, and no real agent in reach."""
    place = TestHub(tmp_path)
    (tmp_path / "bin").mkdir()
    place.environment["PATH"] = str(tmp_path / "bin")
    yield place
    place.stop()


def doctor(place, *arguments):
    done = place.acphub("doctor", "--json", *arguments)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.stderr == ""
    assert done.returncode == any(row["status"] == "failed" for row in rows)
    return {row["check"]: f"{row['status']}: {row['detail']}" for row in rows}


async def test_a_sound_installation(place, tmp_path):
    found = doctor(place)
    assert all(text.startswith(("ok", "skipped")) for text in found.values()), found
    assert found["agent scripted"].endswith("the default")
    assert found["agent codex"].startswith("skipped: not installed")
    assert "not running" in found["hub"]
    assert not place.home.database.exists()
    assert [message["method"] for message in place.received()] == ["initialize"]
    await until(lambda: not processes_under(tmp_path))


@pytest.mark.parametrize(
    ("quirk", "verdict"),
    [
        ("crash", "failed: It exited with code"),
        ("hang", "failed: It did not answer initialize within 0.5 s"),
        ("login", "failed: It needs a login."),
        ("v2", "failed: It speaks ACP version 2"),
        ("no-load no-resume", "cannot restore a session"),
    ],
)
def test_an_agent_with_a_fault(place, quirk, verdict):
    place.configure("limits.start_seconds = 0.5" if quirk == "hang" else "", quirks=quirk)
    assert verdict in doctor(place, "scripted")["agent scripted"]


def test_mistakes_in_the_setup(place, tmp_path):
    place.configure('notify = ["no-such-program"]', '[agents.mine]\ncommand = ["missing"]')
    place.home.root.chmod(0o755)
    for program in ("npx", "node"):
        (tmp_path / "bin" / program).write_text("#!/bin/sh\necho v20.1.0\n")
        (tmp_path / "bin" / program).chmod(0o755)
    found = doctor(place)
    assert "chmod 700" in found["home"]
    assert found["notify"].startswith("failed")
    assert found["agent mine"].startswith("failed")
    assert found["agent codex"].endswith("Node.js 22 or newer; this is v20.1.0.")

    place.configure("defualt = 1")
    assert "defualt" in doctor(place)["config"]


@pytest.mark.slow
def test_a_hub_that_runs_then_hangs_then_dies(place):
    place.start()
    place.acphub("run", "hello")
    found = doctor(place, "--verify", "demo")
    assert found["hub"] == f"ok: {place.url}, pid {place.pid}, 1 running agent"
    assert found["store"].startswith("ok: 1 session")

    os.kill(place.pid, signal.SIGSTOP)
    assert doctor(place, "demo")["hub"].startswith("failed: It does not answer")
    place.kill()
    assert doctor(place, "demo")["hub"].startswith("warning: The last hub left 1 agent")
    place.start()


def test_a_damaged_store_is_reported_and_left_alone(place):
    place.home.database.write_bytes(b"not a database" * 100)
    assert "is damaged" in doctor(place, "demo")["store"]
    assert place.home.database.read_bytes() == b"not a database" * 100

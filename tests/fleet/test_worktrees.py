"""A worktree is shared as its repository is, and its changes are masked like all else."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import until
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane

TOKEN = "ghp_" + "Zq7xK2mP9vL4nR8wT1yB6cD3fG5hJ0sAu7Ye"


@pytest.fixture
def repository(tmp_path):
    who = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run(["git", "init", "-q", folder := tmp_path / "repository"], check=True)
    subprocess.run(["git", *who, "commit", "-qm", "First", "--allow-empty"], cwd=folder, check=True)
    return folder


async def test_a_private_repository_s_worktrees_are_private(fleet, repository, tmp_path):
    ada, bob = fleet.pair("read")
    ada.share("none", repository)
    owner = await ada.connect()
    private = await owner.new({"worktree": True}, cwd=str(repository))
    await owner.new(cwd=ada.row(private)["cwd"])
    await owner.new(cwd=str(tmp_path), additionalDirectories=[str(repository)])
    shown = await owner.new(cwd=str(tmp_path))
    ada.publish()
    await until(lambda: bob.row(f"{shown}@ada"))
    assert list(bob.rows()) == [f"{shown}@ada"]


async def test_each_level_gets_its_part_of_a_worktree_s_row(fleet, repository):
    ada, bob = fleet.pair("none")
    ada.share("control", repository)
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada", "worktree": True}, cwd=str(repository))
    turn = guest.start(mirror, steps(["say", "begun"], ["gate", "go"]))
    await guest.hear("begun")
    row = bob.row(mirror)
    (Path(row["cwd"]) / ".env.example").write_text(f"é = {TOKEN}\n")
    ada.open_gate("go")
    await guest.result(turn)
    await until(lambda: bob.row(mirror)["changes"] == {"files": 1, "added": 1, "removed": 0})
    assert (row["project"], bool(row["branch"])) == (str(repository), True)
    assert "+é = ghp_[masked]\n" in bob.acphub("diff", mirror).stdout

    ada.share("list", repository)
    await until(lambda: bob.row(mirror).get("share") == "list")
    assert row["branch"] not in json.dumps(bob.row(mirror) | {"cwd": ""})
    assert (bob.row(mirror)["outcome"], bob.row(mirror)["changes"]) == ("done", None)

    ada.call("_acphub/archive", {"sessionId": mirror.removesuffix("@ada")})
    await until(lambda: bob.rows() == {})


async def test_no_page_of_a_patch_ends_inside_a_secret(fleet, repository):
    ada, bob = fleet.pair("control")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"}, cwd=str(repository))
    turn = guest.start(mirror, steps(["say", "begun"], ["gate", "go"]))
    await guest.hear("begun")
    body, label = "Qw3rTy9Z" * 8, "RSA PRIVATE KEY-----\n"
    key = f"-----BEGIN {label}" + f"{body}\n" * 10 + f"-----END {label}"
    (repository / "keys").write_text(f"{TOKEN}\n" * 100 + key * 5)
    ada.open_gate("go")
    await guest.result(turn)
    patch, asked = "", {"sessionId": mirror, "maxBytes": 1024, "cursor": None}
    while not patch or asked["cursor"]:
        page = bob.call("_acphub/diff", asked)
        patch += base64.b64decode(page["data"]).decode()
        asked["cursor"] = page.get("nextCursor")
    assert patch.count("+ghp_[masked]\n") == 100
    assert (patch.count("-----END"), body[:8] in patch) == (5, False)

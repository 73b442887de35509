"""The package works from a wheel and from a git URL, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from acphub.stress.scratch import clean_environment
from tests.support.kit import CHECKOUT

pytestmark = [pytest.mark.lane, pytest.mark.timeout(900)]

# pip's own settings say where packages come from, and may be in the real home folder.
PIP_ENVIRONMENT = dict(os.environ)


def wheel(folder):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, CHECKOUT]
    subprocess.run(build, check=True, env=PIP_ENVIRONMENT)
    return next(folder.glob("acphub-*.whl"))


def git_url(folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_a_turn_and_finds_it_again(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    install = [tmp_path / "venv/bin/pip", "install", "-q", source(tmp_path)]
    subprocess.run(install, check=True, env=PIP_ENVIRONMENT)

    def acphub(*arguments):
        command = [tmp_path / "venv/bin/acphub", *arguments]
        options = {"env": clean_environment(tmp_path), "cwd": tmp_path, "input": ""}
        return subprocess.check_output(command, text=True, **options)

    try:
        assert "hello" in acphub("run", "--agent", "demo", "/echo hello")
        session = json.loads(acphub("ls", "--json"))["sessionId"]
        assert "hello" in acphub("export", session, "--format", "html")
        assert session in acphub("search", "--wait", "--json", "hello")
        assert acphub("stress", "--scale", "0.01", "--only", "burst").endswith(" 0 failed\n")
    finally:
        acphub("stop")

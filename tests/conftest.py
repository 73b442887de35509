import os
from contextlib import suppress

import psutil
import pytest

from tests.support.hub import TestHub
from tests.support.processes import processes_under

pytest_plugins = ["tests.support.skips"]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """A quick test spends half its time waiting for other processes. A lane's tools use a core."""
    return min(8, psutil.cpu_count() * (1 if config.option.markexpr == "lane" else 2))


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test, even one that runs in this process, sees the user's own folders or hub."""
    home = tmp_path_factory.mktemp("home")
    for name in [*os.environ]:
        is_ours = name.startswith("ACPHUB_") and name != "ACPHUB_KIT"
        if is_ours or name.startswith(("XDG_", "CODEX_", "CLAUDE_", "GEMINI_", "PI_", "KIMI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ACPHUB_HOME", str(home / "hub"))
    # A session starts in the current folder, and gets checkpoints if that is in this repository.
    monkeypatch.chdir(home)


@pytest.fixture
async def hub(tmp_path):
    """A running `TestHub`."""
    hub = TestHub(tmp_path)
    hub.start()
    try:
        yield hub
    finally:
        for client in hub.clients:
            client.close()
        hub.stop()
        for process in processes_under(tmp_path):
            with suppress(psutil.Error):
                process.kill()
    hub.check()

"""The five real agents, offline, against a scripted model.

    with RealAgents(tmp_path, ["codex"]) as real:
        real.acphub("run", "--agent", "codex", "[mock:chat]")

The agents and the model share a network namespace that has only loopback. The hub and its clients
stay outside: they find each agent on PATH as a script that enters the namespace. The agents' home
is `real.home`, their project `real.project`, and all else that they need is in `real.env`.

A marker in the prompt chooses the model's reply: `[mock:work]` (a command, a read and an edit),
`chat`, `stall` (text, then a minute of silence), `sleep` (a 45 s command), `recall` (the markers in
the model's context), `error`, and `gate` (a command that waits for `open_gate`).
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kit import KIT
from tests.support.processes import kill, processes_under

MOCK_MODEL = Path(__file__).with_name("mock_model.py")

#: Each agent's command as the registry looks for it, and what that runs under its node_modules.
PROGRAMS = {
    "codex": ("codex-acp", ".bin/codex-acp"),
    "claude": ("claude-agent-acp", ".bin/claude-agent-acp"),
    "opencode": ("opencode", "opencode-linux-x64/bin/opencode"),
    "gemini": ("gemini", ".bin/gemini"),
    "pi": ("pi-acp", ".bin/pi-acp"),
}
NAMES = list(PROGRAMS)

_MODEL = "http://127.0.0.1:8765"
_KEY = "fake-key-for-tests"
_SCENARIOS = {
    "gate": [
        {"text": "Before the gate.", "shell": "echo in >> gate.log; sh wait-for-gate.sh"},
        {"text": "After the gate."},
    ]
}
_ISOLATE = """
ip link set lo up
for settings in /etc/claude-code /etc/codex /etc/gemini-cli /etc/opencode; do
    if [ -d $settings ]; then mount -t tmpfs none $settings; fi
done
exec "$@"
"""
_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
_ADMIN_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_ENV = {
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    "NO_BROWSER": "1",
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
    # Codex; in its default mode an edit needs no permission.
    "MOCK_API_KEY": _KEY,
    "INITIAL_AGENT_MODE": "read-only",
    # Claude
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ANTHROPIC_BASE_URL": _MODEL,
    "ANTHROPIC_API_KEY": _KEY,
    # OpenCode
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    # Gemini CLI
    "GEMINI_API_KEY": _KEY,
    "GEMINI_MODEL": "gemini-2.5-pro",
    "GOOGLE_GEMINI_BASE_URL": _MODEL,
    # pi
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "PI_TELEMETRY": "0",
}

_SETTINGS = {
    ".codex/config.toml": f"""\
model = "gpt-5.5"
model_provider = "mock"
model_reasoning_summary = "auto"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}

[model_providers.mock]
name = "mock"
base_url = "{_MODEL}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
""",
    ".claude/settings.json": {"permissions": {"defaultMode": "default"}},
    ".config/opencode/opencode.json": {
        "model": "mock/mock-model",
        "small_model": "mock/mock-model",
        "enabled_providers": ["mock"],
        "autoupdate": False,
        "share": "disabled",
        "permission": {"bash": "ask", "edit": "ask"},
        "provider": {
            "mock": {
                "npm": "@ai-sdk/openai-compatible",
                "name": "Mock",
                "options": {"baseURL": f"{_MODEL}/v1", "apiKey": _KEY},
                "models": {
                    "mock-model": {
                        "name": "Mock model",
                        "reasoning": True,
                        "tool_call": True,
                        "limit": {"context": 200_000, "output": 8000},
                    }
                },
            }
        },
    },
    ".gemini/settings.json": {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    },
    ".pi/agent/models.json": {
        "providers": {
            "mock": {
                "baseUrl": f"{_MODEL}/v1",
                "api": "openai-completions",
                "apiKey": _KEY,
                "models": [{"id": "mock-model", "reasoning": True}],
            }
        }
    },
    ".pi/agent/settings.json": {"defaultProvider": "mock", "defaultModel": "mock-model"},
}


class RealAgents:
    """A context manager. It skips the test where the agents cannot run, and stops the hub."""

    def __init__(self, root, names=NAMES, scenarios=None):
        self.root = root
        self._scenarios = _SCENARIOS | (scenarios or {})
        self.names = names
        self.home = root / "home"
        self.project = root / "project"
        self.env = {
            **_ENV,
            "HOME": str(self.home),
            "ACPHUB_HOME": str(root / "hub"),
            "PATH": f"{root}/bin:{KIT}/node24/bin:/usr/bin:/bin",
        }

    def __enter__(self):
        self._skip_if_missing()
        for path, content in _SETTINGS.items():
            _write(self.home / path, content)
        _write(self.project / "greeting.txt", "hello world\n")
        _write(self.project / "wait-for-gate.sh", "until [ -e gate.open ]; do sleep 0.05; done\n")
        _write(self.root / "scenarios.json", self._scenarios)
        model = [sys.executable, "-I", MOCK_MODEL, "--port", "8765", "--project", self.project]
        self._model = subprocess.Popen(
            [*_UNSHARE, "sh", "-ec", _ISOLATE, "sh", *model, "--script", "scenarios.json"],
            cwd=self.root,
            env={"PATH": _ADMIN_PATH},
            stdout=subprocess.PIPE,
        )
        assert self._model.stdout.readline().decode().strip() == _MODEL
        for name in self.names:
            self._install(name)
        return self

    def __exit__(self, *_):
        try:
            self.acphub("stop", check=False)
        finally:
            with self._model:
                self._model.kill()
            for process in self.processes():
                kill(process)

    def acphub(self, *arguments, check=True, **options):
        """Run a command in the project folder; like any command, it starts the hub."""
        command = [sys.executable, "-m", "acphub", *arguments]
        return self.run(command, check=check, **options)

    def json(self, command, *arguments):
        """The objects that a command prints with --json."""
        lines = self.acphub(command, "--json", *arguments).stdout.split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def run(self, command, check=True, input="", env=None):
        done = subprocess.run(
            command,
            cwd=self.project,
            env={**self.env, **(env or {})},
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert not (check and done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def times_at_gate(self):
        """How often the command of `[mock:gate]` has started."""
        log = self.project / "gate.log"
        return log.read_text().count("in") if log.exists() else 0

    def open_gate(self):
        (self.project / "gate.open").touch()

    def processes(self):
        """The hub, its keepers, the agents and all that they started."""
        return [found for found in processes_under(self.root) if found.pid != self._model.pid]

    def _skip_if_missing(self):
        needed = [KIT / "node24/bin/node", *map(_program, self.names)]
        if missing := [path for path in needed if not path.exists()]:
            pytest.skip(f"needs {missing[0]}")
        if not all(shutil.which(tool, path=_ADMIN_PATH) for tool in ("unshare", "nsenter", "ip")):
            pytest.skip("needs unshare, nsenter and ip")
        if subprocess.run([*_UNSHARE, "true"], env={"PATH": _ADMIN_PATH}).returncode:
            pytest.skip("needs user namespaces")

    def _install(self, name):
        enter = f"nsenter --target {self._model.pid} --user --net --mount --preserve-credentials"
        helpers = shlex.quote(str(KIT / "agents" / name / "node_modules/.bin"))
        program = shlex.quote(str(_program(name)))
        script = self.root / "bin" / PROGRAMS[name][0]
        _write(
            script,
            f'#!/bin/sh\nexec {enter} env -C "$(pwd)" PATH={helpers}:"$PATH" {program} "$@"\n',
        )
        script.chmod(0o755)
        if name == "pi":
            # The registry looks for pi beside its adapter; the adapter finds the real one first.
            _write(script.with_name("pi"), "#!/bin/sh\nexit 1\n")
            script.with_name("pi").chmod(0o755)


def _program(name):
    return KIT / "agents" / name / "node_modules" / PROGRAMS[name][1]


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))

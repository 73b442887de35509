import json
import subprocess

import msgspec
import pytest

from acphub.agents.registry import AgentUnavailable, Registry
from acphub.agents.settings import AgentSettings


@pytest.fixture
def having(tmp_path):
    """An environment whose PATH has only these programs."""

    def environment(*programs):
        for program in programs:
            (tmp_path / program).touch(0o755)
        return {"PATH": str(tmp_path)}

    return environment


def registry(default=None, **tables):
    return Registry(msgspec.convert(tables, dict[str, AgentSettings]), default)


def packages_of(launch):
    return [word.removeprefix("--package=") for word in launch.argv if "--package=" in word]


def test_an_installed_program_wins_over_npx(having, tmp_path):
    launch = registry().launch("gemini", having("gemini", "npx"))
    assert (launch.argv, launch.downloads) == ([f"{tmp_path}/gemini", "--acp"], False)


def test_npx_fetches_only_what_is_missing(having):
    launch = registry().launch("pi", having("npx"))
    assert launch.downloads
    assert packages_of(launch) == ["pi-acp@0.0.34", "@earendil-works/pi-coding-agent@1.11.0"]
    assert packages_of(registry().launch("pi", having("pi"))) == ["pi-acp@0.0.34"]


def test_npx_runs_outside_the_project_and_the_agent_inside(having, tmp_path):
    env = having("npx")
    (tmp_path / "npx").write_text(
        '#!/bin/sh\npwd; for last; do :; done; PATH="${0%/*}/fetched" /bin/sh -c "${last#--call=}"'
    )
    (tmp_path / "fetched").mkdir()
    (tmp_path / "fetched/gemini").write_text('#!/bin/sh\npwd -P; echo "$@"')
    (tmp_path / "fetched/gemini").chmod(0o755)
    project = tmp_path.resolve() / "it's a $project"
    project.mkdir()
    launch = registry().launch("gemini", env)
    output = subprocess.check_output(launch.argv, env=launch.env, cwd=project, text=True)
    assert output.splitlines() == ["/", str(project), "--acp"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("codex", "npm install -g @agentclientprotocol/codex-acp@"),
        ("mine", "'nothing' is not on PATH.*agents.mine.command"),
        ("typo", "no agent named 'typo'. Choose from claude, .*mine"),
    ],
)
def test_an_unavailable_agent_says_what_to_do(having, name, advice):
    with pytest.raises(AgentUnavailable, match=advice):
        registry(mine={"command": ["nothing"]}).launch(name, having())


def test_a_relative_path_entry_is_not_searched(having, tmp_path, monkeypatch):
    having("codex-acp")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AgentUnavailable):
        registry().launch("codex", {"PATH": ".:"})


def test_a_table_extends_or_replaces_a_built_in(having, tmp_path):
    env = {**having("codex-acp", "other"), "A": "client", "B": "client"}
    agents = registry(codex={"env": {"A": "set"}}, pi={"command": ["other"], "policy": "deny-all"})
    codex = agents.launch("codex", env)
    assert (codex.argv, codex.env) == ([f"{tmp_path}/codex-acp"], {**env, "A": "set"})
    assert agents.launch("pi", env).argv == [f"{tmp_path}/other"]
    assert (agents.policy("pi"), agents.policy("codex")) == ("deny-all", "ask")


def test_the_default_agent(having):
    assert registry().default_name(having("codex")) == "demo"
    assert registry().default_name(having("npx")) == "codex"
    assert registry(mine={"command": ["x"]}).default_name(having()) == "codex"
    assert registry(mine={"command": ["x"]}).default_name(having("x")) == "mine"
    assert registry("pi", mine={"command": ["x"]}).default_name(having()) == "pi"


def test_a_table_that_adjusts_or_was_added_does_not_take_the_default(having):
    added = {"command": ["x"], "from_registry": "goose@1.0.0"}
    agents = registry(pi={"policy": "deny-all"}, work={"extends": "claude"}, goose=added)
    assert agents.default_name(having()) == "demo"
    assert agents.default_name(having("x")) == "goose"
    assert agents.default_name(having("codex-acp")) == "codex"


def test_an_agent_extends_another(having, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    docs = {"url": "https://docs/mcp", "headers": {"Authorization": "k"}}
    agents = registry(
        night={"extends": "work", "options": {"mode": "auto"}, "policy": "allow-all"},
        work={
            "extends": "claude",
            "env": {"DIR": "~/.work"},
            "options": {"model": "opus", "mode": "plan"},
            "mcp_servers": {"files": {"command": ["serve", "-v"], "env": {"A": "1"}}},
        },
        claude={"env": {"DIR": "x", "LOG": "1"}, "mcp_servers": {"docs": docs}},
    )
    night = agents.launch("night", having("claude-agent-acp", "serve"))
    assert (night.name, night.argv) == ("night", [f"{tmp_path}/claude-agent-acp"])
    assert night.env == {"PATH": str(tmp_path), "DIR": "/home/me/.work", "LOG": "1"}
    assert night.options == {"model": "opus", "mode": "auto"}
    assert night.mcp_servers == [
        docs
        | {"type": "http", "name": "docs", "headers": [{"name": "Authorization", "value": "k"}]},
        {
            "name": "files",
            "command": f"{tmp_path}/serve",
            "args": ["-v"],
            "env": [{"name": "A", "value": "1"}],
        },
    ]
    assert "ANTHROPIC_API_KEY" in night.login_hint
    assert (agents.base("night"), agents.policy("night")) == ("claude", "allow-all")
    assert agents.policy("work") == "ask"


@pytest.mark.parametrize("secret", [{"token": "for-a"}, {"env": {"ACPHUB_TOKEN": "for-a"}}])
def test_a_token_is_inherited_only_with_its_url(secret):
    agents = registry(
        a={"url": "wss://a", **secret}, same={"extends": "a"}, b={"extends": "a", "url": "wss://b"}
    )
    assert agents.launch("same", {}).env == {"ACPHUB_TOKEN": "for-a"}
    assert agents.launch("b", {}).env == {}


def test_a_url_agent_gets_its_own_token_and_never_the_clients():
    agents = registry(a={"url": "wss://a/acp", "token": "for-a"}, b={"url": "wss://b/acp"})
    a, b = (agents.launch(name, {"ACPHUB_TOKEN": "for-this-hub"}) for name in "ab")
    assert (a.argv[-3:], a.env) == (["acp", "--hub", "wss://a/acp"], {"ACPHUB_TOKEN": "for-a"})
    assert b.env == {}


def test_descriptions_hold_no_secrets(having):
    agents = registry(
        far={"url": "wss://me:SECRET@far/acp?key=SECRET", "token": "SECRET"},
        near={"command": ["near", "--key=SECRET"], "env": {"KEY": "SECRET"}},
    )
    env = having("near")
    rows = {row["name"]: row for row in agents.describe(env)}
    assert "SECRET" not in json.dumps(rows) + repr(agents.launch("near", env))
    assert [name for name, row in rows.items() if row["available"]] == ["demo", "far", "near"]
    assert rows["far"]["detail"] == "wss://far/acp"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"mine": {}}, "agents.mine"),
        ({"default": "mine"}, "default_agent"),
        ({"mine": {"command": []}}, "command"),
        ({"mine": {"command": ["a"], "url": "ws://b"}}, "not both"),
        ({"mine": {"url": "example.org"}}, "must start with"),
        ({"codex": {"token": "t"}}, "needs `url`"),
        ({"codex": {"env": {"A=B": ""}}}, "A=B"),
        ({"mine": {"extends": "clod"}}, "agents.mine.extends.*no agent named 'clod'"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "circle: a extends b extends a"),
        ({"codex": {"mcp_servers": {"x": {}}}}, "either `command` or `url`"),
        ({"codex": {"comand": ["a"]}}, "comand"),
    ],
)
def test_a_mistake_names_its_key(settings, named):
    with pytest.raises(ValueError, match=named):
        registry(**settings)

"""Named policies in a hub."""

import json

import pytest

from acphub.client import RpcError, blocking
from acphub.daemon.config import ConfigError, read_config
from tests.support.asking import NIGHT, answers, runs
from tests.support.scripted_agent import steps


def test_rules_answer_what_they_cover_and_the_journal_names_them(hub):
    hub.configure(tables=NIGHT)
    script = steps(runs("pytest -q"), runs("pytest; git push"), runs("make"))
    done = hub.acphub("run", "--name", "a", "--policy", "night", script)
    assert done.returncode == 4
    assert "Allowed by policy:night (pytest): pytest -q" in done.stdout
    assert "Denied by policy:night (git push): pytest; git push" in done.stdout
    assert answers(hub) == ["yes", "no"]

    hub.configure(tables=NIGHT.replace('"pytest"', '"make"'))
    hub.restart()
    [policy] = [
        it
        for it in map(json.loads, hub.acphub("set", "a", "policy=night", "--json").stdout.split())
        if it["id"] == "policy"
    ]
    assert policy["choices"][-1] == "night"
    hub.acphub("wait", "a", check=True)
    assert answers(hub) == ["yes", "no", "yes"]

    hub.configure()
    assert hub.acphub("send", "a", steps(runs("make"))).returncode == 4


def test_an_unknown_policy_is_refused_with_the_choices(hub):
    hub.configure(tables=NIGHT)
    done = hub.acphub("run", "--policy", "nihgt", "hello")
    assert done.returncode == 2 and "deny-all, night" in done.stderr
    with blocking.connect(home=hub.home.root) as client:
        assert not [*client.sessions()]
        with pytest.raises(RpcError, match="no policy named"):
            client.new_session().set_policy("")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[policies.night]\nallow = ["git *"]', "policies.night.*leading words"),
        ('[policies.night]\nallow = "pytest"', "policies.night.allow"),
        ("[policies.night]\nalow = []", "policies.night.alow"),
        ("[policies.ask]", "policies.ask"),
        ('[agents.codex]\npolicy = "night"', "agents.codex.policy"),
    ],
)
def test_a_mistake_in_a_policy_names_its_key(tmp_path, text, complaint):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        read_config(tmp_path / "config.toml")

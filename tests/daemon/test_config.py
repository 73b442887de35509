import re

import pytest

from acphub.daemon.config import ConfigError, read_config
from tests.support.raw import Failed

GOOD = 'default_agent = "mine"\n\n[agents.mine]\ncommand = ["sh"]\nenv = { NAME = "é" }\n'


@pytest.mark.parametrize(
    "content", [GOOD.encode(), GOOD.encode("utf-8-sig"), GOOD.replace("\n", "\r\n").encode()]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "config.toml").write_bytes(content)
    launch = read_config(path).settings.registry.launch(None, {"PATH": "/bin"})
    assert (launch.name, launch.env["NAME"]) == ("mine", "é")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('defaultagent = "x"', "`defaultagent`: there is no such setting"),
        ('default_agent = "x"', "`default_agent`: There is no agent named 'x'"),
        ('[agents.a]\ncommand = "sh"', "`agents.a.command`: Expected `array`, got string"),
        ('[agents.a]\ncomand = ["sh"]', "`agents.a.comand`: there is no such setting"),
        ('[agents.a]\ncommand = ["sh"]\nenv = { N = 1 }', "`agents.a.env`: Expected string"),
        ('[agents.a]\npolicy = "yes"', "`agents.a.policy`"),
        ("[agents.a]", "`agents.a` needs `command`, `url` or `extends`"),
        ("[limits]\nidle_seconds = 0", "`limits.idle_seconds`"),
        ('[network]\nhost = "0.0.0.0"', "`network`: host '0.0.0.0' is beyond loopback"),
        ("\nnotify = [oops]", "line 2"),
        ("a = " + "[" * 5000, "config.toml"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_its_key(tmp_path, content, message):
    (path := tmp_path / "config.toml").write_text(content)
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_config(path)


def test_another_encoding_is_refused_with_advice(tmp_path):
    (path := tmp_path / "config.toml").write_text(GOOD, encoding="utf-16")
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        read_config(path)


async def test_a_mistake_made_while_the_hub_runs_spares_running_sessions(hub):
    client = await hub.connect()
    session = await client.new()
    hub.configure(top="notifi = 1")
    with pytest.raises(Failed, match="`notifi`"):
        await client.new()
    assert await client.prompt(session, "still here") == ["still here"]
    hub.configure()
    assert await client.new() != session

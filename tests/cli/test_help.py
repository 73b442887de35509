import shlex
import subprocess
import sys
from itertools import takewhile

import click
import pytest

from acphub.cli.main import COMMANDS, cli


def walk(command, path):
    yield path, command
    if isinstance(command, click.Group):
        for name, child in command.commands.items():
            yield from walk(child, f"{path} {name}")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example_whose_options_exist(name):
    for path, command in walk(cli.get_command(click.Context(cli), name), f"acphub {name}"):
        examples = [line for line in command.epilog.splitlines() if path in line]
        assert examples, path
        if isinstance(command, click.Group):
            continue
        known = {flag for it in command.params for flag in (*it.opts, *it.secondary_opts)}
        for line in examples:
            words = shlex.split(
                line.replace('"$(', "").replace(')"', "").split(path)[1].split("|")[0]
            )
            options = takewhile("--".__ne__, words)
            assert {word for word in options if word.startswith("--")} <= known


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("sessions.prompting", "aiohttp apsw rich prompt_toolkit psutil"),
        ("acp", "aiohttp apsw rich prompt_toolkit psutil"),
        ("sessions.listing", "asyncio"),
        ("admin.lifecycle", "asyncio"),
    ],
)
def test_everyday_commands_import_nothing_heavy(module, heavy):
    code = f"import sys, acphub.cli.main, acphub.cli.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(heavy.split()) & set(loaded)

"""The manual's links resolve, and it names every part of the interface."""

import re
from pathlib import Path
from typing import get_args

import click
import msgspec
import pytest

from acphub.agents.settings import AgentSettings
from acphub.cli.main import COMMANDS, cli
from acphub.hub.settings import Limits
from acphub.protocol.events import Event
from acphub.protocol.methods import TRAITS
from acphub.protocol.rows import Row
from acphub.rules.named import Rules
from acphub.transport.settings import NetworkSettings
from acphub.workspace.settings import CheckpointSettings, WorktreeSettings

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def words(*names):
    pages = [CHECKOUT / f"docs/{name}.md" for name in names] or CHECKOUT.glob("docs/*.md")
    return {word for page in pages for word in re.findall(r"[\w-]+", page.read_text())}


def fields(*kinds):
    return {field.encode_name for kind in kinds for field in msgspec.structs.fields(kind)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


def test_every_command_and_option_is_named():
    known = words()
    commands = [cli.get_command(click.Context(cli), name) for name in COMMANDS]
    commands += [child for each in commands for child in getattr(each, "commands", {}).values()]
    options = [it for each in commands for it in each.params if isinstance(it, click.Option)]
    assert set(COMMANDS) - known == set()
    assert [it.opts for it in options if not it.hidden and known.isdisjoint(it.opts)] == []


def test_every_setting_is_named():
    tables = (AgentSettings, Limits, Rules, NetworkSettings, CheckpointSettings, WorktreeSettings)
    assert fields(*tables) - words() == set()


def test_every_method_is_named():
    ours = {method.rpartition("/")[2] for method in TRAITS if method.startswith("_acphub/")}
    assert ours - words("extensions", "fleet", "import", "search", "web", "worktrees") == set()


def test_every_event_and_field_of_a_row_is_named():
    events = get_args(Event)
    names = fields(Row, *events) | {kind.__struct_config__.tag for kind in events}
    assert names - words("extensions") == set()

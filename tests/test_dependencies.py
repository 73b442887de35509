"""The package declares what it imports, and commands load only what they use."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.support.kit import CHECKOUT

HEAVY = {
    *("aiohttp", "genai_prices", "h11", "h2", "hyperscan", "nats", "prompt_toolkit"),
    *("pywebpush", "tree_sitter", "uvloop", "watchfiles", "websockets"),
}


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def declared():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].values()
    return {name_of(each) for group in (project["dependencies"], *extras) for each in group}


def test_the_dependencies_are_what_the_package_imports():
    modules = set()
    for path in (CHECKOUT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    owners = packages_distributions()
    outside = modules - sys.stdlib_module_names - {"acphub"}
    assert {name_of(owners.get(module, [module])[0]) for module in outside} == declared()


def test_each_dependency_has_a_tested_version():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    assert declared() <= {name_of(line) for line in lines if not line.startswith("#")}


@pytest.mark.parametrize("command", ["ls", "run", "show", "search", "usage", "status", "acp"])
def test_a_command_starts_without_heavy_libraries(command):
    start = [sys.executable, "-X", "importtime", "-m", "acphub", command, "--help"]
    log = subprocess.run(start, capture_output=True, text=True, check=True).stderr
    assert not HEAVY & {line.rpartition("|")[2].strip() for line in log.splitlines()}

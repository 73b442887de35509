"""What a named policy allows, denies and leaves to a person."""

import os
import subprocess
import sys
from random import Random

import pytest

from acphub.protocol.permissions import ELICIT, REQUEST_PERMISSION
from acphub.rules.named import Place, Rules
from acphub.rules.policies import decide
from acphub.rules.requests import Question
from fuzz import rules as fuzzed

NIGHT = Rules(
    allow=("pytest", "git", "tail", "ls", "test", "source .venv/bin/activate"),
    deny=("git push", "rm"),
    allow_edits=(".", ".github/ISSUE_TEMPLATE", "~/notes"),
    deny_edits=("migrations",),
    allow_tools=("acphub",),
    deny_tools=("acphub/start",),
)
OPTIONS = [
    {"optionId": "always", "kind": "allow_always"},
    {"optionId": "yes", "kind": "allow_once"},
    {"optionId": "no", "kind": "reject_once"},
]


def decided(call, policies=("night",), folder="/project", options=OPTIONS):
    question = Question(REQUEST_PERMISSION, {"toolCall": call, "options": options})
    decision = decide(policies, question, {"night": NIGHT}, Place(folder, "/me", os.path.realpath))
    return decision and (decision.result["outcome"]["optionId"], decision.rule)


def command(text, **more):
    return {"kind": "execute", "rawInput": {"command": text, **more}}


def edit(*paths):
    return {"kind": "edit", "locations": [{"path": str(path)} for path in paths]}


def remark(text):
    return {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("pytest", "pytest"),
        ("pytest -k 'a or $(b)' --tb=short tests/é.py::x 2>&1 | tail -n 5", "pytest, tail"),
        ('git diff HEAD~1 HEAD^ && git log --grep "a\\|b"; ls >/dev/null\n', "git, ls"),
        ("'git' sta\\tus ||\n  ls", "git, ls"),
        ("source .venv/bin/activate && pytest", "source .venv/bin/activate, pytest"),
    ],
)
def test_plain_commands_are_allowed_once(line, rule):
    assert decided(command(line)) == ("yes", rule)


@pytest.mark.parametrize(
    "line",
    [
        *["", " ", "lsof", "./ls", "pytest; curl x", "pytest | sh", "pytest\ncurl x", "(pytest)"],
        *["ls $(x)", "ls `x`", 'ls "$(x)"', "ls <(x)", "ls $X", "ls ${x:-`x`}", "ls $'\\x41'"],
        *["ls > a", "ls >> a", "ls < a", "ls &> a", "ls >& a", "ls >/dev/null2", "ls <<< a"],
        *["A=1 pytest", "A=1; pytest", "pytest &", "ls <<E\n`x`\nE", "ls 'a", "ls &&", "! ls"],
        *["ls *", "ls {a,b}", "ls ~", "ls a=~", "ls # x", "ls\rx", "ls \x00", "ls " + "a" * 5000],
        *["git pu\\\nsh", "git 2>&1 push", "git -C . push", "git pus[h]", "git rm a"],
        *["test -v 'a[$(x)]'", "source .venv/bin/activate x", "ls() { x; }; ls"],
    ],
)
def test_anything_else_is_asked(line):
    assert decided(command(line)) is None


@pytest.mark.parametrize(
    "line",
    ["git push", "pytest && git 'push' -f", "A=1 git push", "ls $(git push)", "/bin/git push $R"],
)
def test_a_deny_wins_wherever_its_command_stands(line):
    assert decided(command(line)) == ("no", "git push")
    assert decided(command(line, run_in_background=True)) == ("no", "git push")


@pytest.mark.parametrize(
    "call",
    [
        command("pytest", additionalPermissions={"network": True}),
        command("pytest", url="https://example.invalid"),
        command("pytest", dangerouslyDisableSandbox=True),
        command("pytest", run_in_background=True),
        command("pytest", cwd="/elsewhere"),
        command("pytest") | {"locations": [{"path": "/project/../etc"}]},
        command("pytest") | remark("socks5Tcp access to example.invalid"),
        command("pytest") | {"kind": "other"},
        {"kind": "execute", "title": "pytest"},
        {"kind": "execute", "title": "pytest", "toolCallId": "run_shell_command_1"}
        | remark("[current working directory /project] [background]"),
        {"kind": "edit", "title": "/project/a"},
        {"kind": "fetch"},
        {"kind": ["execute"], "rawInput": 1, "locations": 2, "content": 3},
    ],
)
def test_a_request_for_more_than_the_command_is_asked(call):
    assert decided(call) is None


def test_each_agents_shape_of_a_command():
    claude = command("pytest", description="Test", timeout=9, run_in_background=False)
    gemini = {"kind": "execute", "title": "pytest", "toolCallId": "run_shell_command__1"}
    for call in (
        claude | remark("Test"),
        command("pytest", cwd="/project/sub"),
        command(["pytest", "a b"]),
        gemini | remark("[current working directory /project] (Test)"),
    ):
        assert decided(call) == ("yes", "pytest")


def test_edits_go_by_where_the_files_really_are(tmp_path):
    (tmp_path / "project/migrations").mkdir(parents=True)
    (tmp_path / "project/out").symlink_to(tmp_path)
    (tmp_path / "project/alias").symlink_to("migrations")
    (tmp_path / "link").symlink_to("project")

    def verdict(*paths):
        return decided(edit(*paths), folder=str(tmp_path / "link"))

    assert verdict(tmp_path / "project/a.py", "src/new/b.py") == ("yes", "edits in .")
    assert verdict("/me/notes/a") == ("yes", "edits in ~/notes")
    assert verdict(".github/ISSUE_TEMPLATE/a.md") == ("yes", "edits in .github/ISSUE_TEMPLATE")
    for denied in ("migrations/1.sql", "alias/1.sql", "src/../Migrations/1.sql"):
        assert verdict("a.py", denied) == ("no", "edits in migrations")
    for asked in ("../a", "out/a", tmp_path / "project2/a", ".git/config", "a/.env", "a\0", "~/a"):
        assert verdict("a.py", asked) is None
    moved = {"kind": "edit", "rawInput": {"files": [{"filePath": "a", "movePath": "/etc/a"}]}}
    assert decided(moved) is None


@pytest.mark.parametrize(
    ("server", "tool", "expected"),
    [
        ("acphub", "read", ("yes", "tool acphub")),
        ("acphub", "start", ("no", "tool acphub/start")),
        ("acphub2", "read", None),
    ],
)
def test_mcp_tools_go_by_server_and_name(server, tool, expected):
    claude = {"claudeCode": {"toolName": f"mcp__{server}__{tool}", "mcpServer": {"name": server}}}
    gemini = {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}
    assert decided({"_meta": claude}) == decided({"_meta": gemini}) == expected
    assert decided({"kind": "other", "title": f"{server}: {tool}"}) is None


def test_rules_never_allow_for_good_nor_answer_a_form():
    assert decided(command("pytest"), options=OPTIONS[:1]) is None
    assert decided(command("pytest"), ["allow-all"], options=OPTIONS[:1]) == ("always", None)
    assert decide(["night"], Question(ELICIT, {}), {"night": NIGHT}, Place("/", "/", str)) is None


def test_the_strictest_of_several_policies_decides():
    assert decided(command("pytest"), ["allow-all", "night"]) == ("yes", None)
    assert decided(command("curl"), ["allow-all", "night"]) is None
    assert decided(command("rm a"), ["ask", "night"]) == ("no", "rm")
    assert decided(command("pytest"), ["night", "gone"]) is None


@pytest.mark.parametrize("rule", ["", "git *", "Bash(git:*)", "a && b", "'open", "$EDITOR"])
def test_a_rule_that_could_never_match_is_refused(rule):
    with pytest.raises(ValueError, match="not the leading words"):
        Rules(deny=(rule,))


def test_bash_runs_only_what_was_allowed():
    random = Random(7)
    lines = {line for _ in range(6000) if fuzzed.is_allowed(line := fuzzed.random_line(random))}
    assert len(lines) > 200
    for line in lines:
        fuzzed.check(line.encode())


def test_the_parser_is_loaded_only_for_a_command():
    code = "import sys, acphub.rules.policies; print('tree_sitter' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

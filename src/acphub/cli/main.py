"""The table of commands. A command's module is imported only when that command runs."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

import click

from acphub import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Section -> command -> ("module:attribute" in this package, summary).
_SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Start here": {
        "up": ("admin.lifecycle:up", "Start the hub and say how to reach it."),
        "run": ("sessions.prompting:run", "Start a session and stream one turn."),
        "acp": ("acp:acp", "Speak ACP on stdio, for an editor."),
        "mcp": ("mcp:mcp", "Speak MCP on stdio, for an agent."),
        "open": ("admin.web:open_", "Open the web page."),
    },
    "Sessions": {
        "ls": ("sessions.listing:ls", "List sessions."),
        "info": ("sessions.listing:info", "Describe a session."),
        "show": ("sessions.show:show", "Print a session's conversation."),
        "send": ("sessions.prompting:send", "Prompt a session and stream the turn."),
        "attach": ("sessions.attach:attach", "Chat with a session."),
        "wait": ("sessions.turns:wait", "Wait for sessions to finish their turns."),
        "cancel": ("sessions.turns:cancel", "Cancel the running turn."),
        "queue": ("sessions.turns:queue", "List or withdraw waiting prompts."),
        "set": ("sessions.settings:set_", "Change the mode, model, options or policy."),
        "rename": ("sessions.manage:rename", "Name or retitle a session."),
        "fork": ("sessions.forking:fork", "Branch a session, or hand it to another agent."),
        "seen": ("sessions.inbox:seen", "Take the unread mark off sessions."),
        "archive": ("sessions.inbox:archive", "Hide sessions from the default lists."),
        "close": ("sessions.manage:close", "Stop a session's agent and keep its history."),
        "rm": ("sessions.remove:rm", "Delete sessions."),
    },
    "Changes": {
        "diff": ("sessions.changes:diff", "Print what a session changed."),
        "undo": ("sessions.changes:undo", "Put back the files that a turn changed."),
        "apply": ("sessions.changes:apply", "Bring a worktree's changes into the checkout."),
    },
    "Permissions": {
        "pending": ("sessions.permissions:pending", "List the requests that wait for a person."),
        "allow": ("sessions.permissions:allow", "Allow a request."),
        "deny": ("sessions.permissions:deny", "Deny a request."),
    },
    "History": {
        "import": ("history.imports:import_", "Import the agents' own transcripts."),
        "search": ("history.search:search", "Search all sessions."),
        "usage": ("history.usage:usage", "Add up tokens and dollars."),
        "export": ("history.export:export", "Write a session to a file."),
    },
    "The hub": {
        "status": ("admin.lifecycle:status", "Say whether the hub runs, and where."),
        "stop": ("admin.lifecycle:stop", "Stop the hub and its agents."),
        "restart": ("admin.lifecycle:restart", "Restart the hub; agents go on working."),
        "serve": ("admin.serve:serve", "Run the hub in the foreground."),
        "logs": ("admin.logs:logs", "Print the hub's log."),
        "agents": ("admin.agents:agents", "List the agents, or add one from the ACP registry."),
        "token": ("admin.tokens:token", "Print the owner's token, or manage others."),
        "backup": ("admin.backup:backup", "Copy the store while the hub runs."),
        "restore": ("admin.backup:restore", "Bring a backup back."),
        "doctor": ("admin.doctor:doctor", "Check the installation."),
        "fleet": ("admin.fleet:fleet", "Share sessions between machines."),
        "completion": ("completion:completion", "Print the shell's completion script."),
    },
    "Testing ACP tools": {
        "stress": ("stress:stress", "Stress a hub or another ACP bridge."),
        "demo-agent": ("stress:demo_agent", "Run the demo agent on stdio."),
    },
}
COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}
_HIDDEN = {"pipe": "acp:pipe"}

_EPILOG = """\b
Examples:
  acphub up
  acphub run --agent demo "Fix the failing test"
  acphub COMMAND --help

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 timed out, 4 waiting for a permission.
"""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        place = COMMANDS[cmd_name][0] if cmd_name in COMMANDS else _HIDDEN.get(cmd_name)
        if place is None:
            return None
        module, attribute = place.split(":")
        command: click.Command = getattr(import_module(f"acphub.cli.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), entry[1]) for name, entry in section.items()]
                )

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    cls=_LazyGroup,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="acphub %(version)s")
def cli() -> None:
    """Keep coding agents' sessions alive, and reach them from any editor, terminal or browser."""
    # The command's modules are loaded by now, and their objects live until exit.
    gc.freeze()
    gc.set_threshold(100_000)  # Commands make many objects and few cycles.
    gc.enable()


def main() -> None:
    gc.disable()  # Collecting during imports frees nothing and slows every start.
    cli(prog_name="acphub")

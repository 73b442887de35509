"""`acphub completion`."""

import click
from click.shell_completion import get_completion_class

from acphub.cli.common import command


@command(
    'eval "$(acphub completion bash)"    # in ~/.bashrc',
    'eval "$(acphub completion zsh)"     # in ~/.zshrc, after compinit',
    "acphub completion fish > ~/.config/fish/completions/acphub.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, options, sessions and agents."""
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(ctx.find_root().command, {}, "acphub", "_ACPHUB_COMPLETE").source())

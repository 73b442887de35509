"""The stress kit's commands."""

from acphub.cli.common import command


@command(
    "acphub run --agent demo /help", "websocketd --port=8080 acphub demo-agent", name="demo-agent"
)
def demo_agent() -> None:
    """Run the demo agent on stdio.

    It needs no key and no network, and changes no file. It answers a prompt with a scripted turn,
    and plays the stress workloads as slash commands; prompt it with /help to list them.
    """
    from acphub.stress.demo.agent import serve_stdio

    serve_stdio()

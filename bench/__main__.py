"""Run benchmarks, and print each figure with its target and verdict."""

import tempfile
from importlib import import_module
from pathlib import Path

import click
import msgspec

from acphub.stress.scratch import unwind_on_termination
from bench import publish, results
from bench.figures import Figure, cells
from bench.harness import Bench, Missing, Wrong

HEADLINE = ("streaming", "reopen", "next_session", "bulk")
USUAL = (
    *HEADLINE,
    "framer",
    "relay",
    "version2",
    "sse",
    "clients",
    "idle",
    "imports",
    "search",
    "checkpoints",
    "changes_view",
    "web",
    "fleet",
)
ON_DEMAND = ("everything", "untuned", "tenfold", "limits", "soak")
FEATURES = tuple(f"features.{it}" for it in ("inbox", "turns", "prompts", "changes", "worktrees"))
_SETS = {"headline": HEADLINE, "features": FEATURES}
_NAMES = click.Choice([*_SETS, *USUAL, *ON_DEMAND, *FEATURES])


@click.command(
    epilog=f"Without NAMES: {', '.join(USUAL)}. `headline` is the first {len(HEADLINE)} of those. "
    f"On demand: {', '.join(ON_DEMAND)}, and `features`, which is {', '.join(FEATURES)}."
)
@click.argument("names", nargs=-1, type=_NAMES, metavar="[NAMES]...")
@click.option("--repeats", type=click.IntRange(1), default=3, help="Runs behind each median.")
@click.option("--minutes", type=click.FloatRange(1), default=20, help="How long `soak` runs.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a figure.")
@click.option("--save", is_flag=True, help="Update bench/results.json and docs/performance.md.")
def main(names: tuple[str, ...], repeats: int, minutes: float, as_json: bool, save: bool) -> None:
    """Measure acphub beside its peers. Exits with 1 if a target is missed or a run goes wrong."""
    unwind_on_termination()
    passed = True
    chosen = [each for name in names for each in _SETS.get(name, [name])]
    for name in chosen or USUAL:
        module = import_module(f"bench.{name}")
        title = (module.__doc__ or name).splitlines()[0]
        click.secho(f"\n{name}: {title}", bold=True, err=as_json)
        figures = []
        try:
            with tempfile.TemporaryDirectory(prefix="acphub-bench-") as folder:
                for figure in module.run(Bench(Path(folder), repeats, minutes)):
                    figures.append(figure)
                    click.echo(_json(name, figure) if as_json else _line(figure))
        except Missing as error:
            click.secho(f"  skipped: {error}", fg="yellow", err=True)
        except Wrong as error:
            click.secho(f"  FAILED: {error}", fg="red", err=True)
            passed = False
        else:
            if save:
                results.save(name, results.result_of(title, repeats, figures))
        passed &= all(figure.met is not False for figure in figures)
    if save:
        publish.publish()
    raise SystemExit(0 if passed else 1)


def _json(name: str, figure: Figure) -> bytes:
    return msgspec.json.encode({"benchmark": name, **msgspec.to_builtins(figure)})


def _line(figure: Figure) -> str:
    *columns, verdict = cells(figure)
    line = "  {:<50} {:>10}  {:<30} {:<15} {:<17} ".format(*columns)
    line += click.style(verdict, fg="green" if figure.met else "red") if verdict else ""
    return line.rstrip() + (f"\n      {figure.note}" if figure.note else "")


if __name__ == "__main__":
    main()

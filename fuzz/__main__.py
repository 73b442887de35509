"""Run a fuzz target under atheris."""

import tempfile
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from random import Random

import click

from fuzz.mutation import mutate_json

_HELPERS = {"__main__", "journals", "mutation"}
TARGETS = sorted({module.name for module in iter_modules([str(Path(__file__).parent)])} - _HELPERS)
_MAX_INPUT_BYTES = 32 * 1024


def _list_targets(context: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        click.echo("\n".join(TARGETS))
        context.exit()


@click.command()
@click.argument("target", type=click.Choice(TARGETS))
@click.argument("samples", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True)
@click.option("--replay", is_flag=True, help="Only check SAMPLES, such as a saved crash.")
@click.option(
    "--list", is_flag=True, expose_value=False, callback=_list_targets, help="Name the targets."
)
def main(target: str, samples: tuple[Path, ...], seconds: int, replay: bool) -> None:
    """Fuzz one parser, starting from its seeds and from SAMPLES.

    An input that breaks it is saved in the temporary folder, under the name that is printed.
    """
    inputs = [sample.read_bytes() for sample in samples]
    if replay:
        for data in inputs:
            import_module(f"fuzz.{target}").check(data)
        return
    try:
        atheris = import_module("atheris")
    except ImportError:
        raise click.ClickException("Fuzzing needs atheris: pip install atheris") from None
    with atheris.instrument_imports(include=["acphub"]):
        module = import_module(f"fuzz.{target}")

    def mutate(data: bytes, limit: int, seed: int) -> bytes:
        random = Random(seed)
        changed = mutate_json(data, random) if random.random() < 0.6 else None
        return changed if changed and len(changed) <= limit else bytes(atheris.Mutate(data, limit))

    # libFuzzer ends the process itself, so the corpus stays, for the next run to build on.
    corpus = Path(tempfile.gettempdir(), f"acphub-fuzz-{target}")
    corpus.mkdir(mode=0o700, exist_ok=True)
    for number, data in enumerate([*module.SEEDS, *inputs]):
        (corpus / f"seed-{number}").write_bytes(data)
    limits = [f"-max_total_time={seconds}", f"-max_len={_MAX_INPUT_BYTES}", "-timeout=10"]
    options = ["fuzz", str(corpus), f"-artifact_prefix={corpus}-", *limits]
    atheris.Setup(options, module.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

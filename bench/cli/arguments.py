"""The options that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

LOCAL = Path("results/local")
Methods = Annotated[str | None, Option(help="Names, or file.py:Class, with commas between.")]
Scale = Annotated[str | None, Option(help="paper, medium, small or smoke.")]
Seeds = Annotated[str | None, Option(help="How many training seeds, or a range such as 100-109.")]
Reference = Annotated[str | None, Option(help="The method that gains are over. [default: sgd]")]
Data = Annotated[str | None, Option(help="builtin, d4rl, minari, hub, generated or a folder.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings; --set wins over it.")]
Out = Annotated[Path, Option(help="Results go to OUT/<experiment>.")]
Workers = Annotated[int | None, Option(help="Jobs at a time. [default: all cores]")]
Backend = Annotated[str, Option(help="local or slurm.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show jobs, steps, disk and memory, and stop.")]
Results = Annotated[Path, Argument(help="An experiment's folder, or a folder of those.")]


def run_with(experiments: list[Any], arguments: dict[str, Any]) -> None:
    """Run the experiments with those of a command's arguments that are options of a run."""
    from ..pipeline import run_experiments
    from ..plan.options import Options
    from .overviews import show_dry_run

    given = {k: v for k, v in arguments.items() if k in Options.__annotations__ and v is not None}
    options = Options(**given)
    if options.dry_run:
        show_dry_run(experiments, options)
    elif not run_experiments(experiments, options):
        raise typer.Exit(1)

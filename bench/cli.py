"""The `sewa` command. Libraries are imported inside the commands, so that --help is instant."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="A reproducible benchmark of weight averaging.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

LOCAL = Path("results/local")
Methods = Annotated[str | None, Option(help="Names, or file.py:Class, with commas between.")]
Scale = Annotated[str | None, Option(help="paper, small or smoke.")]
Seeds = Annotated[int | None, Option(help="How many training seeds.")]
Data = Annotated[str | None, Option(help="builtin, d4rl, minari, hub, generated or a folder.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings; --set wins over it.")]
Out = Annotated[Path, Option(help="Results go to OUT/<experiment>.")]
Workers = Annotated[int | None, Option(help="Jobs at a time. [default: all cores]")]
Backend = Annotated[str, Option(help="local or slurm.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show jobs, steps, disk and memory, and stop.")]
Results = Annotated[Path, Argument(help="An experiment's folder, or a folder of those.")]


def _run(experiments: list[Any], arguments: dict[str, Any]) -> None:
    from .commands import run_experiments
    from .options import Options

    given = {k: v for k, v in arguments.items() if k in Options.__annotations__ and v is not None}
    if not run_experiments(experiments, Options(**given)):
        raise typer.Exit(1)


@app.command("list")
def list_everything(task: Annotated[str | None, Argument()] = None) -> None:
    """Show the tasks, methods and experiments, or one task's settings at each scale."""
    from .overviews import show_catalog, show_task

    if task:
        show_task(task)
    else:
        show_catalog()


@app.command()
def reproduce(
    experiments: Annotated[list[str], Argument(help="table2, figure3, ...; see `sewa list`.")],
    tasks: Annotated[str | None, Option(help="Only these, with commas between.")] = None,
    methods: Methods = None,
    scale: Scale = None,
    seeds: Seeds = None,
    data: Data = None,
    assignments: Set = None,
    config: Config = None,
    out: Out = LOCAL,
    workers: Workers = None,
    backend: Backend = "local",
    dry_run: DryRun = False,
) -> None:
    """Rebuild tables and figures of the papers."""
    from .experiments import find_experiments
    from .values import names

    found = [one for name in experiments for one in find_experiments(name, names(tasks))]
    _run(found, locals())


@app.command()
def run(
    task: str,
    methods: Methods = None,
    scale: Scale = None,
    seeds: Seeds = None,
    data: Data = None,
    assignments: Set = None,
    config: Config = None,
    out: Out = LOCAL,
    workers: Workers = None,
    backend: Backend = "local",
    dry_run: DryRun = False,
) -> None:
    """Compare methods on one task."""
    from .options import ad_hoc

    _run([ad_hoc(task)], locals())


@app.command()
def sweep(
    task: str,
    grid: Annotated[list[str], Option(metavar="KEY=A,B,..", help="An axis; repeat it for more.")],
    methods: Methods = None,
    scale: Scale = None,
    seeds: Seeds = None,
    data: Data = None,
    assignments: Set = None,
    config: Config = None,
    out: Out = LOCAL,
    workers: Workers = None,
    backend: Backend = "local",
    dry_run: DryRun = False,
) -> None:
    """Vary t, M, k, K, max_iteration or any other setting on one task."""
    from .options import ad_hoc

    _run([ad_hoc(task, grid)], locals())


@app.command()
def report(
    folder: Results = LOCAL,
    check: Annotated[bool, Option("--check", help="Only test that the files match.")] = False,
) -> None:
    """Rebuild every table, figure and verdict from records."""
    from .report.build import stale_files, write_report

    if not check:
        pages = write_report(folder)
        print(f"{len(pages)} pages: see {folder / 'README.md'} and {folder / 'report.html'}")
    elif stale := stale_files(folder):
        raise ValueError(f"these don't match their records: {', '.join(map(str, stale))}")


@app.command()
def publish(folder: Results = LOCAL) -> None:
    """Send existing results to Weights & Biases (offline unless logged in)."""
    from . import commands

    commands.publish(folder)


@app.command()
def cache(
    trim: Annotated[bool, Option("--trim", help="Shrink it to its limit now.")] = False,
    clear: Annotated[bool, Option("--clear", help="Empty it. Records are kept.")] = False,
) -> None:
    """Show what the cache holds, or free it."""
    from . import cache, overviews

    if clear:
        cache.clear()
    elif trim:
        cache.trim()
    overviews.show_cache()


@app.command()
def average(
    inputs: Annotated[list[str], Argument(help="Checkpoints, a folder of them, or a glob.")],
    output: Annotated[Path | None, Option("--output", "-o")] = None,
    method: Annotated[str, Option(help="A selector, swa, ema, or file.py:Class.")] = "sewa",
    K: Annotated[int | None, Option("-K", help="How many checkpoints to average.")] = None,
    k: Annotated[int | None, Option("-k", help="Choose among the last k only.")] = None,
    objective: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Gives model, batches and loss.")
    ] = None,
    assignments: Set = None,
    ema: Annotated[bool, Option("--ema", help="Read the stored EMA weights.")] = False,
    keep_order: Annotated[bool, Option("--keep-order", help="They are oldest first.")] = False,
    force: Annotated[bool, Option("--force", help="Replace an existing output.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and problems.")] = False,
) -> None:
    """Average your own checkpoints."""
    from .average_command import average_files
    from .values import read_assignments

    settings = read_assignments(assignments or []) | ({} if K is None else {"K": K})
    switches = {"ema": ema, "keep_order": keep_order, "force": force, "dry_run": dry_run}
    average_files(inputs, output, method, settings, k=k, objective=objective, **switches)


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    print(f"sewa: warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"sewa: {' '.join(str(error).split())}")

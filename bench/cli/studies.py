"""The commands that run studies: `reproduce`, `run` and `sweep`."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from . import options


def reproduce(
    experiments: Annotated[list[str], Argument(help="table2, figure3, .. or FILE.py:NAME.")],
    tasks: Annotated[str | None, Option(help="Only these, with commas between.")] = None,
    methods: options.Methods = None,
    scale: options.Scale = None,
    seeds: options.Seeds = None,
    data: options.Data = None,
    assignments: options.Set = None,
    config: options.Config = None,
    out: options.Out = options.LOCAL,
    workers: options.Workers = None,
    backend: options.Backend = "local",
    dry_run: options.DryRun = False,
    reference: options.Reference = None,
) -> None:
    """Rebuild tables and figures of the papers, or run a study of your own."""
    from ...methods.core.assignments import names
    from ..experiments import find_experiments

    found = []
    for name in experiments:
        found += find_experiments(name, names(tasks))
    _run_with(found, locals())


def run(
    task: str,
    methods: options.Methods = None,
    scale: options.Scale = None,
    seeds: options.Seeds = None,
    data: options.Data = None,
    assignments: options.Set = None,
    config: options.Config = None,
    out: options.Out = options.LOCAL,
    workers: options.Workers = None,
    backend: options.Backend = "local",
    dry_run: options.DryRun = False,
    reference: options.Reference = None,
) -> None:
    """Compare methods on a task, or on several with commas between."""
    from ..plan.options import ad_hoc

    _run_with([ad_hoc(task)], locals())


def sweep(
    task: str,
    grid: Annotated[list[str], Option(metavar="KEY=A,B,..", help="An axis; repeat it for more.")],
    methods: options.Methods = None,
    scale: options.Scale = None,
    seeds: options.Seeds = None,
    data: options.Data = None,
    assignments: options.Set = None,
    config: options.Config = None,
    out: options.Out = options.LOCAL,
    workers: options.Workers = None,
    backend: options.Backend = "local",
    dry_run: options.DryRun = False,
    reference: options.Reference = None,
) -> None:
    """Vary t, M, k, K, max_iteration or any other setting on one or more tasks."""
    from ..plan.options import ad_hoc

    _run_with([ad_hoc(task, grid)], locals())


def _run_with(experiments: list[Any], arguments: dict[str, Any]) -> None:
    """Run the experiments with those of a command's arguments that are options of a run."""
    from ..pipeline import run_experiments
    from ..plan.options import Options
    from .dry_run import show_dry_run

    given = {}
    for name, value in arguments.items():
        if name in Options.__annotations__ and value is not None:
            given[name] = value
    chosen = Options(**given)
    if chosen.dry_run:
        show_dry_run(experiments, chosen)
    elif not run_experiments(experiments, chosen):
        raise Exit(1)

"""The commands that run studies: `reproduce`, `run` and `sweep`."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from .options import OfAStudy, with_groups


@with_groups
def reproduce(
    experiments: Annotated[list[str], Argument(help="table2, figure3, .. or FILE.py:NAME.")],
    *,
    tasks: Annotated[str | None, Option(help="Only these, with commas between.")] = None,
    study: OfAStudy,
) -> None:
    """Rebuild tables and figures of the papers, or run a study of your own."""
    from ...methods.core.assignments import names
    from ..experiments import find_experiments

    found = []
    for name in experiments:
        found += find_experiments(name, names(tasks))
    _run_with(found, study, tasks)


@with_groups
def run(task: str, study: OfAStudy) -> None:
    """Compare methods on a task, or on several with commas between."""
    from ..plan.options import ad_hoc

    _run_with([ad_hoc(task)], study)


@with_groups
def sweep(
    task: str,
    grid: Annotated[list[str], Option(metavar="KEY=A,B,..", help="An axis; repeat it for more.")],
    study: OfAStudy,
) -> None:
    """Vary t, M, k, K, max_iteration or any other setting on one or more tasks."""
    from ..plan.options import ad_hoc

    _run_with([ad_hoc(task, grid)], study)


def _run_with(experiments: list[Any], study: OfAStudy, tasks: str | None = None) -> None:
    from ..pipeline import run_experiments
    from ..plan.options import Options
    from .dry_run import show_dry_run

    given = {name: value for name, value in vars(study).items() if value is not None}
    chosen = Options(tasks=tasks, **given)
    if chosen.dry_run:
        show_dry_run(experiments, chosen)
    elif not run_experiments(experiments, chosen):
        raise Exit(1)

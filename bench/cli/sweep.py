"""`sewa sweep`."""

from typing import Annotated

from typer import Option

from .arguments import (
    LOCAL,
    Backend,
    Config,
    Data,
    DryRun,
    Methods,
    Out,
    Reference,
    Scale,
    Seeds,
    Set,
    Workers,
    run_with,
)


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
    reference: Reference = None,
) -> None:
    """Vary t, M, k, K, max_iteration or any other setting on one or more tasks."""
    from ..plan.options import ad_hoc

    run_with([ad_hoc(task, grid)], locals())

"""`sewa reproduce`."""

from typing import Annotated

from typer import Argument, Option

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


def reproduce(
    experiments: Annotated[list[str], Argument(help="table2, figure3, .. or FILE.py:NAME.")],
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
    reference: Reference = None,
) -> None:
    """Rebuild tables and figures of the papers, or run a study of your own."""
    from ..experiments import find_experiments
    from ..spec.values import names

    found = [one for name in experiments for one in find_experiments(name, names(tasks))]
    run_with(found, locals())

"""`sewa run`."""

from .arguments import (
    LOCAL,
    Backend,
    Config,
    Data,
    DryRun,
    Methods,
    Out,
    Scale,
    Seeds,
    Set,
    Workers,
    run_with,
)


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
    from ..plan.options import ad_hoc

    run_with([ad_hoc(task)], locals())

"""`sewa run`."""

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
    reference: Reference = None,
) -> None:
    """Compare methods on a task, or on several with commas between."""
    from ..plan.options import ad_hoc

    run_with([ad_hoc(task)], locals())

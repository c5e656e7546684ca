"""The commands for users' checkpoints: `compare`, `average` and `soup`.

Each reads its options, calls the function of the same name in `sewa.methods`, and prints. They need
no library but those of `sewa.methods`, typer and tqdm.
"""

from typing import Annotated

from typer import Argument, Option

from .options import Inputs, OfARun, Reports, Shared, with_groups


@with_groups
def compare(
    inputs: Inputs,
    *,
    methods: Annotated[str | None, Option(help="Only these, as in latest,wsm,lawa:K=5.")] = None,
    budget: Annotated[
        float | None,
        Option(
            help="How many times half of the data may be read, or --command may run. "
            "[default: 12; 64 with --methods; 8 for --command]"
        ),
    ] = None,
    run: OfARun,
    reports: Reports,
    shared: Shared,
) -> None:
    """Find the best model that a run's checkpoints can make, and write it."""
    from ... import methods as library
    from ...methods.checkpoints.series import open_series
    from ...methods.core.assignments import names
    from ...methods.posthoc.saved_run import build_method
    from . import printing
    from .requests import Request

    with Request(shared, reports, compares=True).showing_progress() as request:
        request.require_no_method_settings("in --methods, as in lawa:K=5")
        series = open_series(inputs, run.k, run.ema, sort=not run.keep_order)
        for method in names(methods):
            build_method(method, len(series), {})
        if shared.dry_run:
            printing.show_run(series)
            return
        request.require_objective()
        keywords = request.keywords(series)
        request.finish(library.compare(series, names(methods), budget=budget, **keywords).result)


@with_groups
def average(
    inputs: Inputs,
    *,
    method: Annotated[
        str | None,
        Option(help="A name or file.py:Class. [default: a fixed rule; with data, as `compare`]"),
    ] = None,
    K: Annotated[
        int | None,
        Option(
            "-K", help="How many checkpoints the method averages; for ema and swa, their spacing."
        ),
    ] = None,
    best: Annotated[
        int | None, Option(metavar="N", help="Average the N that are best in the metric of --by.")
    ] = None,
    by: Annotated[str | None, Option(metavar="METRIC", help="As the trainer logged it.")] = None,
    run: OfARun,
    shared: Shared,
) -> None:
    """Average the checkpoints of a run."""
    from ... import methods as library
    from ...methods.checkpoints.series import open_series
    from ...methods.posthoc.average import DEFAULT_RULE, require_no_settings
    from ...methods.posthoc.saved_run import build_method
    from . import printing
    from .requests import Request

    compares = method is None and best is None
    with Request(shared, None, compares, has_logged_score=bool(by)).showing_progress() as request:
        series = open_series(inputs, run.k, run.ema, sort=not run.keep_order)
        settings = request.method_settings
        if K is not None:
            settings["K"] = K
        if method is None:
            require_no_settings(settings, allowed=DEFAULT_RULE[1])
        build_method(method or DEFAULT_RULE[0], len(series), settings)
        if shared.dry_run:
            printing.show_run(series)
            return
        if shared.output is None:
            raise ValueError("name the output with -o")
        keywords = request.keywords(series) | settings
        request.finish(library.average(series, method, best=best, by=by, **keywords))


@with_groups
def soup(
    models: Annotated[
        list[str], Argument(help="Fine-tunes of one base: files, folders or hf://ORG/NAME.")
    ],
    *,
    weights: Annotated[
        str | None,
        Option(
            metavar="0.3,0.7", help="The weight of each model. [default: equal, or chosen on data]"
        ),
    ] = None,
    base: Annotated[str | None, Option(help="The model that they were fine-tuned from.")] = None,
    reports: Reports,
    shared: Shared,
) -> None:
    """Average several fine-tunes of one base model."""
    from ... import methods as library
    from ...methods.posthoc.soup import open_ingredients
    from . import printing
    from .requests import Request, numbers

    with Request(shared, reports, compares=not weights).showing_progress() as request:
        request.require_no_method_settings("to `average` and `compare`")
        series = open_ingredients(models, base)
        if shared.dry_run:
            printing.show_run(series)
            return
        if shared.output is None and (weights or not request.source):
            raise ValueError("name the output with -o")
        request.finish(library.soup(series, numbers(weights), **request.keywords(series)))

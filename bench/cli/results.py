"""The commands that work from records: `report`, `export`, `verify` and `publish`."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from . import options

At = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Choose among records: K=10, step=500.")
]


def report(
    folder: options.Results = options.LOCAL,
    check: Annotated[bool, Option("--check", help="Only test that the files match.")] = False,
    reference: options.Reference = None,
) -> None:
    """Rebuild every table, figure and verdict from records."""
    from ..report.build import set_reference, stale_files, write_report

    if check:
        if stale := stale_files(folder):
            raise ValueError(f"these don't match their records: {', '.join(map(str, stale))}")
        return
    if reference:
        set_reference(folder, reference)
    pages = write_report(folder)
    for page in pages:
        if page.view.stale or page.view.disputed:
            for note in page.warnings:
                warnings.warn(f"{page.anchor}: {note}", stacklevel=1)
    print(f"{len(pages)} pages: see {folder / 'README.md'} and {folder / 'report.html'}")


def export(
    folder: options.Results,
    task: Annotated[str, Option(help="As in the record.")],
    method: Annotated[str, Option(help="As in the record.")],
    output: Annotated[Path, Option("--output", "-o", help="A .pt or .safetensors file.")],
    seed: int = 0,
    at: At = None,
    data: options.Data = None,
    force: Annotated[bool, Option("--force", help="Replace the output.")] = False,
) -> None:
    """Write the weights behind a record."""
    from ...methods.core.assignments import read_assignments
    from ..plan.cells import jobs_for
    from ..plan.retracing import cell_behind, find_record
    from ..run import cache, exports

    exports.check_output(output, force)
    wanted = {"task": task, "method": method, "seed": seed} | read_assignments(at or ())
    view, record = find_record(folder, wanted)
    with cache.in_use() as keep:
        (job,) = jobs_for([cell_behind(view, record, data)])
        keep(job.runs)
        metrics = exports.export(job, record, output)
    for name, value in metrics.items():
        print(f"{name}: {value:g}, recorded as {record['metrics'].get(name, float('nan')):g}")
    if metrics != record["metrics"]:
        warnings.warn("they differ, as training does on another kind of machine", stacklevel=1)
    print(f"wrote {output}")


def verify(
    folder: options.Results = options.LOCAL,
    sample: Annotated[int, Option(min=1, help="How many records to compute again.")] = 5,
    seed: Annotated[int | None, Option(min=0, help="Fixes which ones are drawn.")] = None,
    at: At = None,
    data: options.Data = None,
    workers: options.Workers = None,
) -> None:
    """Compute a random sample of records again, and say which are the same."""
    from ...methods.core.assignments import read_assignments
    from ..plan.options import Options
    from ..run.verification import draw_sample, recompute
    from ..spec.values import assignments_text

    drawn = draw_sample(folder, read_assignments(at or ()), sample, seed)
    differing = recompute(drawn, data, Options(workers=workers))
    for (_, record), fields in zip(drawn, differing, strict=True):
        place = [record[name] for name in ("experiment", "data", "task", "method")]
        place += [assignments_text(record["point"]), f"seed {record['seed']}"]
        metric, value = next(iter(record["metrics"].items()))
        place.append(f"{metric} {value}")
        outcome = f"differs in {', '.join(fields)}" if fields else "the same"
        print(f"{', '.join(filter(None, place))}: {outcome}")
    print(f"{differing.count([])} of {len(drawn)} records are the same")
    if any(differing):
        raise Exit(1)


def publish(folder: options.Results = options.LOCAL) -> None:
    """Send existing results to Weights & Biases (offline unless logged in)."""
    from ..report import tracking
    from ..report.build import load_pages

    for page in load_pages(folder):
        try:
            print(f"{page.anchor}: {tracking.publish(page, 'always')}")
        except Exception as error:
            raise ValueError(f"W&B failed on {page.anchor}: {error}") from error

"""`sewa export`."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

from .arguments import Data, Results


def export(
    folder: Results,
    task: Annotated[str, Option(help="As in the record.")],
    method: Annotated[str, Option(help="As in the record.")],
    output: Annotated[Path, Option("--output", "-o", help="A .pt or .safetensors file.")],
    seed: int = 0,
    at: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Choose among records: K=10, step=500.")
    ] = None,
    data: Data = None,
    force: Annotated[bool, Option("--force", help="Replace the output.")] = False,
) -> None:
    """Write the weights behind a record."""
    from ...methods.core.assignments import read_assignments
    from ..plan.retracing import find_record, job_behind
    from ..run import cache, exports

    if output.suffix not in exports.SUFFIXES:
        raise ValueError(
            f"can't write {output}: its name must end in {', '.join(exports.SUFFIXES)}"
        )
    for path in (output, exports.note_file(output)):
        if path.is_dir() or (path.exists() and not force):
            raise ValueError(f"{path} exists; --force replaces a file")
    wanted = {"task": task, "method": method, "seed": seed} | read_assignments(at or ())
    view, record = find_record(folder, wanted)
    with cache.in_use() as keep:
        job = job_behind(view, record, data)
        keep(job.runs)
        metrics = exports.export(job, record, output)
    for name, value in metrics.items():
        print(f"{name}: {value:g}, recorded as {record['metrics'].get(name, float('nan')):g}")
    if metrics != record["metrics"]:
        warnings.warn("they differ, as training does on another kind of machine", stacklevel=1)
    print(f"wrote {output}")

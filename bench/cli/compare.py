"""`sewa compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import checkpoint_options as shared
from .arguments import Set


def compare(
    inputs: shared.Inputs,
    output: shared.Output = None,
    methods: Annotated[str | None, Option(help="Only these, as in latest,wsm,lawa:K=5.")] = None,
    budget: Annotated[float, Option(help="Passes over the data that chooses.")] = 64,
    json_file: Annotated[Path | None, Option("--json", help="Write all numbers here.")] = None,
    plot: Annotated[Path | None, Option(help="[default: OUTPUT.compare.png]")] = None,
    objective: shared.Objective = None,
    text: shared.Text = None,
    images: shared.Images = None,
    model: shared.Model = None,
    columns: shared.Columns = None,
    label_column: shared.LabelColumn = None,
    examples: shared.Examples = None,
    length: shared.Length = None,
    metric: shared.Metric = None,
    device: shared.Device = None,
    trust_remote_code: shared.TrustCode = False,
    lora_rank: shared.LoraRank = None,
    no_hash: shared.NoHash = False,
    k: shared.LastK = None,
    assignments: Set = None,
    ema: shared.Ema = False,
    keep_order: shared.KeepOrder = False,
    force: shared.Force = False,
) -> None:
    """Find the best average of your own checkpoints, and write it."""
    measuring = shared.Measuring.among(locals())
    from ...methods.core.assignments import read_assignments
    from .comparing import Outputs, compare_files
    from .users_files import open_series

    series = open_series(inputs, ema, k, keep_order, hashes=bool(output) and not no_hash)
    settings = read_assignments(assignments or [])
    outputs = Outputs(output, json_file, plot, force)
    compare_files(series, measuring, methods, budget, settings, lora_rank, outputs)

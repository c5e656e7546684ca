"""`sewa average`."""

from typing import Annotated

from typer import Option

from . import checkpoint_options as shared
from .arguments import Set


def average(
    inputs: shared.Inputs,
    output: shared.Output = None,
    method: Annotated[
        str | None,
        Option(help="A name or file.py:Class. [default: a fixed rule; with --objective, sewa]"),
    ] = None,
    K: Annotated[int | None, Option("-K", help="How many checkpoints to average.")] = None,
    k: shared.LastK = None,
    objective: shared.Objective = None,
    assignments: Set = None,
    ema: shared.Ema = False,
    keep_order: shared.KeepOrder = False,
    force: shared.Force = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and problems.")] = False,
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
) -> None:
    """Average your own checkpoints."""
    measuring = shared.Measuring.among(locals())
    from ...methods.core.assignments import read_assignments
    from .averaging import average_files

    settings = read_assignments(assignments or []) | ({} if K is None else {"K": K})
    switches = {"ema": ema, "keep_order": keep_order, "force": force, "dry_run": dry_run}
    more = {"measuring": measuring, "lora_rank": lora_rank, "hashes": not no_hash}
    average_files(inputs, output, method, settings, k=k, objective=objective, **switches, **more)

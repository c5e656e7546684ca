"""`sewa average`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .arguments import (
    Set,
)


def average(
    inputs: Annotated[list[str], Argument(help="Checkpoints, a folder of them, or a glob.")],
    output: Annotated[Path | None, Option("--output", "-o")] = None,
    method: Annotated[str, Option(help="A selector, swa, ema, or file.py:Class.")] = "sewa",
    K: Annotated[int | None, Option("-K", help="How many checkpoints to average.")] = None,
    k: Annotated[int | None, Option("-k", help="Choose among the last k only.")] = None,
    objective: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Gives model, batches and loss.")
    ] = None,
    assignments: Set = None,
    ema: Annotated[bool, Option("--ema", help="Read the stored EMA weights.")] = False,
    keep_order: Annotated[bool, Option("--keep-order", help="They are oldest first.")] = False,
    force: Annotated[bool, Option("--force", help="Replace an existing output.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and problems.")] = False,
) -> None:
    """Average your own checkpoints."""
    from ..spec.values import read_assignments
    from .averaging import average_files

    settings = read_assignments(assignments or []) | ({} if K is None else {"K": K})
    switches = {"ema": ema, "keep_order": keep_order, "force": force, "dry_run": dry_run}
    average_files(inputs, output, method, settings, k=k, objective=objective, **switches)

"""The options that `sewa average` and `sewa compare` share."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Inputs = Annotated[list[str], Argument(help="Checkpoints, a folder of them, or a glob.")]
Output = Annotated[Path | None, Option("--output", "-o", help="It gets the inputs' format.")]
LastK = Annotated[int | None, Option("-k", help="Choose among the last k only.")]
Ema = Annotated[bool, Option("--ema", help="Read the stored EMA weights.")]
KeepOrder = Annotated[bool, Option("--keep-order", help="They are oldest first.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
NoHash = Annotated[bool, Option("--no-hash", help="Leave SHA-256 out of the manifest.")]
LoraRank = Annotated[
    int | None, Option(help="The nearest adapter of this rank, not the exact one.")
]

Text = Annotated[Path | None, Option(help="Measure on this text, JSONL, CSV or Parquet file.")]
Images = Annotated[Path | None, Option(help="Measure on this folder, with a subfolder per class.")]
Objective = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="Gives model, batches, and a loss or score.")
]
Model = Annotated[str | None, Option(help="The model's name or folder, if the files don't say.")]
Columns = Annotated[list[str] | None, Option("--column", help="Holds the text; twice for pairs.")]
LabelColumn = Annotated[str | None, Option(help="Holds the class.")]
Examples = Annotated[int | None, Option(help="How many to draw. [default: 1024; of an LM, 128]")]
Length = Annotated[int | None, Option(help="Tokens per example. [default: 128]")]
Metric = Annotated[str | None, Option(help="loss or accuracy. [default: loss]")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda, cuda:1 or mps.")]
TrustCode = Annotated[bool, Option("--trust-remote-code", help="Let a model's own code run.")]


@dataclass(frozen=True)
class Measuring:
    """What to measure on, as it was typed."""

    text: Path | None = None
    images: Path | None = None
    objective: str | None = None
    model: str | None = None
    columns: list[str] | None = None
    label_column: str | None = None
    examples: int | None = None
    length: int | None = None
    metric: str | None = None
    device: str | None = None
    trust_remote_code: bool = False

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Measuring":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

"""The options that several commands have."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

LOCAL = Path("results/local")

# Studies and their results.
Data = Annotated[
    str | None, Option(help="builtin, d4rl-policies, d4rl, minari, hub, generated or a folder.")
]
Workers = Annotated[int | None, Option(help="Jobs at a time. [default: all cores]")]
Reference = Annotated[str | None, Option(help="The method that gains are over. [default: sgd]")]
Results = Annotated[Path, Argument(help="An experiment's folder, or a folder of those.")]


@dataclass(frozen=True)
class OfAStudy:
    """What `reproduce`, `run` and `sweep` run, and where."""

    methods: Annotated[str | None, Option(help="Names, or file.py:Class, with commas between.")] = (
        None
    )
    scale: Annotated[str | None, Option(help="paper, medium, small or smoke.")] = None
    seeds: Annotated[
        str | None, Option(help="How many training seeds, or a range such as 100-109.")
    ] = None
    data: Data = None
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None
    config: Annotated[Path | None, Option(help="A TOML file of settings; --set wins over it.")] = (
        None
    )
    out: Annotated[Path, Option(help="Results go to OUT/<experiment>.")] = LOCAL
    workers: Workers = None
    backend: Annotated[str, Option(help="local or slurm.")] = "local"
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show jobs, hours, disk and memory, and stop.")
    ] = False
    reference: Reference = None


# Checkpoints, and the model that is made of them.
Inputs = Annotated[
    list[str], Argument(help="Checkpoints, a folder of them, a glob, or hf://ORG/NAME@GLOB.")
]


@dataclass(frozen=True)
class OfARun:
    """Which checkpoints of a run `compare` and `average` read."""

    k: Annotated[int | None, Option("-k", help="Use only the newest k checkpoints.")] = None
    ema: Annotated[bool, Option("--ema", help="Average the EMA that the trainer stored.")] = False
    keep_order: Annotated[
        bool, Option("--keep-order", help="The inputs are listed oldest first.")
    ] = False


@dataclass(frozen=True)
class Reports:
    """Where `compare` and `soup` put a comparison's numbers and its figure."""

    json_file: Annotated[
        Path | None, Option("--json", help="Write every candidate's numbers here.")
    ] = None
    plot: Annotated[
        Path | None, Option(help="Draw the result here. [default: OUTPUT.compare.png]")
    ] = None


@dataclass(frozen=True)
class Shared:
    """What `compare`, `average` and `soup` measure on, and how they write their model."""

    output: Annotated[
        Path | None, Option("--output", "-o", help="Where the model goes, in the inputs' format.")
    ] = None
    text: Annotated[
        Path | None, Option(help="Measure on this text, JSONL, CSV or Parquet file.")
    ] = None
    images: Annotated[
        Path | None, Option(help="Measure on this folder, with a subfolder per class.")
    ] = None
    objective: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Measure with your model, batches and loss.")
    ] = None
    command: Annotated[
        str | None,
        Option(metavar="'CMD {}'", help="Measure with a program that scores the path {}."),
    ] = None
    score: Annotated[
        str | None, Option(metavar="NAME", help="The one to take, of several that it prints.")
    ] = None
    held_out_command: Annotated[
        str | None, Option(metavar="'CMD {}'", help="The winner must be ahead in this program too.")
    ] = None
    higher_is_better: Annotated[
        bool | None,
        Option("--higher-is-better/--lower-is-better", help="For your score, or for --by."),
    ] = None
    model: Annotated[
        str | None, Option(help="The model's name or folder, if the files don't say.")
    ] = None
    columns: Annotated[
        list[str] | None,
        Option(
            "--column", help="The text's column. Repeat it for a pair, or a prompt and its answer."
        ),
    ] = None
    label_column: Annotated[str | None, Option(help="The column of the class.")] = None
    loss_on: Annotated[
        str | None, Option(help="answer or all: which tokens of a chat count. [default: answer]")
    ] = None
    encoding: Annotated[str | None, Option(help="The encoding of --text, if it isn't UTF-8.")] = (
        None
    )
    examples: Annotated[int | None, Option(help="How many to draw. [default: up to 1024]")] = None
    length: Annotated[
        int | None,
        Option(help="The most tokens per example. [default: the model's; 512 in running text]"),
    ] = None
    metric: Annotated[
        str | None, Option(help="loss or accuracy. [default: the trainer's, or else loss]")
    ] = None
    device: Annotated[str | None, Option(help="auto, cpu, cuda, cuda:1 or mps.")] = None
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let a model's own code run.")
    ] = False
    accept_unclear: Annotated[
        bool | None,
        Option(help="Whether a lead that the test doesn't confirm is enough. [default: yes]"),
    ] = None
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="seed, max_batches or batchnorm, or for `average` a setting of its method.",
        ),
    ] = None
    lora_rank: Annotated[
        str | None,
        Option(help="A rank, or exact. [default: the inputs', if that is within 5% of exact]"),
    ] = None
    no_hash: Annotated[bool, Option("--no-hash", help="Leave SHA-256 out of the manifest.")] = False
    force: Annotated[bool, Option("--force", help="Replace a file that is no earlier output.")] = (
        False
    )
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the inputs as they are understood, and stop.")
    ] = False


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each parameter that is a dataclass, as options of the command."""
    parameters = []
    groups = {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()  # pyright: ignore[reportArgumentType]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def grouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in group.__annotations__})
        command(**given)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    grouped.__signature__ = inspect.Signature(keywords)  # pyright: ignore[reportAttributeAccessIssue]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return grouped

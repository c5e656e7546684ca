"""The objective of a Hugging Face language model or text classifier on a file of text."""

import inspect
import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.series import Inputs, Series, open_series
from ..core.progress import say
from . import common
from .classes import ClassCheck, Numbering, by_name, by_number, spelled
from .hugging_face import Origin
from .rows import LABELS, Row
from .spec import BUILT_BY_US, find_device
from .text_batches import Batch, Halves
from .text_files import PLAIN, RowSample, sample_rows
from .tokens import (
    IGNORED,
    CausalEncoder,
    ClassEncoder,
    Encoder,
    Example,
    MaskedEncoder,
    TargetEncoder,
)

# In the order in which they are tried: transformers lists BART among the masked models too.
ENCODERS: dict[str, type[Encoder]] = {
    "SequenceClassification": ClassEncoder,
    "Seq2SeqLM": TargetEncoder,
    "MaskedLM": MaskedEncoder,
    "CausalLM": CausalEncoder,
}
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
WINDOW = 512  # tokens
NO_LIMIT = 10**9
PASSAGE_PER_TOKEN = 6  # characters, so that a passage of plain text fills a window
SPARE_ROWS = 2  # times the examples that are wanted, since some rows may be skipped
UNLABELLED = ("-1", "-100")
SHOWN = 160  # characters of each part of the example


def text_objective(
    checkpoints: Inputs | Series,
    file: str | Path,
    *,
    model: str | None = None,
    columns: Sequence[str] = (),
    label_column: str | None = None,
    examples: int | None = None,
    length: int | None = None,
    loss_on: str = "answer",
    encoding: str | None = None,
    metric: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    device: str | torch.device | None = "auto",
) -> dict[str, Any]:
    """Measure a causal, masked, encoder-decoder or classification model on a sample of a file.

    Args:
        checkpoints: The run, as `compare` takes it.
        file: Plain text, JSON, CSV, TSV or Parquet.
        model: A name or folder with the config and tokenizer, for checkpoints that lack them. For
            an adapter, its base.
        columns: Those to read, if they have unusual names. The last of several is the answer, the
            target, or the second text of a classifier's pair.
        label_column: Where a classifier's labels are, if not in `label`, `labels` or `class`.
        examples: The size of the sample. By default it is 1,024, or as few as 64 if those give
            32,768 tokens to score.
        length: The most tokens in an example. By default it is the model's own length, and running
            text is cut into windows of up to 512.
        loss_on: "answer" scores only the answers, in rows that have any. "all" scores prompts too.
        encoding: That of a file with no byte-order mark. By default, UTF-8.
        metric: "loss", or "accuracy", which is the default if the trainer went by it.
            A language model's are means over the scored tokens.
        trust_remote_code: Whether a model's own code may run.
        seed: Decides the sample and its halves.
        device: Where to measure. "auto" is the accelerator if there is one.

    Returns:
        Keywords for `average`, `compare` and `soup`, which are fields of `ObjectiveSpec`.
    """
    common.require_valid_options(examples, metric)
    file = Path(file).expanduser()
    place = find_device(device or "auto")
    assert place is not None
    if not file.is_file():  # before the model, which may take a download
        raise ValueError(f"{file} is no file")
    origin = Origin(open_series(checkpoints).newest, model, trust_remote_code)
    kind = origin.kind(list(ENCODERS))
    _require_options_suit(kind, loss_on, label_column)

    named = tuple(name.strip().lower() for name in ([columns] if type(columns) is str else columns))
    forms = [named] if named else ENCODERS[kind].forms
    count = SPARE_ROWS * (examples or common.EXAMPLES)
    known = {column for form in forms for column in form}
    passage = PASSAGE_PER_TOKEN * max(1, length or WINDOW)
    sample = sample_rows(file, count, seed, known, passage, encoding)
    _require_columns(named, sample, file)
    if sample.format == PLAIN and (named or kind not in ("CausalLM", "MaskedLM")):
        raise ValueError(f"{file} is plain text, and columns are needed: give JSON, CSV or Parquet")

    tokenizer = origin.companion("AutoTokenizer", TOKENIZER_FILES, "tokenizer")
    metric = metric or common.default_metric(origin.newest)
    dtype = common.judging_dtype(origin.newest, place, getattr(origin.config, "dtype", None))
    network = origin.model(kind, dtype)
    BUILT_BY_US.add(network)
    longest, window = _lengths(length, origin.positions(network), tokenizer)
    encoder = ENCODERS[kind](tokenizer, longest, window, np.random.default_rng(seed))
    rule = ""
    if isinstance(encoder, CausalEncoder):
        encoder.scores_prompts = loss_on == "all"
        encoder.ends_texts = sample.format != PLAIN
    if isinstance(encoder, ClassEncoder):
        encoder.label_column = _label_column(sample, label_column, file)
        rule, encoder.numbering = _numbering(sample, encoder.label_column, origin, file)

    halves = Halves(sample, forms, encoder, examples, file)
    _require_known_tokens(halves.examples, network)
    _say_data(file, sample, halves, encoder)
    common.say_measure(metric, _what_is_scored(halves.examples, encoder), dtype)
    say(f"example: {_shown(halves.examples[0], encoder)}")

    batches = halves.batches(_padding(network, tokenizer), isinstance(encoder, ClassEncoder))
    keywords = {"model": network, "device": place, "sources": [file], "batch_weight": _scored}
    predict = _predictor(kind, network)
    if isinstance(encoder, ClassEncoder):
        check = ClassCheck(predict, {rule: encoder.numbering}, origin.config.num_labels, file)
        keywords["inspect"] = check.inspect
    return keywords | common.two_halves(*batches) | common.criteria(predict, metric)


def _require_options_suit(kind: str, loss_on: str, label_column: str | None) -> None:
    if loss_on not in ("answer", "all"):
        raise ValueError(f"--loss-on must be answer or all, but is {loss_on}")
    if loss_on == "all" and kind != "CausalLM":
        raise ValueError(f"--loss-on all is for a causal language model, and this is a {kind}")
    if label_column and kind != "SequenceClassification":
        raise ValueError(f"--label-column is for a classifier, and this is a {kind}")


def _columns_of(sample: RowSample) -> list[str]:
    return list(dict.fromkeys(name for row in sample.rows.values() for name in Row.of(row).cells))


def _require_columns(named: Sequence[str], sample: RowSample, file: Path) -> None:
    if not sample.found:
        raise ValueError(f"{file} has no rows")
    columns = _columns_of(sample)
    for name in named:
        if name not in columns and sample.format != PLAIN:
            raise ValueError(f"{file} has no column {name}, but {columns!r:.200}")


def _lengths(given: int | None, positions: int | None, tokenizer: Any) -> tuple[int, int]:
    """The most tokens in an example that is taken whole, and in a window of running text."""
    if given is None:
        longest = int(min(positions or NO_LIMIT, tokenizer.model_max_length))
        return longest, min(longest, WINDOW)
    least = tokenizer.num_special_tokens_to_add() + 2
    if given < least:
        raise ValueError(f"the length must be at least {least}, but is {given}")
    if positions and given > positions:
        raise ValueError(f"the length is {given}, but the model takes at most {positions} tokens")
    return given, given


def _label_column(sample: RowSample, named: str | None, file: Path) -> str:
    wanted = [named.strip().lower()] if named else LABELS
    columns = _columns_of(sample)
    for name in wanted:
        if name in columns:
            return name
    raise ValueError(
        f"{file} has no column {wanted[0]}, but {columns!r:.200}; name one with --label-column"
    )


def _numbering(sample: RowSample, column: str, origin: Origin, file: Path) -> tuple[str, Numbering]:
    """The rule in words and each label's output: by the model's names, or else by number."""
    classes = origin.config.num_labels
    names = origin.label_names()
    if classes < 2 or origin.config.problem_type not in (None, "single_label_classification"):
        raise ValueError(f"{origin.source} doesn't predict one class; write an --objective for it")
    first_rows: dict[str, int] = {}
    for number in sorted(sample.rows):
        row = Row.of(sample.rows[number])
        label = spelled(row.cells[column]) if row.has(column) else None
        if label is not None and (label not in UNLABELLED or by_name([label], names)):
            first_rows.setdefault(label, number)

    labels = list(first_rows)
    if (numbering := by_name(labels, names)) is not None:
        return "by the model's names", numbering
    if (numbering := by_number(labels, classes)) is not None:
        return "by their numbers", numbering
    for label, number in first_rows.items():
        if not (by_name([label], names) or by_number([label], classes)):
            known = f"one of {list(names.values())!r:.200} or " if names else ""
            raise ValueError(
                f"{file}, row {number}: the label {label!r:.80} is not {known}a number from 0 to "
                f"{classes - 1}"
            )
    raise ValueError(f"{file} mixes the classes' names with their numbers: {labels!r:.200}")


def _require_known_tokens(examples: list[Example], network: Any) -> None:
    tokens = network.get_input_embeddings().weight.shape[0]
    highest = max(max(example.inputs["input_ids"]) for example in examples)
    if highest >= tokens:
        raise ValueError(f"the tokenizer gives token {highest}, but the model has only {tokens}")


def _padding(network: Any, tokenizer: Any) -> int:
    """A decoder that classifies finds the end of each text by the token in its config."""
    config = network.config.get_text_config()
    if getattr(config, "pad_token_id", None) is None or config.pad_token_id < 0:
        known = [tokenizer.pad_token_id, tokenizer.eos_token_id, 0]
        config.pad_token_id = next(token for token in known if token is not None)
    return config.pad_token_id


def _predictor(kind: str, network: Any) -> common.Predict:
    if kind == "CausalLM":
        bare = network.get_base_model() if hasattr(network, "peft_config") else network
        can_skip = "logits_to_keep" in inspect.signature(bare.forward).parameters
        return partial(_next_tokens, can_skip=can_skip)
    return _targets if kind == "Seq2SeqLM" else _in_place


def _inputs(batch: Batch) -> Batch:
    return {key: value for key, value in batch.items() if key != "labels"}


def _next_tokens(model: Any, batch: Batch, can_skip: bool) -> tuple[Tensor, Tensor]:
    """Positions are counted from the end, since prompt tuning puts tokens of its own in front."""
    first_scored = int((batch["labels"] != IGNORED).any(0).nonzero()[0])
    labels = batch["labels"][:, first_scored:]
    kept = labels.shape[1] + 1
    options = {"logits_to_keep": kept} if can_skip else {}
    logits = model(**_inputs(batch), **options).logits[:, -kept:-1]
    return logits[labels != IGNORED], labels[labels != IGNORED]


def _targets(model: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """The model makes its decoder's inputs from the labels."""
    is_scored = batch["labels"] != IGNORED
    return model(**batch).logits[is_scored], batch["labels"][is_scored]


def _in_place(model: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """For a label at each token, or one for the whole text."""
    logits = model(**_inputs(batch)).logits
    labels = batch["labels"]
    if labels.ndim == 2:
        logits = logits[:, -labels.shape[1] :]
    return logits[labels != IGNORED], labels[labels != IGNORED]


def _scored(batch: Batch) -> int:
    return int((batch["labels"] != IGNORED).sum())


def _say_data(file: Path, sample: RowSample, halves: Halves, encoder: Encoder) -> None:
    used = f"{halves.forms.total():,} of {sample.found:,} {sample.unit}s"
    forms = [" + ".join(form) for form, _ in halves.forms.most_common()]
    columns = "" if sample.format == PLAIN else f"; columns: {', '.join(forms)}"
    if isinstance(encoder, ClassEncoder):
        columns += f"; labels: {encoder.label_column}"
    say(f"data: {used} of {file} ({sample.format}){columns}")
    if halves.skipped:
        say(f"skipped {sample.unit}s: {common.listed(halves.skipped)}")

    count = len(halves.examples)
    cut = sum(example.is_cut for example in halves.examples)
    if cut:
        say(f"cut: {cut:,} of {count:,} examples, at {encoder.length:,} tokens")
    if halves.left_over or count > halves.forms.total():
        parts = count + halves.left_over
        longest = max(map(len, halves.examples))
        say(f"cut: into {parts:,} parts of up to {longest:,} tokens, of which {count:,} are used")
    elif not cut:
        say("cut: nothing")


def _what_is_scored(examples: list[Example], encoder: Encoder) -> str:
    scored = sum(example.scored for example in examples)
    tokens = sum(map(len, examples))
    if isinstance(encoder, ClassEncoder):
        return f"the classes of {scored:,} texts, which have {tokens:,} tokens"
    if isinstance(encoder, TargetEncoder):
        return f"the targets' {scored:,} tokens, given the sources' {tokens:,}"
    answers = sum(example.is_answer for example in examples)
    what = "masks" if isinstance(encoder, MaskedEncoder) else "the whole text"
    if answers:
        what = "the answers" if answers == len(examples) else f"{answers:,} answers and other texts"
    return f"{what}, {scored:,} of {tokens:,} tokens"


def _shown(example: Example, encoder: Encoder) -> str:
    """The example as the model gets it, with what is scored in double brackets."""

    def text(ids: Sequence[int]) -> str:
        whole = encoder.tokenizer.decode(ids).replace("\n", "\\n").replace("\r", "\\r")
        whole = "".join(letter if letter.isprintable() else " " for letter in whole)
        return whole if len(whole) <= SHOWN else f"{whole[: SHOWN // 2]} .. {whole[-SHOWN // 2 :]}"

    ids = example.inputs["input_ids"]
    if isinstance(encoder, ClassEncoder):
        return f"{text(ids)} [[class {example.labels[0]}]]"
    if isinstance(encoder, TargetEncoder):
        return f"{text(ids)} [[{text(example.labels)}]]"
    if isinstance(encoder, MaskedEncoder):
        return text(ids)
    parts = []
    pairs = zip(ids, example.labels, strict=True)
    for is_scored, run in itertools.groupby(pairs, key=lambda pair: pair[1] != IGNORED):
        part = text([token for token, _ in run])
        parts.append(f"[[{part}]]" if is_scored else part)
    return "".join(parts[:4]) + (" .." if parts[4:] else "")

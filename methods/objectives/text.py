"""The objective of a Hugging Face causal, masked or text-classification model on a text file."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .common import Checkpoints, by_name, classification, halves, newest_of
from .hugging_face import Origin
from .text_files import LABEL_COLUMNS, TEXT_COLUMNS, Row, find_columns, read_rows

KINDS = ("SequenceClassification", "MaskedLM", "CausalLM")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
LENGTH, WINDOWS, LABELLED_EXAMPLES, BATCH_TOKENS = 128, 128, 1024, 1024
IGNORED, MASKED_SHARE = -100, 0.15

Example = dict[str, Any]


def text_objective(
    checkpoints: Checkpoints,
    file: str | Path,
    *,
    model: str | None = None,
    columns: Sequence[str] = (),
    label_column: str | None = None,
    examples: int | None = None,
    length: int | None = None,
    metric: str = "loss",
    trust_remote_code: bool = False,
    seed: int = 0,
    device: Any = None,
) -> dict[str, Any]:
    """A random sample of `examples`, each of up to `length` tokens, in two halves.

    A language model's loss is the mean over tokens. `model` is a name or folder with the config and
    tokenizer, for checkpoints that have none.
    """
    file, rng = Path(file).expanduser(), np.random.default_rng(seed)
    rows = read_rows(file)
    names = find_columns(rows, TEXT_COLUMNS, columns, file, "--column")
    origin = Origin(newest_of(checkpoints), model, trust_remote_code)
    kind = origin.kind(KINDS)
    tokenizer = origin.companion("AutoTokenizer", TOKENIZER_FILES, "tokenizer")
    longest = min(
        tokenizer.model_max_length, getattr(origin.config, "max_position_embeddings", 10**9)
    )
    length = min(LENGTH, longest) if length is None else length
    if not tokenizer.num_special_tokens_to_add() + 2 <= length <= longest:
        raise ValueError(f"the length must leave room for two tokens and be at most {longest}")
    if examples is not None and examples < 1:
        raise ValueError(f"examples must be positive, but is {examples}")

    network = origin.model(kind)
    places = [place for place, row in rows.items() if any(_filled(row.get(n)) for n in names)]
    places = [places[i] for i in rng.permutation(len(places))]
    texts = (_texts(rows[place], names, tokenizer, f"{file}, {place},") for place in places)
    if kind == "SequenceClassification":
        (column,) = find_columns(
            rows, LABEL_COLUMNS, [label_column] if label_column else (), file, "--label-column"
        )
        labels = _labels({place: rows[place].get(column) for place in places}, origin, file)
        encode = partial(tokenizer, truncation=True, max_length=length)
        made = ({**encode(*own[:2]), "labels": y} for own, y in zip(texts, labels, strict=True))
        sample = list(itertools.islice(made, examples or LABELLED_EXAMPLES))
    else:
        sample = _windows(texts, tokenizer, length, examples or WINDOWS, rng)
        sample = [
            _masked(one, tokenizer, rng) if kind == "MaskedLM" else _shifted(one) for one in sample
        ]
        sample = [one for one in sample if max(one["labels"]) != IGNORED]

    tokens = network.get_input_embeddings().weight.shape[0]
    if (highest := max((max(one["input_ids"], default=0) for one in sample), default=0)) >= tokens:
        raise ValueError(f"the tokenizer gives token {highest}, but the model has only {tokens}")
    padding = getattr(origin.config, "pad_token_id", None)
    if padding is None:  # a decoder finds the end of each text by this token
        padding = tokenizer.pad_token_id or tokenizer.eos_token_id or 0
        network.config.pad_token_id = padding
    batches = halves(sample, partial(_padded, padding=padding), BATCH_TOKENS // length, file)
    return {"model": network, **batches, **classification(_logits, metric, _counted_labels)}


def _filled(value: Any) -> bool:
    return value is not None and bool(str(value).strip())


def _texts(row: Row, names: Sequence[str], tokenizer: Any, place: str) -> list[str]:
    values = ["" if row.get(name) is None else row[name] for name in names]
    if all(isinstance(value, list) for value in values):
        if not tokenizer.chat_template:
            raise ValueError(
                f"{place} holds a conversation, but the tokenizer has no chat template"
            )
        text = tokenizer.apply_chat_template(
            [turn for one in values for turn in one], tokenize=False
        )
        # The template writes the first token, which the tokenizer is about to add again.
        adds_first = tokenizer.bos_token_id in tokenizer("")["input_ids"][:1]
        return [text.removeprefix(tokenizer.bos_token) if adds_first else text]
    if any(isinstance(value, list | dict) for value in values):
        raise ValueError(f"{place} has no text in {' and '.join(names)}")
    return [str(value) for value in values]


def _windows(
    texts: Iterator[list[str]], tokenizer: Any, length: int, count: int, rng: np.random.Generator
) -> list[Example]:
    """Texts are cut into windows. More are made than needed, to draw on more places in the file."""
    windows = []
    for own in texts:
        encoded = tokenizer("".join(own), return_special_tokens_mask=True, verbose=False)
        ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
        if 0 not in added:
            continue
        first, end = added.index(0), len(added) - added[::-1].index(0)
        room = length - (len(ids) - (end - first))
        for start in range(first, end, room):
            body = ids[start : min(start + room, end)]
            windows.append(
                {"input_ids": ids[:first] + body + ids[end:], "body": (first, len(body))}
            )
        if len(windows) >= 8 * count:
            break
    return [windows[i] for i in rng.permutation(len(windows))[:count]]


def _shifted(window: Example) -> Example:
    return {"input_ids": window["input_ids"], "labels": [*window["input_ids"][1:], IGNORED]}


def _masked(window: Example, tokenizer: Any, rng: np.random.Generator) -> Example:
    """The masks are drawn once, so that every candidate meets the same."""
    if tokenizer.mask_token_id is None:
        raise ValueError("a masked language model needs a tokenizer with a mask token")
    ids, (first, size) = list(window["input_ids"]), window["body"]
    labels = [IGNORED] * len(ids)
    for position in first + rng.choice(size, max(1, round(MASKED_SHARE * size)), replace=False):
        labels[position], ids[position] = ids[position], tokenizer.mask_token_id
    return {"input_ids": ids, "labels": labels}


def _labels(values: dict[str, Any], origin: Origin, file: Path) -> list[int]:
    """By the model's names for its classes, or else by their numbers."""
    classes, names = origin.config.num_labels, origin.label_names()
    if classes < 2 or origin.config.problem_type not in (None, "single_label_classification"):
        raise ValueError(f"{origin.source} doesn't predict one class; write an --objective for it")
    texts = {
        place: str(int(v) if isinstance(v, bool) else v).strip() for place, v in values.items()
    }
    numbers = by_name(sorted(set(texts.values())), names)
    if numbers is not None:
        return [numbers[text] for text in texts.values()]
    for place, text in texts.items():
        is_number = re.fullmatch(r"\d{1,9}(\.0*)?", text) and float(text) < classes
        if not (is_number or by_name([text], names)):
            known = f"one of {list(names.values())!r:.200} or " if names else ""
            raise ValueError(
                f"{file}, {place}: the label {values[place]!r} is not {known}"
                f"a number from 0 to {classes - 1}"
            )
    if mixed := [place for place, text in texts.items() if not text[0].isdigit()]:
        raise ValueError(f"{file}, {mixed[0]}: the label is a name, but others are numbers")
    return [int(float(text)) for text in texts.values()]


def _padded(examples: Sequence[Example], padding: int) -> dict[str, Tensor]:
    examples = [one | {"attention_mask": [1] * len(one["input_ids"])} for one in examples]
    width, batch = max(len(one["input_ids"]) for one in examples), {}
    for key in examples[0]:
        fill = {"input_ids": padding, "labels": IGNORED}.get(key, 0)
        rows = [one[key] for one in examples]
        rows = [row + [fill] * (width - len(row)) if isinstance(row, list) else row for row in rows]
        batch[key] = torch.tensor(rows)
    return batch


def _logits(model: Any, batch: dict[str, Tensor]) -> Tensor:
    labels = batch["labels"]
    logits = model(**{key: value for key, value in batch.items() if key != "labels"}).logits
    # Prompt tuning puts tokens of its own in front.
    return logits[:, -labels.shape[1] :][labels != IGNORED] if labels.ndim == 2 else logits


def _counted_labels(batch: dict[str, Tensor]) -> Tensor:
    return batch["labels"][batch["labels"] != IGNORED]

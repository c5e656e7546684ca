"""Turns a row into tokens and labels, in the way that each kind of model is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..core.libraries import library
from . import rows
from .classes import spelled
from .rows import Form, Row, Skipped, Turn

IGNORED = -100  # the label of a token that isn't scored, as in transformers
MASKED_SHARE = 0.15


@dataclass
class Example:
    """One sequence for the model."""

    inputs: dict[str, list[int]]  # `input_ids`, and whatever else the model takes for each token
    labels: list[int]  # a token or `IGNORED` at each position, a target's tokens, or one class
    is_cut: bool = False  # whether it was longer than the model takes
    is_answer: bool = False  # whether it has a prompt that is not scored

    def __len__(self) -> int:
        return len(self.inputs["input_ids"])

    @property
    def scored(self) -> int:
        """How many of its labels count."""
        return len(self.labels) - self.labels.count(IGNORED)


@dataclass
class Encoder:
    """Makes examples of rows. A subclass gives `forms` and `encode`."""

    forms: ClassVar[list[Form]]  # what it reads unless columns are named, the preferred first
    tokenizer: Any
    length: int  # the most tokens in an example that is taken whole
    window: int  # the tokens in each window that a running text is cut into
    rng: np.random.Generator  # orders a text's windows, and draws masks

    def encode(self, row: Row, form: Form) -> list[Example]:
        """A row's examples, in the order in which a sample should take them."""
        raise NotImplementedError

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer(text, verbose=False)["input_ids"]

    def _windows(self, text: str) -> list[tuple[list[int], range]]:
        """Windows with the special tokens around each, and where the text is in each.

        The full ones come in a random order, and then what is left over.
        """
        encoded = self.tokenizer(text, return_special_tokens_mask=True, verbose=False)
        ids = encoded["input_ids"]
        is_added = encoded["special_tokens_mask"]
        if all(is_added):
            return []
        first = is_added.index(0)
        end = len(ids) - is_added[::-1].index(0)
        room = self.window - (len(ids) - (end - first))
        bodies = [ids[start : min(start + room, end)] for start in range(first, end, room)]
        bodies = [bodies[position] for position in self.rng.permutation(len(bodies))]
        bodies.sort(key=len, reverse=True)
        return [(ids[:first] + b + ids[end:], range(first, first + len(b))) for b in bodies]


@dataclass
class CausalEncoder(Encoder):
    """For a model that predicts the next token. Its labels are those of trl's SFTTrainer."""

    scores_prompts: bool = False
    ends_texts: bool = True  # whether a text is a whole document, which the end token follows

    forms = rows.CONVERSATIONS + rows.ANSWERS + rows.TEXTS

    def encode(self, row: Row, form: Form) -> list[Example]:
        column, *others = form
        if others:
            return [self._answer(row, form)]
        if row.is_conversation(column):
            return self._conversation(row, row.with_system(row.turns(column)))
        text = self._ended(row.text(column)) if self.ends_texts else row.text(column)
        return [Example({"input_ids": ids}, [IGNORED, *ids[1:]]) for ids, _ in self._windows(text)]

    def _ended(self, text: str) -> str:
        end = self.tokenizer.eos_token or ""
        return text.removesuffix(end) + end

    def _answer(self, row: Row, form: Form) -> Example:
        """The last column is the answer, and the others make the prompt."""
        *asked, answer = form
        if any(row.is_conversation(column) for column in form):
            prompt = [turn for column in asked for turn in row.turns(column)]
            return self._reply(row, row.with_system(prompt), row.turns(answer, "assistant"))

        prompt = "\n\n".join(map(row.text, asked))
        reply = row.text(answer)
        whole = row.text("text") if row.has("text") and "text" not in form else ""
        if form == ("prompt", "completion"):
            start = prompt
        elif whole.endswith(reply) and row.text(asked[0]) in whole:  # Alpaca's, in its template
            start = whole.removesuffix(reply)
        elif self.tokenizer.chat_template:
            turns = row.with_system([{"role": "user", "content": prompt}])
            return self._reply(row, turns, row.turns(answer, "assistant"))
        else:
            start = prompt + "\n\n"
        return self._after(self._ids(start), self._ids(start + self._ended(reply)))

    def _reply(self, row: Row, prompt: list[Turn], reply: list[Turn]) -> Example:
        start = self._chat(row, prompt, add_generation_prompt=True)["input_ids"]
        return self._after(start, self._chat(row, prompt + reply)["input_ids"])

    def _conversation(self, row: Row, turns: list[Turn]) -> list[Example]:
        """Every turn of the assistant is an answer."""
        if self.scores_prompts:
            return [self._after([], self._chat(row, turns)["input_ids"])]
        answers = [i for i, turn in enumerate(turns) if i and turn["role"] == "assistant"]
        if not answers:
            raise Skipped("without a turn of the assistant")
        if "endgeneration" in str(self.tokenizer.chat_template):  # it marks the answers itself
            marked = self._chat(row, turns, return_assistant_tokens_mask=True)
            return [self._marked(marked["input_ids"], marked["assistant_masks"])]

        ids = self._chat(row, turns)["input_ids"]
        is_answer = [False] * len(ids)
        for answer in answers:
            before = self._chat(row, turns[:answer], add_generation_prompt=True)["input_ids"]
            through = self._chat(row, turns[: answer + 1])["input_ids"]
            if through != ids[: len(through)]:
                # The template rewrites earlier turns, so each answer needs a context of its own.
                shuffled = self.rng.permutation(answers).tolist()
                return [self._reply(row, turns[:i], [turns[i]]) for i in shuffled]
            for position in range(_shared_start(before, through), len(through)):
                is_answer[position] = True
        return [self._marked(ids, is_answer)]

    def _chat(self, row: Row, turns: list[Turn], **options: Any) -> Any:
        if not self.tokenizer.chat_template:
            raise ValueError("it is a conversation, but the tokenizer has no chat template")
        options |= row.decoded("chat_template_kwargs") or {}
        try:
            return self.tokenizer.apply_chat_template(
                turns,
                tools=row.decoded("tools") or None,
                return_dict=True,
                tokenizer_kwargs={"verbose": False},
                **options,
            )
        except library("jinja2").TemplateError as error:
            raise ValueError(f"the tokenizer's chat template refuses it: {error}") from error

    def _after(self, prompt: list[int], ids: list[int]) -> Example:
        start = _shared_start(prompt, ids)
        return self._marked(ids, [position >= start for position in range(len(ids))])

    def _marked(self, ids: list[int], is_answer: Sequence[int]) -> Example:
        labels = [IGNORED]  # nothing predicts the first token
        for token, counts in zip(ids[1 : self.length], is_answer[1:], strict=False):
            labels.append(token if counts or self.scores_prompts else IGNORED)
        inputs = {"input_ids": ids[: self.length]}
        return Example(inputs, labels, len(ids) > self.length, is_answer=not self.scores_prompts)


class MaskedEncoder(Encoder):
    """For a model that fills in masks. They are drawn once, so every candidate meets the same."""

    forms = rows.PAIRS + rows.TEXTS

    def encode(self, row: Row, form: Form) -> list[Example]:
        if self.tokenizer.mask_token_id is None:
            raise ValueError("a masked language model needs a tokenizer with a mask token")
        examples = []
        for ids, body in self._windows("\n\n".join(map(row.text, form))):
            labels = [IGNORED] * len(ids)
            count = max(1, round(MASKED_SHARE * len(body)))
            for position in self.rng.choice(body, count, replace=False):
                labels[position], ids[position] = ids[position], self.tokenizer.mask_token_id
            examples.append(Example({"input_ids": ids}, labels))
        return examples


class TargetEncoder(Encoder):
    """For an encoder-decoder model. The last column is the target, and the others the source."""

    forms = rows.ANSWERS + rows.SUMMARIES

    def encode(self, row: Row, form: Form) -> list[Example]:
        if len(form) < 2:
            raise ValueError("this model needs a source and a target; give --column twice")
        if getattr(self.tokenizer, "tgt_lang", "") is None:
            raise ValueError(
                "the tokenizer was saved without its target language; set src_lang and tgt_lang "
                "in its tokenizer_config.json"
            )
        texts = {"text": "\n\n".join(map(row.text, form[:-1])), "text_target": row.text(form[-1])}
        whole = self.tokenizer(**texts, verbose=False)
        is_cut = max(len(whole["input_ids"]), len(whole["labels"])) > self.length
        kept = self.tokenizer(**texts, truncation=True, max_length=self.length) if is_cut else whole
        return [Example({"input_ids": kept["input_ids"]}, kept["labels"], is_cut)]


@dataclass
class ClassEncoder(Encoder):
    """For a classifier of a text, or of a pair."""

    label_column: str = "label"
    numbering: dict[str, int] = field(default_factory=dict)  # a row with another label is skipped

    forms = rows.PAIRS + rows.TEXTS

    def encode(self, row: Row, form: Form) -> list[Example]:
        if len(form) > 2:
            raise ValueError(f"a classifier takes one column or two, not {len(form)}")
        label = spelled(row.cells.get(self.label_column))
        if label not in self.numbering:
            raise Skipped("without a label")
        texts = [row.text(column) for column in form]
        is_cut = len(self.tokenizer(*texts, verbose=False)["input_ids"]) > self.length
        kept = self.tokenizer(*texts, truncation=True, max_length=self.length)
        inputs = {key: values for key, values in kept.items() if key != "attention_mask"}
        return [Example(inputs, [self.numbering[label]], is_cut)]


def _shared_start(first: list[int], second: list[int]) -> int:
    """Tokens can merge across a prompt's end, so an answer starts where the two part."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))

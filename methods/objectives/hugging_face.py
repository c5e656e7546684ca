"""Builds the transformers or peft model that a checkpoint belongs to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import weights_file
from ..core.libraries import library

TABLES = {  # where transformers lists the classes of each kind
    "CausalLM": "CAUSAL_LM",
    "MaskedLM": "MASKED_LM",
    "Seq2SeqLM": "SEQ_TO_SEQ_CAUSAL_LM",
    "SequenceClassification": "SEQUENCE_CLASSIFICATION",
    "ImageClassification": "IMAGE_CLASSIFICATION",
}
PEFT_TASKS = {
    "CAUSAL_LM": "CausalLM",
    "SEQ_2_SEQ_LM": "Seq2SeqLM",
    "SEQ_CLS": "SequenceClassification",
}
HEAD = re.compile(r"\.(classifier(\.1)?|score|classification_head)(\.out_proj)?\.weight$")
EMBEDDING = re.compile(r"\.(wte|embed_tokens|embed_in|word_embeddings)(\.base_layer)?\.weight$")


class Origin:
    """A checkpoint's own folder, an adapter's base, or the model that the user names.

    Its `source` is the name or folder that its `config` comes from.
    """

    def __init__(self, newest: Checkpoint, named: str | None, trust_remote_code: bool) -> None:
        self.newest = newest
        self.options = {"trust_remote_code": trust_remote_code}  # with None it would ask
        own = newest.folder if newest.folder and (newest.folder / "config.json").is_file() else None
        self.base = named or newest.adapter_config.get("base_model_name_or_path")
        self.source = str((self.base if newest.adapter_config else own or named) or "")
        self._is_own = self.source == str(own)
        if not self.source:
            raise ValueError(f"{newest.name} has no config.json; name its model with --model")
        self.transformers = library("transformers")
        with self._loading("the config", self.source):
            self.config = self.transformers.AutoConfig.from_pretrained(self.source, **self.options)

    def kind(self, kinds: Sequence[str]) -> str:
        """The one of `kinds` that it is, as in `AutoModelFor<kind>`."""
        found = self.newest.adapter_config.get("task_type")
        found = found or (self.config.architectures or ["model of no stated architecture"])[0]
        # A base model's config doesn't know of the head that fine-tuning has added.
        has_new_head = not self._is_own and not found.isupper() and self._rows(HEAD)
        for kind in kinds:
            if (has_new_head and "Classification" in kind) or self._is_of_kind(found, kind):
                return kind
        raise ValueError(
            f"{self.newest.name} is a {found}, and this option is for {', '.join(kinds)}; "
            "write an --objective for it"
        )

    def _is_of_kind(self, name: str, kind: str) -> bool:
        """`name` is a class of transformers, or a task of peft."""
        table = f"MODEL_FOR_{TABLES[kind]}_MAPPING_NAMES"
        classes = getattr(self.transformers.models.auto.modeling_auto, table)
        listed = classes.get(self.config.model_type, ())
        listed = (listed,) if isinstance(listed, str) else listed
        return name.endswith(kind) or PEFT_TASKS.get(name) == kind or name in listed

    def model(self, kind: str, dtype: torch.dtype) -> Any:
        """Build an `AutoModelFor<kind>`, within peft's for an adapter. Weights come later."""
        auto = getattr(self.transformers, f"AutoModelFor{kind}")
        classes = self._rows(HEAD) if "Classification" in kind else None
        if classes and classes != self.config.num_labels:
            self.config.num_labels = classes
        options = self.options | {"dtype": dtype}
        with self._loading("the model", self.source):
            if self.newest.adapter_config or weights_file(Path(self.source)):
                model = auto.from_pretrained(
                    self.source, config=self.config, ignore_mismatched_sizes=True, **options
                )
            else:
                model = auto.from_config(self.config, **options)
        return (self._with_adapter(model) if self.newest.adapter_config else model).eval()

    def _with_adapter(self, model: Any) -> Any:
        if tokens := self._rows(EMBEDDING):
            model.resize_token_embeddings(tokens, mean_resizing=False)
        peft = library("peft")
        folder = str(self.newest.folder)
        with self._loading("the adapter", folder):
            config = peft.PeftConfig.from_pretrained(folder)
            config.base_model_name_or_path = self.source
            if hasattr(config, "prompt_tuning_init"):  # any other start loads a tokenizer
                config.prompt_tuning_init = "RANDOM"
            return peft.get_peft_model(model, config)

    def positions(self, model: Any) -> int | None:
        """How many tokens of a text the model has positions for, if it has a limit."""
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        if not positions or positions < 0:
            return None
        for name, module in model.named_modules():
            padding = getattr(module, "padding_idx", None)
            if name.endswith("position_embeddings") and padding is not None:
                positions -= padding + 1  # RoBERTa counts positions from its padding token
                break
        return positions - (self.newest.adapter_config.get("num_virtual_tokens") or 0)

    def companion(self, auto: str, files: Sequence[str], what: str) -> Any:
        """A tokenizer or image processor, which may have been saved with the whole run only."""
        folders = [self.newest.folder, self.newest.folder.parent] if self.newest.folder else []
        saved = [f for f in folders if any((f / name).is_file() for name in files)]
        source = str(saved[0] if saved else self.base or "")
        if not source or (
            Path(source).is_dir() and not any((Path(source) / n).is_file() for n in files)
        ):
            raise ValueError(
                f"{source or self.newest.name} has no {what}; name its model with --model"
            )
        with self._loading(f"the {what}", source):
            return getattr(self.transformers, auto).from_pretrained(source, **self.options)

    def label_names(self) -> Mapping[int, str]:
        """The model's names for its classes. It is empty if they are transformers' placeholders."""
        names = self.config.id2label or {}
        return {} if all(name == f"LABEL_{number}" for number, name in names.items()) else names

    def _rows(self, pattern: re.Pattern[str]) -> int | None:
        """The first size of the checkpoint's last tensor of such a name."""
        found = [name for name in self.newest.names if pattern.search(f".{name}")]
        return self.newest.tensors[found[-1]].shape[0] if found else None

    @contextmanager
    def _loading(self, what: str, source: str) -> Iterator[None]:
        """Keep transformers quiet within the block, and make one line of its errors."""
        logging = self.transformers.utils.logging
        verbosity = logging.get_verbosity()
        had_bars = logging.is_progress_bar_enabled()
        logging.set_verbosity_error()  # its report on missing weights is about ones we replace
        if Path(source).is_dir():
            logging.disable_progress_bar()
        try:
            yield
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            if "trust_remote_code" in str(error) or "custom code" in str(error):
                cause = "it has code of its own, which runs only with --trust-remote-code"
            else:
                cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"can't load {what} of {source}: {cause}") from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()

"""Builds the transformers or peft model that a checkpoint belongs to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import read_json, weights_file
from .common import library

PEFT_TASKS = {"CAUSAL_LM": "CausalLM", "SEQ_CLS": "SequenceClassification"}
HEAD = re.compile(r"\.(classifier|score)(\.out_proj)?\.weight$")
EMBEDDING = re.compile(r"\.(wte|embed_tokens|embed_in|word_embeddings)(\.base_layer)?\.weight$")


class Origin:
    """A checkpoint's own folder, an adapter's base, or the model that the user names."""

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
        table = f"MODEL_FOR_{re.sub('(?<=[a-z])(?=[A-Z])', '_', kind).upper()}_MAPPING_NAMES"
        classes = getattr(self.transformers.models.auto.modeling_auto, table)
        listed = classes.get(self.config.model_type, ())
        listed = (listed,) if isinstance(listed, str) else listed
        return name.endswith(kind) or PEFT_TASKS.get(name) == kind or name in listed

    def model(self, kind: str) -> Any:
        """In float32, unless there is an accelerator. Its weights are replaced later."""
        auto, adapter = (
            getattr(self.transformers, f"AutoModelFor{kind}"),
            self.newest.adapter_config,
        )
        if "Classification" in kind and (classes := self._rows(HEAD)) not in (
            None,
            self.config.num_labels,
        ):
            self.config.num_labels = classes
        dtype = {"dtype": self.config.dtype if torch.accelerator.is_available() else torch.float32}
        with self._loading("the model", self.source):
            if adapter or weights_file(Path(self.source)):
                own = {"config": self.config, "ignore_mismatched_sizes": True}
                model = auto.from_pretrained(self.source, **own, **dtype, **self.options)
            else:
                model = auto.from_config(self.config, **dtype, **self.options)
        if not adapter:
            return model
        if tokens := self._rows(EMBEDDING):
            model.resize_token_embeddings(tokens, mean_resizing=False)
        peft = library("peft")
        with self._loading("the adapter", str(self.newest.folder)):
            return peft.get_peft_model(
                model, peft.PeftConfig.from_pretrained(str(self.newest.folder))
            )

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
        """Empty if they are transformers' placeholders."""
        names = self.config.id2label or {}
        return {} if all(str(name).startswith("LABEL_") for name in names.values()) else names

    def _rows(self, pattern: re.Pattern[str]) -> int | None:
        found = [name for name in self.newest.names if pattern.search(f".{name}")]
        return self.newest.tensors[found[-1]].shape[0] if found else None

    @contextmanager
    def _loading(self, what: str, source: str) -> Iterator[None]:
        logging = self.transformers.utils.logging
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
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


def is_timm_config(folder: Path | None) -> bool:
    config = read_json(folder / "config.json") if folder else {}
    return "architecture" in config and "architectures" not in config

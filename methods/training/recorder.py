"""Keeps the last k checkpoints of any training loop on disk."""

import copy
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..checkpoints.folders import MODEL_FILES


class Recorder:
    """Call `record(model, step)` after each optimizer step, and later `average(recorder.paths)`.

    A new Recorder on the same folder carries on. If training has gone back to an earlier step,
    the checkpoints beyond it belong to an abandoned run, and move to `superseded/`.

    Of a peft model it keeps the adapter alone. A transformers or peft model's config goes into
    `model-files/`, so that an average can be written as a folder for `from_pretrained`.
    """

    def __init__(self, folder: str | Path, k: int = 1000, every: int = 1, start: int = 0) -> None:
        if k < 1 or every < 1:
            raise ValueError(f"k and every must be at least 1, but are {k} and {every}")
        self.folder, self.k, self.every, self.start = Path(folder), k, every, start
        self.folder.mkdir(parents=True, exist_ok=True)
        numbers = (path.stem.removeprefix("step-") for path in self.folder.glob("step-*.pt"))
        self.steps = sorted(int(number) for number in numbers if number.isdigit())
        if not all(path.exists() for path in self.paths):
            raise ValueError(f"{self.folder} holds checkpoints that no Recorder wrote")
        # A pool that was begun with whole state dicts has to go on with them.
        self._keeps_files = not self.steps or (self.folder / MODEL_FILES).is_dir()
        self._described = False
        self._with_embeddings: bool | None = None

    @property
    def paths(self) -> list[Path]:
        """Oldest first."""
        return [self._path(step) for step in self.steps]

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}.pt"

    def record(self, model: nn.Module, step: int, tokenizer: Any = None) -> None:
        if step < self.start or step % self.every:
            return
        if self.steps and self.steps[-1] > step:
            self._supersede(step)
        scratch = self.folder / ".next.partial"
        torch.save(self._state(model, tokenizer), scratch)
        scratch.replace(self._path(step))
        if step not in self.steps[-1:]:
            self.steps.append(step)
        while len(self.steps) > self.k:
            self._path(self.steps.pop(0)).unlink(missing_ok=True)

    def _state(self, model: nn.Module, tokenizer: Any) -> dict[str, Any]:
        inner: Any = model
        while list(getattr(inner, "_modules", ())) in (["module"], ["_orig_mod"]):  # DDP, compile
            inner = next(inner.children())
        kinds = {kind.__name__ for kind in type(inner).__mro__}
        if not (self._keeps_files and kinds & {"PreTrainedModel", "PeftModel"}):
            return model.state_dict()
        adapter = inner.active_adapters[0] if "PeftModel" in kinds else None
        if not self._described:
            self._describe(inner, adapter, tokenizer)
        return model.state_dict() if adapter is None else self._adapter_state(inner, adapter)

    def _describe(self, model: Any, adapter: str | None, tokenizer: Any) -> None:
        folder = self.folder / MODEL_FILES
        config = copy.copy(model.config if adapter is None else model.peft_config[adapter])
        if adapter is None:
            config.architectures = [type(model).__name__]
        else:
            config.inference_mode = True
        config.save_pretrained(str(folder))
        if adapter is None and model.can_generate():
            model.generation_config.to_json_file(folder / "generation_config.json")
        if tokenizer is not None:
            tokenizer.save_pretrained(str(folder))
        self._described = True

    def _adapter_state(self, model: Any, adapter: str) -> dict[str, Any]:
        from peft import get_peft_model_state_dict

        def state(embeddings: Any) -> dict[str, Any]:
            return get_peft_model_state_dict(model, None, adapter, save_embedding_layers=embeddings)

        if self._with_embeddings is None:  # peft asks the hub whether they were resized, so once
            self._with_embeddings = len(state("auto")) > len(state(False))
        return state(self._with_embeddings)

    def _supersede(self, step: int) -> None:
        attic = self.folder / "superseded"
        shutil.rmtree(attic, ignore_errors=True)
        attic.mkdir()
        while self.steps and self.steps[-1] >= step:
            path = self._path(self.steps.pop())
            path.replace(attic / path.name)

"""A Recorder for Lightning."""

import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..training.recorder import Recorder


class RecorderCallback(Callback):
    """A step is one of `global_step`, or a batch if manual optimisation leaves that at 0."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._step_before = 0

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if not trainer.is_global_zero:
            return
        if trainer.global_step > self._step_before:  # not while gradients accumulate
            self.recorder.record(pl_module, trainer.global_step)
        elif not (trainer.global_step or pl_module.automatic_optimization):
            self.recorder.record(pl_module, trainer.fit_loop.total_batch_idx + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and not self.recorder.steps:
            rule = f"every={self.recorder.every} and start={self.recorder.start}"
            warnings.warn(f"nothing was recorded: no step of this run met {rule}", stacklevel=1)

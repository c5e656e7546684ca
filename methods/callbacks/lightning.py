"""A Recorder for Lightning."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..checkpoints.recorder import Recorder


class RecorderCallback(Callback):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._step_before = 0

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        # While gradients accumulate, a batch ends without a step.
        if trainer.is_global_zero and trainer.global_step > self._step_before:
            self.recorder.record(pl_module, trainer.global_step)

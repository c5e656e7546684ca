"""A Recorder and a RunningAverage for Lightning."""

import importlib.util
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ..core.batchnorm import batchnorm_layers
from ..core.libraries import is_a
from ..power_ema import PowerEMA
from ..training.ranks import takes_part
from ..training.recorder import Recorder
from ..training.running import EVERY, FILES, WIDTH, RunningAverage
from .common import SUFFIX, add_bests, same_random_numbers
from .lightning_validation import require_tested_version, validate_aside

if TYPE_CHECKING or importlib.util.find_spec("lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
else:  # its other name; a Trainer of either takes a callback of either
    from pytorch_lightning import Callback, LightningModule, Trainer


class _AfterSteps(Callback, ABC):
    """A step is one of `global_step`, or a batch if manual optimisation leaves that at 0."""

    _step_before = 0

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if trainer.global_step > self._step_before:  # not while gradients accumulate
            self._after_step(trainer, pl_module, trainer.global_step)
        elif not (trainer.global_step or pl_module.automatic_optimization):
            self._after_step(trainer, pl_module, trainer.fit_loop.total_batch_idx + 1)

    @abstractmethod
    def _after_step(self, trainer: Trainer, module: LightningModule, step: int) -> None: ...


class RecorderCallback(_AfterSteps):
    """Calls a `Recorder` after each optimizer step."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def _after_step(self, trainer: Trainer, module: LightningModule, step: int) -> None:
        self.recorder.optimizer = trainer.optimizers
        if takes_part(module, trainer.is_global_zero):
            self.recorder.record(module, step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.recorder.close()
        if trainer.is_global_zero and not self.recorder.steps:
            rule = f"every={self.recorder.every} and start={self.recorder.start}"
            warnings.warn(f"nothing was recorded: no step of this run met {rule}", stacklevel=1)


class AverageCallback(_AfterSteps):
    """Keeps a running average, and saves it with each checkpoint.

    Its first four arguments make the `RunningAverage` that it keeps as `running`.

    Args:
        width: As for `RunningAverage.applied`, if the average is validated.
        evaluate: Whether each validation of the live model is followed by one of the average, which
            logs `val_loss_average`. The module's validation hooks then run twice.
    """

    def __init__(
        self,
        folder: str | Path,
        files: int = FILES,
        every: int = EVERY,
        device: str | torch.device | None = None,
        width: float = WIDTH,
        evaluate: bool = False,
    ) -> None:
        self.width = PowerEMA(width).width
        self.evaluate = evaluate
        self.running = RunningAverage(folder, files, every, device, optimizer=())
        self._step: int | None = None  # the latest that this fit has taken
        self._seen_score: Any = None
        self._unscored: list[str] = []  # best files whose scores a resume has lost

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.evaluate:
            require_tested_version(trainer)
        self._step = None
        self._seen_score, _ = _kept_scores(trainer)
        # That happens in a new `dirpath`, where the next file then counts as the best.
        savers = _monitoring_savers(trainer)
        self._unscored = _best_files(s for s in savers if s.best_model_score is None)
        self.running.measure = savers[0].monitor if savers else ""
        self.running.close()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        super().on_train_batch_start(trainer)
        newest, _ = _kept_scores(trainer)
        if newest is not self._seen_score:  # a checkpoint was saved unannounced
            self._save(trainer, pl_module)

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        newest, best = _kept_scores(trainer)
        is_new_best = newest is not self._seen_score and newest is best
        ema = _callback_of(trainer, "WeightAveraging")
        best_step = self._step if is_new_best else None
        self.running.save(module, best_step, ema._average_model if ema else None)
        self._seen_score = newest
        if best_step:
            self._add_bests(trainer, module, self._unscored)
            self._unscored = []

    def _add_bests(self, trainer: Trainer, module: LightningModule, paths: list[str]) -> None:
        if takes_part(module, trainer.is_global_zero):
            add_bests(self.running, module, paths)

    def _after_step(self, trainer: Trainer, module: LightningModule, step: int) -> None:
        is_first = self._step is None
        self._step = step
        self.running.optimizer = trainer.optimizers
        if takes_part(module, trainer.is_global_zero):
            self.running.update(module, step)
        if is_first:
            self._add_bests(trainer, module, _best_files(_monitoring_savers(trainer)[:1]))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_in_training = trainer.state.fn == "fit" and not trainer.sanity_checking
        if not (self.evaluate and self._step and is_in_training):
            return
        with (
            same_random_numbers(pl_module.device),
            self.running.applied(pl_module, self.width, all_ranks=True) as is_applied,
        ):
            if not is_applied:
                return
            metrics = {name + SUFFIX: value for name, value in validate_aside(trainer).items()}
        trainer.callback_metrics.update(metrics)
        trainer._logger_connector.log_metrics(metrics)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._save(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # By `on_train_end`, another callback may have put its own average into the model.
        is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        is_over = trainer.should_stop or 0 < trainer.max_steps <= trainer.global_step
        if is_last_epoch or is_over or _saves_weights_only(trainer):
            self._save(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, pl_module)
        swa = _callback_of(trainer, "StochasticWeightAveraging")
        # With BatchNorm, its average has been in the model for a last epoch already.
        if swa and swa.n_averaged and not batchnorm_layers(pl_module):
            self.running.save(pl_module, ema=swa._average_model)
        if self._step:
            further = _best_files(_monitoring_savers(trainer)[1:])
            self._add_bests(trainer, pl_module, self._unscored + further)
        self._step = None
        self.running.close()


def _monitoring_savers(trainer: Trainer) -> list[Any]:
    """The ModelCheckpoints that keep a best file."""
    savers: list[Any] = trainer.checkpoint_callbacks
    return [saver for saver in savers if is_a(saver, "ModelCheckpoint") and saver.monitor]


def _best_files(savers: Iterable[Any]) -> list[str]:
    return [saver.best_model_path for saver in savers if saver.best_model_path]


def _kept_scores(trainer: Trainer) -> tuple[Any, Any]:
    """The scores of the first such saver's newest and best files.

    Each file's score is an object of its own, even if its value is another's.
    """
    savers = _monitoring_savers(trainer)
    return (savers[0].current_score, savers[0].best_model_score) if savers else (None, None)


def _callback_of(trainer: Trainer, class_name: str) -> Any:
    """The callback of that class, which an older Lightning may lack, or else None."""
    callbacks = trainer.callbacks  # pyright: ignore[reportAttributeAccessIssue]
    return next((callback for callback in callbacks if is_a(callback, class_name)), None)


def _saves_weights_only(trainer: Trainer) -> bool:
    """Lightning tells no callback of such a checkpoint."""
    savers = trainer.checkpoint_callbacks
    return bool(savers) and all(getattr(saver, "save_weights_only", False) for saver in savers)

"""A Recorder and a RunningAverage for the transformers Trainer."""

import re
import weakref
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from ..power_ema import PowerEMA
from ..training.callers import callers
from ..training.ranks import takes_part
from ..training.recorder import Recorder
from ..training.running import EVERY, FILES, WIDTH, RunningAverage
from .common import SUFFIX, add_bests, replaced, same_random_numbers

TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class RecorderCallback(TrainerCallback):
    """Calls a `Recorder` after each optimizer step."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.recorder.optimizer = kwargs["optimizer"]
        if takes_part(kwargs["model"], state.is_world_process_zero):
            self.recorder.record(kwargs["model"], state.global_step, kwargs.get("processing_class"))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.recorder.close()


class AverageCallback(TrainerCallback):
    """Keeps a running average, and saves it with each checkpoint.

    Its first four arguments make the `RunningAverage` that it keeps as `running`.

    Args:
        width: As for `RunningAverage.applied`, if the average is evaluated.
        evaluate: Whether each evaluation of the live model is followed by one of the average, which
            logs `eval_loss_average`. Whatever else your evaluation does then happens twice.
        trainer: The Trainer that evaluates. By default, it is the one that calls the callback.
    """

    def __init__(
        self,
        folder: str | Path,
        files: int = FILES,
        every: int = EVERY,
        device: str | torch.device | None = None,
        width: float = WIDTH,
        evaluate: bool = False,
        trainer: Trainer | None = None,
    ) -> None:
        self.width = PowerEMA(width).width
        self.evaluate = evaluate
        self.running = RunningAverage(folder, files, every, device, optimizer=())
        self._is_trainer_given = trainer is not None
        self._trainer = None if trainer is None else weakref.ref(trainer)
        self._is_unevaluated = False  # whether training has moved since the last evaluation
        self._earlier_best: str | None = None  # of a resumed run, until its first step

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None, "_is_trainer_given": False}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.evaluate and not self._is_trainer_given:  # transformers tells a callback of none
            trainer = next((caller for caller in callers() if isinstance(caller, Trainer)), None)
            if trainer is None:
                raise ValueError("only a transformers Trainer can evaluate; pass it as trainer=")
            self._trainer = weakref.ref(trainer)
        self._is_unevaluated = False
        self._earlier_best = state.best_model_checkpoint
        self.running.measure = args.metric_for_best_model or ""
        self.running.close()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model = kwargs["model"]
        self._is_unevaluated = True
        self.running.optimizer = kwargs["optimizer"]
        if takes_part(model, state.is_world_process_zero):
            self.running.update(model, state.global_step, kwargs.get("processing_class"))
            if self._earlier_best:
                add_bests(self.running, model, [self._earlier_best])
                self._earlier_best = None
        self._save_if_due(state, control, model)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._save_if_due(state, control, kwargs["model"])

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = self._trainer() if self._trainer else None
        if self.evaluate and self._is_unevaluated and trainer is not None:
            self._is_unevaluated = False  # with several data sets, this hook runs for each
            if metrics := self._metrics_of_the_average(trainer, kwargs["model"]):
                trainer.log(metrics)
        self._save_if_due(state, control, kwargs["model"])

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Under "best" a checkpoint isn't announced, and only now is it known to be the best.
        self.running.save(kwargs["model"], _best_step(state))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Otherwise the model no longer holds the last step's weights.
        if not (args.load_best_model_at_end and state.best_model_checkpoint):
            self.running.save(kwargs["model"], _best_step(state))
        self._is_unevaluated = False
        self.running.close()

    def _save_if_due(self, state: Any, control: Any, model: Any) -> None:
        """Ours comes first, so that no checkpoint of the trainer's is ever without it."""
        if control.should_save or control.should_training_stop:
            self.running.save(model, _best_step(state))

    def _metrics_of_the_average(self, trainer: Trainer, model: Any) -> dict[str, float]:
        """Other callbacks, such as early stopping, see nothing of this evaluation."""
        with (
            same_random_numbers(trainer.args.device),
            replaced(trainer.callback_handler, "callbacks", []),
            replaced(trainer.state, "log_history", []),
            self.running.applied(model, self.width, all_ranks=True) as is_applied,
        ):
            metrics = trainer.evaluate() if is_applied else {}
        return {
            name + SUFFIX: value
            for name, value in metrics.items()
            if name.startswith("eval_") and not name.endswith(TIMINGS)
        }


def _best_step(state: Any) -> int | None:
    """That of the Trainer's best checkpoint, which it calls `checkpoint-STEP`."""
    name = re.search(r"checkpoint-(\d+)$", state.best_model_checkpoint or "")
    return int(name[1]) if name else None

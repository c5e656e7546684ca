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
    """Records after each optimizer step.

    Args:
        recorder: What records.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if takes_part(kwargs["model"], state.is_world_process_zero):
            self.recorder.record(kwargs["model"], state.global_step, kwargs.get("processing_class"))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.recorder.close()


class AverageCallback(TrainerCallback):
    """Keeps a running average, saves it with each checkpoint, and logs `eval_loss_average`.

    Args:
        folder: Where the means go.
        files: As for `RunningAverage`.
        every: As for `RunningAverage`.
        device: As for `RunningAverage`.
        width: That of the power EMA which is evaluated, as a share of the run.
        evaluate: Whether each evaluation of the live model is followed by one of the average.

    Attributes:
        running: The running average.
    """

    def __init__(
        self,
        folder: str | Path,
        files: int = FILES,
        every: int = EVERY,
        device: str | torch.device | None = None,
        width: float = WIDTH,
        evaluate: bool = True,
    ) -> None:
        self.width, self.evaluate = PowerEMA(width).width, evaluate
        self.running = RunningAverage(folder, files, every, device)
        self._trainer: weakref.ref[Trainer] | None = None
        self._is_unevaluated = False  # whether training has moved since the last evaluation
        self._earlier_best: str | None = None  # of a resumed run, until its first step

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # A callback isn't given its Trainer, without which it can neither evaluate nor log.
        trainer = next((caller for caller in callers() if isinstance(caller, Trainer)), None)
        if trainer is None and self.evaluate:
            raise ValueError("only a transformers Trainer can evaluate; pass evaluate=False")
        self._trainer = None if trainer is None else weakref.ref(trainer)
        self._is_unevaluated, self._earlier_best = False, state.best_model_checkpoint
        self.running.close()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model, self._is_unevaluated = kwargs["model"], True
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
            trainer.log(self._metrics_of_the_average(trainer, kwargs["model"]))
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
            self.running.applied(model, self.width, all_ranks=True),
        ):
            metrics = trainer.evaluate()
        return {
            name + SUFFIX: value
            for name, value in metrics.items()
            if name.startswith("eval_") and not name.endswith(TIMINGS)
        }


def _best_step(state: Any) -> int | None:
    """That of the Trainer's best checkpoint, which it calls `checkpoint-STEP`."""
    name = re.search(r"checkpoint-(\d+)$", state.best_model_checkpoint or "")
    return int(name[1]) if name else None

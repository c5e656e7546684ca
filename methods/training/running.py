"""Averages during training, in such a way that the window can be chosen afterwards."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..checkpoints.lora import lora_layers
from ..checkpoints.state_dicts import tensors_of
from ..core.batchnorm import batchnorm_layers, recompute_batchnorm
from ..core.copies import restored
from ..core.libraries import unwrapped
from ..power_ema import PowerEMA
from . import baselines, ranks
from .continuity import MEANS
from .folder import RunFolder, prepare, stopping_on_failure, whole_step
from .means import Means
from .saved_form import SavedForm, adapter_config
from .schedule_free import evaluated_point, schedule_free_optimizers, watch_if_needed

FILES = 8
EVERY = 4  # results/running/README.md is the reason
WIDTH = 0.05


class RunningAverage:
    """Keeps the means of a few intervals of training, which `compare` combines into any window.

    Call `update` after each optimizer step, and `save` just before each of your own checkpoints
    and at the end. A new RunningAverage on the same folder carries on from there. Another run's
    files move to `superseded/N/`. If the model is sharded, every rank must make every call.

    Args:
        folder: Where the means go.
        files: How many means to keep, at least 2.
        every: The steps between two looks at the weights.
        device: Where the one float32 copy lives. By default, it is beside the weights.
        optimizer: The optimizer, or a list of them. It matters only if it is schedule-free. If it
            is left out and such a kind is loaded, a hook on all optimizers finds it.

    Attributes:
        has_stopped: Whether averaging has failed after its first step, as on a full disk. It then
            warns, and all further calls do nothing, so that training goes on.
        measure: The name of the score by which you choose your best checkpoint, for `compare`.
    """

    def __init__(
        self,
        folder: str | Path,
        files: int = FILES,
        every: int = EVERY,
        device: str | torch.device | None = None,
        optimizer: Any = None,
    ) -> None:
        if not (isinstance(files, int) and files >= 2):
            raise ValueError(f"files must be a whole number of at least 2, but is {files!r}")
        if not (isinstance(every, int) and every >= 1):
            raise ValueError(f"every must be a whole number of at least 1, but is {every!r}")
        self.folder = Path(folder)
        self.files = files
        self.every = every
        self.optimizer = optimizer
        self.has_stopped = False
        self.measure = ""
        watch_if_needed(optimizer)
        self.device = None if device is None else torch.device(device)
        prepare(self.folder)
        self._means: Means | None = None
        self._is_applied = False

    def __getstate__(self) -> dict[str, Any]:
        # A copy has to take the folder for itself.
        return vars(self) | {"_means": None, "_is_applied": False, "optimizer": None}

    def update(self, model: nn.Module, step: int, tokenizer: Any = None) -> None:
        """Take in the weights after optimizer step number `step`.

        The tokenizer is kept beside a transformers or peft model's config.
        """
        self._require_live_weights("update")
        step = whole_step(step)
        means = self._means
        if self.has_stopped:
            return
        if means:
            means.run.require_held()
        if means is None or step < means.progress.step or not means.run.is_of(model):
            self.close()
            _require_averageable(model)
            watch_if_needed(self.optimizer)
            run = RunFolder(self.folder, model, step, MEANS, self.every, tokenizer)
            run.about["measure"] = self.measure
            means = self._means = Means(run, model, step, self.files, self.every, self.device)
        if step > means.progress.step:
            with stopping_on_failure(self):
                means.update(model, step, lambda: schedule_free_optimizers(model, self.optimizer))

    def save(
        self, model: nn.Module, best_step: int | None = None, ema: nn.Module | None = None
    ) -> None:
        """Show the means so far in the folder, with the live weights as their baseline.

        A run that is resumed from this step ends with the same means as an unbroken one. If there
        has been no update since the latest save, no mean is written.

        Args:
            best_step: The step of the checkpoint that you keep as your best. If it is that of this
                save or the one before, its weights stay in the folder as a further baseline.
            ema: A copy of the model that holds an average of your own, such as torch's
                `AveragedModel`. The latest is a baseline too, and so is that of `best_step`.
        """
        self._require_live_weights("save")
        if self._means and not self._means.run.ranks.is_idle:
            means = self._require_same(model)
            if ema is not None:
                baselines.require_fits(means, model, ema)
            optimizers = schedule_free_optimizers(model, self.optimizer)
            with stopping_on_failure(self), evaluated_point(optimizers):
                # First, since this save replaces the weights of the one before.
                baselines.keep_as_best(means.run, best_step)
                if not means.save(model):
                    warnings.warn("the weights aren't finite, so the last save stays", stacklevel=2)
                    return
                if ema is not None:
                    baselines.keep_ema(means, ema)
                baselines.keep_as_best(means.run, best_step)

    def add_best(self, model: nn.Module, checkpoint: str | Path) -> None:
        """Keep a checkpoint of any format as a baseline, such as a best from before the means.

        Call it after the first `update`. No later best replaces it. If the folder has a best with
        these weights already, nothing is added.
        """
        self._require_live_weights("add_best")
        if not (self.has_stopped or (self._means and self._means.run.ranks.is_idle)):
            baselines.add_best(self._require_same(model), model, Path(checkpoint).expanduser())

    @contextmanager
    def applied(
        self,
        model: nn.Module,
        width: float = WIDTH,
        *,
        batches: Iterable[Any] | None = None,
        loss: Callable[[Any, Any], Any] | None = None,
        all_ranks: bool | None = None,
    ) -> Iterator[bool]:
        """Put the current average into the model, and afterwards the live weights again.

        Args:
            width: The standard deviation in time of the average's weights, as a share of the run.
            batches: If given, BatchNorm's statistics are recomputed on them, and not averaged.
            loss: `loss(model, batch)`, which runs the model on those batches.
            all_ranks: Whether every rank of an unsharded model makes this call, and gets rank 0's
                average. By default, that is so if `model` is DDP's wrapper.

        Yields:
            Whether the model holds the average, which it does unless averaging has stopped.
        """
        self._require_live_weights("applied")
        rule = PowerEMA(width)
        if (batches is None) != (loss is None):
            raise ValueError("recomputing BatchNorm needs both batches and loss")
        if batches is not None and batchnorm_layers(model) and ranks.is_sharded(model):
            raise ValueError("BatchNorm can't be recomputed on a sharded model; pass no batches")
        all_ranks = ranks.is_replicated(model) if all_ranks is None else all_ranks
        is_shared = all_ranks and ranks.has_other_ranks() and not ranks.is_sharded(model)
        is_without = self.has_stopped or (is_shared and dist.get_rank())
        means = None if is_without else self._require_same(model)

        form = means.run.form if means else SavedForm()
        names = list(means.accumulator.means) if means else []
        if is_shared:
            form, names = ranks.from_first_rank((form, names))
        state = form.bare_state(model)
        averaged = [ranks.local(state[name]) for name in names]

        optimizers = schedule_free_optimizers(model, self.optimizer)
        statistics = [buffer for layer in batchnorm_layers(model) for buffer in layer.buffers()]
        changed = averaged + [ranks.local(buffer) for buffer in statistics]
        with evaluated_point(optimizers), restored(changed), ExitStack() as undo:
            undo.callback(ranks.reshard, model)
            for optimizer in optimizers:  # the block may call its `train()`
                undo.callback(optimizer.eval)
            if means:
                means.load_average(state, rule)
            for tensor in averaged if is_shared else ():
                dist.broadcast(tensor, src=0)
            if batches is not None and loss is not None:
                frozen = self._means.frozen_batchnorm if self._means else set()
                layers = [layer for layer in batchnorm_layers(model) if id(layer) not in frozen]
                recompute_batchnorm(unwrapped(model), batches, loss, layers)
            self._is_applied = True
            undo.callback(setattr, self, "_is_applied", False)
            yield bool(names)

    def close(self) -> None:
        """Free the copy, and let another process write to the folder. It doesn't save."""
        if self._means:
            self._means.run.release()
        self._means = None

    def _require_live_weights(self, call: str) -> None:
        if self._is_applied:
            raise ValueError(
                f"{call}() needs the live weights, and within applied() the model holds the "
                "average; call it after that block"
            )

    def _require_same(self, model: nn.Module) -> Means:
        if self._means is None:
            raise ValueError(
                "nothing has been averaged yet: call update() first. For a run that has ended, "
                f"use `sewa average {self.folder}`"
            )
        if not self._means.run.is_of(model):
            raise ValueError("this is not the model that update() was given")
        if self._means.run.ranks.is_idle:
            raise ValueError("only rank 0 has the average; pass DDP's wrapper, on every rank")
        self._means.run.require_held()
        return self._means


def _require_averageable(model: nn.Module) -> None:
    """Raise ValueError if the means would leave out part of what trains, or have no use."""
    ranks.require_readable(model)
    SavedForm().keys(model)  # it raises if two names clash
    tensors = tensors_of(SavedForm().bare_state(model))
    saved = {ranks.memory_of(tensor) for tensor in tensors.values()}
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if not trained:
        raise ValueError("no parameter of the model requires a gradient, so none is averaged")
    for name, parameter in trained.items():
        if parameter.is_meta:
            raise ValueError(f"{name} is on the meta device, where it has no values to average")
        if ranks.memory_of(parameter) not in saved:
            raise ValueError(
                f"{name} trains, but isn't saved as it is, so it can't be averaged; "
                "with peft, list its module in modules_to_save"
            )
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    lora_layers(shapes, adapter_config(model), "the model")

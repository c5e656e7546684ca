"""A second pass of Lightning's validation, which leaves no trace in the trainer.

Lightning has no public way to validate during `fit`, so this runs a twin of its private loop.
"""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .common import replaced

OLDEST, NEWEST = (2, 6), (2, 6)  # the releases on whose loop this is tested


def require_tested_version(trainer: Any) -> None:
    """Raise ValueError for a Lightning whose private loop may not be the one copied here."""
    base = next(kind for kind in reversed(type(trainer).__mro__) if kind.__name__ == "Trainer")
    version = sys.modules[base.__module__.partition(".")[0]].__version__
    if not OLDEST <= tuple(map(int, version.split(".")[:2])) <= NEWEST:
        raise ValueError(f"evaluate=True needs Lightning 2.6, and this is {version}")


def validate_aside(trainer: Any) -> dict[str, Any]:
    """Validate again from within `on_validation_end`, and return what the module logs."""
    epoch_loop = trainer.fit_loop.epoch_loop
    connector = trainer._logger_connector
    loop = epoch_loop.val_loop
    quiet: Any = type(connector)(trainer)
    quiet._callback_metrics = dict(trainer.callback_metrics)
    quiet.log_metrics = lambda *args, **kwargs: None
    loop._results.reset()  # Lightning does so next; till then, torchmetrics hold the live batches

    twin = copy.copy(loop)
    twin.batch_progress = type(loop.batch_progress)()
    twin._results = type(loop._results)(training=False)
    twin._module_mode = type(loop._module_mode)()
    twin._seen_batches_per_dataloader = loop._seen_batches_per_dataloader.copy()
    with (
        replaced(epoch_loop, "val_loop", twin),
        replaced(trainer, "_logger_connector", quiet),
        replaced(trainer, "callbacks", []),
        replaced(trainer, "should_stop", trainer.should_stop),
        _same_schedule(trainer),
    ):
        by_loader = twin.run()
    return {name: value for metrics in by_loader for name, value in metrics.items()}


@contextmanager
def _same_schedule(trainer: Any) -> Iterator[None]:
    """A module may step its scheduler in a validation hook, which must count only once."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    states = [copy.deepcopy(scheduler.state_dict()) for scheduler in schedulers]
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    rates = [group.get("lr") for group in groups]
    try:
        yield
    finally:
        for scheduler, state in zip(schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        for group, rate in zip(groups, rates, strict=True):
            if rate is not None:
                group["lr"] = rate

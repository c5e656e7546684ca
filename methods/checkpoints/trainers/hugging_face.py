"""The Trainer of transformers, which also trains for peft, trl and sentence-transformers."""

from pathlib import Path
from typing import Any

from ..folders import read_json
from ..formats.base import Contents
from .base import Facts, Trainer, number, stored_name

STATE = "trainer_state.json"
LOSSES = ("loss", "eval_loss")


class Transformers(Trainer):
    """Each `checkpoint-N` has the run's log so far. The final model lies in the run's folder."""

    name = "transformers"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        if not path.is_dir():
            return None
        state = read_json(path / STATE)
        if not state:
            return self._facts_of_final_model(path)
        step = number(state.get("global_step"))
        log = [entry for entry in state.get("log_history") or () if isinstance(entry, dict)]
        scores = {}
        for entry in log:
            if entry.get("step") == step:
                scores |= {k: v for k, v in entry.items() if k not in ("step", "epoch")}
        for name in list(scores):  # AverageCallback's are no scores of this checkpoint
            scores.pop(f"{name}_average", None)
        # A resumed run carries its log on, and a new run in the same folder starts another.
        losses = []
        for entry in log:
            losses += [(entry.get("step"), repr(entry[key])) for key in LOSSES if key in entry]
        best = stored_name(state.get("best_model_checkpoint"))
        return Facts(self.name, step=step, run=tuple(losses), scores=scores, best=best)

    def _facts_of_final_model(self, run: Path) -> Facts | None:
        states = {file.parent.name: read_json(file) for file in run.glob(f"checkpoint-*/{STATE}")}
        return Facts(self.name, step=_final_step(states)) if states else None


def _final_step(states: dict[str, dict[str, Any]]) -> float | None:
    """The latest step at which training can have ended, given each checkpoint's state by name."""
    steps = {name: number(state.get("global_step")) or 0 for name, state in states.items()}
    newest = max(steps, key=lambda name: steps[name])
    planned = number(states[newest].get("max_steps"))
    # Under `save_strategy="best"`, no save is ever due.
    are_all_bests = all(
        stored_name(state.get("best_model_checkpoint")) == name for name, state in states.items()
    )
    if planned is None or are_all_bests:
        return planned
    previous = max((step for step in steps.values() if step < steps[newest]), default=0)
    next_save = steps[newest] + (steps[newest] - previous)
    return min(planned, next_save)

"""The Trainer of transformers, which also trains for peft, trl and sentence-transformers."""

from pathlib import Path

from ..folders import read_json
from ..formats.base import Contents
from .base import Facts, Trainer, number, stored_name

STATE = "trainer_state.json"
LOSSES = ("loss", "eval_loss")


class Transformers(Trainer):
    """Each `checkpoint-N` has the run's log so far. The final model lies in the run's folder."""

    name = "transformers"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        state = read_json(path / STATE)
        if not state:  # a final model holds its step only after `save_state()`
            return None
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
        # It doesn't store the name of `metric_for_best_model`, but its best value.
        best_score = state.get("best_metric")
        measures = [key for entry in log for key in entry if entry[key] == best_score]
        measure = next((key for key in measures if key.startswith("eval_")), "")
        return Facts(self.name, step, run=tuple(losses), scores=scores, best=best, measure=measure)

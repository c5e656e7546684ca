"""timm's training script and its CheckpointSaver."""

from pathlib import Path

from ..formats.base import Contents
from ..formats.unpickling import attributes
from .base import Facts, Trainer, number


class Timm(Trainer):
    """A file has its epoch and one `metric`, which `args.eval_metric` names."""

    name = "timm"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        saved = attributes(contents.tree)
        if not {"arch", "state_dict", "epoch", "version"} <= saved.keys():
            return None
        scores = {}
        if "metric" in saved:
            name = attributes(saved.get("args")).get("eval_metric")
            scores[name if isinstance(name, str) else "metric"] = saved["metric"]
        measure = next((name for name in scores if name != "metric"), "")
        return Facts(self.name, epoch=number(saved["epoch"]), scores=scores, measure=measure)

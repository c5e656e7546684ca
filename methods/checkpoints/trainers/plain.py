"""A loop of the user's own, which saves a dict with the usual keys."""

import re
from pathlib import Path

from ..formats.base import Contents
from ..formats.unpickling import attributes
from .base import Facts, Trainer, number

STEPS = ("global_step", "global_steps", "step", "iteration", "iter", "iter_num", "num_updates")
# The best score so far belongs to the run, and not to this checkpoint.
SCORE = re.compile(
    r"(?!.*(best|min|max)).*(?<![a-z])(loss|acc|accuracy|score|metric|ppl|bleu|wer|cer|f1|map|miou"
    r"|auc|prec|psnr|reward)(?![a-z])",
    re.IGNORECASE,
)


class PlainLoop(Trainer):
    """It takes a step, an epoch and scores from the top of the file."""

    name = "a plain loop"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        saved = attributes(contents.tree)
        steps = [number(saved[key]) for key in STEPS if key in saved]
        scores = {
            key: value
            for key, value in saved.items()
            if isinstance(key, str) and SCORE.match(key) and "." not in key
        }
        return Facts(self.name, next(iter(steps), None), number(saved.get("epoch")), scores=scores)

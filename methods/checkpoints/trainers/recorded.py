"""Our own Recorder and RunningAverage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..folders import MODEL_FILES, read_json
from ..formats.base import Contents
from ..formats.unpickling import attributes
from .base import Facts, Trainer, number

FORMAT = 1
MARK_KEY = "sewa-bench"  # in a state dict's `_metadata`, which `load_state_dict` passes over
MARK_FILE = "sewa-bench.json"  # in a distributed checkpoint's folder

# The folders beside a run's files.
RESUME = ".resume"  # a running average's files that aren't on show
SUPERSEDED = "superseded"  # abandoned attempts
TRAINER_EMA = "trainer-ema"  # a copy of the trainer's own latest average
TRAINER_BEST = "trainer-best"  # a copy of its best checkpoint
TRAINER_BEST_EMA = "trainer-best-ema"  # a copy of its own average at that checkpoint
OTHER_BEST = "other-best"  # copies of best checkpoints that no later one replaces
COPIES_BY_STEP = (TRAINER_EMA, TRAINER_BEST, TRAINER_BEST_EMA)
BASELINE_FOLDERS = {  # with the role of their files
    TRAINER_EMA: "stored-ema",
    TRAINER_BEST: "trainer-best",
    TRAINER_BEST_EMA: "trainer-best",
    OTHER_BEST: "trainer-best",
}
SIDE_FOLDERS = (MODEL_FILES, RESUME, SUPERSEDED, *BASELINE_FOLDERS)


class Recorded(Trainer):
    """Each file is a plain state dict, marked with its run and its steps."""

    name = "sewa-bench"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        mark = mark_of(path, contents)
        if not mark:
            return None
        return Facts(
            self.name,
            step=number(mark.get("step")),
            first_step=number(mark.get("first_step")),
            run=(mark.get("run"),),
            measure=str(mark.get("measure", "")),
            lightning=attributes(mark.get("lightning")),
        )


def mark_of(path: Path, contents: Contents) -> dict[str, Any]:
    """The mark of a recorded file. It is empty for any other file."""
    if path.is_dir():
        mark = read_json(path / MARK_FILE)
    else:
        mark = attributes(attributes(getattr(contents.tree, "_metadata", None)).get(MARK_KEY))
    require_known_format(mark, path)
    return dict(mark)


def require_known_format(mark: Mapping[str, Any], path: Path) -> None:
    """Raise ValueError if a later release wrote what carries this mark."""
    if (number(mark.get("format")) or 0) > FORMAT:
        raise ValueError(f"{path} has format {mark['format']}, which needs a newer sewa-bench")

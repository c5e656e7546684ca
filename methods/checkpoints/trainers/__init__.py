"""Trainers' habits. A trainer is one short file here, and a line below."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..folders import FolderFiles
from ..formats.base import Contents
from ..state_dicts import Places
from .base import Facts, Trainer
from .hugging_face import Transformers
from .kohya import Kohya
from .lightning import Lightning
from .megatron import Megatron
from .mlx_lm import MlxLm
from .mmengine import MMEngine
from .plain import PlainLoop
from .recorded import Recorded
from .speechbrain import SpeechBrain
from .stable_baselines import StableBaselines
from .timm import Timm
from .torchtitan import Torchtitan
from .ultralytics import Ultralytics

# The first that answers is believed, so the loop that fits anything comes last.
TRAINERS: tuple[Trainer, ...] = (
    Recorded(),
    Transformers(),
    Lightning(),
    Timm(),
    MMEngine(),
    Kohya(),
    MlxLm(),
    Ultralytics(),
    StableBaselines(),
    SpeechBrain(),
    Megatron(),
    Torchtitan(),
    PlainLoop(),
)


def facts_of(path: Path, contents: Contents) -> Facts:
    """What a checkpoint's trainer stored about it."""
    return _first(trainer.facts(path, contents) for trainer in TRAINERS) or Facts()


def places_in(tree: Any) -> Places | None:
    """Where a trainer that we know keeps the weights in a file."""
    if not isinstance(tree, Mapping):
        return None
    return _first(trainer.places(tree) for trainer in TRAINERS)


def files_of(folder: Path) -> FolderFiles | None:
    """The files of a folder, if a trainer knows it for one of its checkpoints."""
    return _first(trainer.files(folder) for trainer in TRAINERS)


def text_for_average(file: Path) -> str | None:
    """What an average should have in place of a copied file, if not the file itself."""
    return _first(trainer.text_for_average(file) for trainer in TRAINERS)


def _first(answers: Any) -> Any:
    return next((answer for answer in answers if answer is not None), None)

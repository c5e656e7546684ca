"""SpeechBrain, whose checkpoint is a folder with a file for each part of the recipe."""

import re
from pathlib import Path

from ..folders import FolderFiles, is_training_state
from ..formats.base import Contents
from .base import Facts, Trainer, number

META = "CKPT.yaml"
NO_SCORES = ("unixtime", "epoch", "end-of-epoch")
STATE = re.compile(r"normali[sz]|counter|brain|dataloader|anneal|noam", re.IGNORECASE)
TORCH_FILE_STARTS = (b"PK", b"\x80\x02")  # the other `.ckpt` files are text


class SpeechBrain(Trainer):
    """Its loader needs every file, so those that hold no network are copied."""

    name = "SpeechBrain"

    def files(self, folder: Path) -> FolderFiles | None:
        if not (folder / META).is_file():
            return None
        files = FolderFiles()
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            with file.open("rb") as opened:
                is_torch_file = opened.read(2) in TORCH_FILE_STARTS
            if is_torch_file and not (is_training_state(file) or STATE.search(file.name)):
                files.weights.append(file)
            else:
                files.copied.append(file)
        return files

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        if not (path / META).is_file():
            return None
        meta = _numbers_in(path / META)
        return Facts(
            self.name,
            step=_numbers_in(path / "brain.ckpt").get("optimizer_step") or None,
            time=meta.get("unixtime"),
            scores={name: value for name, value in meta.items() if name not in NO_SCORES},
        )

    def text_for_average(self, file: Path) -> str | None:
        if file.name != META:
            return None
        scores = _numbers_in(file).keys() - set(NO_SCORES)
        lines = file.read_text("utf-8").splitlines(keepends=True)
        return "".join(line for line in lines if line.partition(":")[0] not in scores)


def _numbers_in(path: Path) -> dict[str, float]:
    """The lines `key: number` of a YAML file, which may hold Python's tags and so isn't loaded."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    pairs = re.findall(r"^([\w-]+): (\S+)$", text, re.MULTILINE)
    return {key: float(value) for key, value in pairs if number(value) is not None}

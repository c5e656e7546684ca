"""Whatever is recorded, restarted or averaged, no file of the user's or of another run is lost."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sewa.methods import Recorder, RunningAverage, average

pytestmark = pytest.mark.filterwarnings("ignore")

USERS_NAMES = [
    "notes.txt",
    "superseded/notes.txt",
    "superseded/1/notes.txt",
    "superseded/step-000000003.pt",
    "model-files/notes.txt",
    ".resume/notes.txt",
    "step-000000004.pt",
    "mean-000000001-000000008.pt",
]
trainings = st.fixed_dictionaries(
    {
        "start": st.sampled_from([0, 1, "next", "next", "back", "gap"]),
        "steps": st.integers(1, 12),
        "keep": st.integers(2, 5),
        "every": st.integers(1, 3),
        "width": st.sampled_from([1, 1, 2]),
        "means": st.booleans(),
    }
)
actions = st.one_of(
    trainings,
    trainings,
    st.tuples(st.sampled_from(["write", "copy", "average"]), st.sampled_from(USERS_NAMES)),
)


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def digests(folder):
    return {digest(path) for path in folder.rglob("*") if path.is_file()}


class History:
    """Does things to a folder, and keeps its own account of what may never disappear."""

    def __init__(self, root):
        self.root, self.folder = root, root / "pool"
        self.folder.mkdir()
        self.step, self.last_training = 0, None
        self.kept = set()  # the contents that must stay, wherever they move
        self.in_place = {}  # and those that must stay where they are
        self.replaceable = set()  # what the present run may rotate out

    def train(self, training):
        start = training["start"]
        first = {"next": self.step + 1, "back": max(2, self.step - 3), "gap": self.step + 50}
        before = self.last_training or training
        is_same_run = start in ("next", "back") and training["keep"] >= before["keep"]
        is_same_run &= all(training[key] == before[key] for key in ("width", "means"))
        if not is_same_run:
            self.kept |= self.replaceable
            self.replaceable = set()

        model = nn.Linear(training["width"], 1)
        kind = RunningAverage if training["means"] else Recorder
        writer = kind(self.folder, training["keep"], training["every"])
        start = first.get(start, start)
        abandoned = [p for p in self.folder.glob("*.pt") if int(p.stem.split("-")[-1]) >= start]
        self.kept |= set(map(digest, abandoned))
        for self.step in range(start, start + training["steps"]):
            nn.init.normal_(model.weight)
            (writer.update if training["means"] else writer.record)(model, self.step)
        if training["means"]:
            writer.save(model)
        self.last_training = training
        self.replaceable = {digest(path) for path in self.folder.glob("*.pt")} - self.kept

    def as_the_user(self, what, name):
        path, recorded = self.folder / name, sorted(self.folder.glob("step-*.pt"))
        if path.exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if what == "write":
            torch.save({"weight": torch.randn(1, 1), "bias": torch.randn(1)}, path)
        elif what == "copy" and recorded:
            shutil.copyfile(recorded[0], path)
        elif what == "average":
            with suppress(ValueError):
                average(self.folder, "all", output=path)
        if path.exists():
            self.kept.add(digest(path))
            if "notes" in name and "model-files" not in name:
                self.in_place[path] = digest(path)


@given(st.lists(actions, min_size=2, max_size=7))
def test_no_file_of_the_users_or_of_another_run_changes_or_disappears(sequence):
    with tempfile.TemporaryDirectory() as scratch:
        history = History(Path(scratch))
        for action in sequence:
            if isinstance(action, dict):
                history.train(action)
            else:
                history.as_the_user(*action)
            assert history.kept <= digests(history.folder)
            assert {path: digest(path) for path in history.in_place} == history.in_place

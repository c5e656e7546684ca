"""The folder behind `--data d4rl-policies`, made from the public sources in docs/data.md."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..download import download
from ..pickles import load_arrays
from ..storage import replacing
from .behaviour import LAYERS

HOST = "https://raw.githubusercontent.com"
TFDS = "digitty-forks/tensorflow-datasets/aa6bbf949e676904cb2ce4c34e46113d7cd43021"
D4RL_V0 = (
    "DarwinWhite/q-filter-to-prevent-unwanted-imitation-learning/"
    "52edd2524e601673c607040493721e1166014a37"
)
DOPE = "paulpak58/data_augmented_ope/ad06511005b727828515e82eb20d13565509bd9b"
DOWNLOAD_BYTES = 4_000_000
FOLDER_DIGEST = "2cf7c68d71dbb586"  # of the six files that `make_folder` writes
ARRAYS = [f"{layer}/{part}" for layer in LAYERS for part in ("weight", "bias")]


@dataclass(frozen=True)
class Source:
    """A file on GitHub, at a fixed commit, that holds one policy."""

    path: str
    sha256: str


def _d4rl_sample(robot: str, sha256: str) -> Source:
    folder = f"{TFDS}/tensorflow_datasets/d4rl/d4rl_mujoco_{robot}/dummy_data"
    return Source(f"{folder}/{robot}_medium-v2.hdf5", sha256)


SOURCES = {
    "hopper-medium": _d4rl_sample(
        "hopper", "434de4016d4f326be27cc40fe3983d4163ef0c95a171cc361973a0463e26abf1"
    ),
    "walker2d-medium": _d4rl_sample(
        "walker2d", "f252edb370faadbdcfad3f96ccdb63847514f7b6dbf0981f666641e69ec5cb9c"
    ),
    "halfcheetah-medium": _d4rl_sample(
        "halfcheetah", "f234d84d429ca59694ff05593f04d44663ca5cc8b2f205599947e780e76a065a"
    ),
    "hopper-expert": Source(
        f"{D4RL_V0}/berkeley/hopper_params.pkl",
        "5cfb4a85fa8e6d9db54e2d9f936af83f2c304131dae5a1294b7a0a7cf0a25450",
    ),
    "walker2d-expert": Source(
        f"{DOPE}/src/d4rl/walker/walker_online_9.pkl",
        "95aaa3f5b9dc0bcc9a9ffd78d5c898c698dba64f35344c353a2473184c040e2f",
    ),
    "halfcheetah-expert": Source(
        f"{DOPE}/src/d4rl/halfcheetah/halfcheetah_online_8.pkl",
        "8634260ffffd0f4a276a11ce1f5fed28737110dda366135d2a620411f1d27e4a",
    ),
}


def make_folder(folder: Path) -> None:
    """Download the policies that `folder` lacks, and write each as ROBOT-LEVEL.npz."""
    advice = "On a machine with a network, scripts/d4rl_policies.py makes the folder."
    for name, source in SOURCES.items():
        if (folder / f"{name}.npz").exists():
            continue
        place, _, file_name = source.path.rpartition("/")
        # A sample has the name of the full data set, so the cache needs another for it.
        cached_as = f"policy-{source.sha256[:16]}"
        path = download(file_name, [f"{HOST}/{place}/"], source.sha256, advice, cached_as)
        arrays: Any = _from_hdf5(path) if file_name.endswith(".hdf5") else _from_pickle(path)
        with replacing(folder / f"{name}.npz") as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)


def is_complete(folder: Path) -> bool:
    """Whether `folder` has all six policies."""
    return all((folder / f"{name}.npz").exists() for name in SOURCES)


def _from_hdf5(path: Path) -> dict[str, np.ndarray]:
    with h5py.File(path) as file:
        return {name: np.asarray(file[f"metadata/policy/{name}"], np.float32) for name in ARRAYS}


def _from_pickle(path: Path) -> dict[str, np.ndarray]:
    """In the file's own order, since the data's name is a digest of the bytes that are written."""
    stored = load_arrays(path)
    return {
        name: np.ascontiguousarray(array, np.float32)
        for name, array in stored.items()
        if name in ARRAYS
    }

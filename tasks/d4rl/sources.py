"""Where demonstrations come from: rollouts of policies, HDF5 files or Minari."""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..base import DataInfo
from ..corpus import data_folder
from ..download import download
from ..storage import cache_folder, digest, downloads_folder, fetch, file_digest, lock, store
from . import published_policies
from .behaviour import BehaviourPolicy
from .originals import MIRRORS, ORIGINALS
from .physics import SIZES, without_deprecation_notices
from .rollouts import collect_episodes
from .simulator import GymnasiumEnvs, Robots, Simulator

BUILTIN_POLICIES = Path(__file__).with_name("policies")
ROW_DIGESTS = Path(__file__).with_name("row_digests.json")  # from scripts/row_digests.py
ROLLOUT_VERSION = 2
FEWEST_TRANSITIONS = 100


class Source(ABC):
    """The base of all sources of demonstrations, for one robot and level.

    A subclass writes `describe` and `read`. It may also override `episode_lengths`,
    `check_episodes`, `downloads`, `preparations` and `simulator`.
    """

    def __init__(self, robot: str, level: str) -> None:
        self.robot = robot
        self.level = level
        self.parts = level.split("-")  # medium-expert is the two joined

    @abstractmethod
    def describe(self) -> DataInfo:
        """Check the data, and say which it is."""

    @abstractmethod
    def read(self) -> np.ndarray:
        """One row of observation and action per transition."""

    def episode_lengths(self) -> np.ndarray:
        """How the rows of `read` divide into episodes."""
        raise ValueError(f"{type(self).__name__} doesn't know where its episodes start")

    def downloads(self) -> dict[str, int]:
        """The rough number of bytes still to fetch, by file."""
        return {}

    def check_episodes(self) -> None:
        """Raises ValueError if `episode_lengths` would."""
        self.episode_lengths()

    def preparations(self) -> dict[str, Callable[[], Any]]:
        """The slow steps that are still to do, by description."""
        return {}

    def simulator(self, count: int) -> Simulator:
        """The simulator that a policy for this data is tested in, with `count` slots."""
        return Robots(self.robot, count)


def open_source(data: str | None, robot: str, level: str, transitions: int) -> Source:
    """The source that `--data` names. `transitions` is the size of a level that is generated."""
    if data in (None, "builtin"):
        return Rollouts(robot, level, BUILTIN_POLICIES, transitions)
    if data == "d4rl":
        return Hdf5Files(robot, level, None)
    if data == "minari":
        return MinariSets(robot, level)
    if data == "d4rl-policies":
        root = data_folder("d4rl", None)
        if root and (root / "policies").is_dir():
            return Rollouts(robot, level, root / "policies", transitions)
        return PublishedRollouts(robot, level, transitions)
    folder = Path(data).expanduser()
    if any(folder.glob("*.hdf5")):
        return Hdf5Files(robot, level, folder)
    if any(folder.glob("*.npz")):
        return Rollouts(robot, level, folder, transitions)
    raise ValueError(
        f"data {data!r} is not builtin, d4rl, d4rl-policies, minari or a folder with .npz policies "
        "or .hdf5 files"
    )


class Rollouts(Source):
    """Episodes of the behaviour policies in a folder, generated once and cached.

    Their fingerprint is a digest of the rows. Ours are shipped, so a plan needn't generate those.
    """

    def __init__(self, robot: str, level: str, folder: Path, transitions: int) -> None:
        super().__init__(robot, level)
        self.folder = folder
        self.transitions = transitions

    def _policy_file(self, part: str) -> Path:
        return self.folder / f"{self.robot}-{part}.npz"

    def _policy(self, part: str) -> BehaviourPolicy:
        return BehaviourPolicy.load(self._policy_file(part), *SIZES[self.robot])

    def _policies_digest(self) -> str:
        return digest([file_digest(path) for path in sorted(self.folder.glob("*.npz"))])

    def _name_and_owner(self) -> tuple[str, str]:
        if self.folder == BUILTIN_POLICIES:
            return f"builtin-v{ROLLOUT_VERSION}", "the built-in policies"
        policies = self._policies_digest()
        if policies == published_policies.FOLDER_DIGEST:
            return f"d4rl-policies-v{ROLLOUT_VERSION}", "D4RL's policies and stand-in experts"
        return f"rollouts-{policies[:6]}", "a folder of policies"

    def _cache_file(self, part: str, content: str) -> Path:
        """Where a level's "rows", "lengths" or "digest" are."""
        policy = file_digest(self._policy_file(part))
        key = digest(policy, self.robot, part, self.transitions, ROLLOUT_VERSION)
        return cache_folder() / "data" / f"{self.robot}-{part}-{content}-{key}"

    def _deviation_file(self) -> Path:
        """It exists once this machine has made other rows from these policies than ours."""
        key = digest(self._policies_digest(), self.transitions, ROLLOUT_VERSION)
        return cache_folder() / "data" / f"other-rows-{key}"

    def _expected_digest(self, part: str) -> str | None:
        """The digest of our rows, if we ship one and this machine isn't known to make others."""
        if self._deviation_file().exists():
            return None
        name, _ = self._name_and_owner()
        shipped = json.loads(ROW_DIGESTS.read_bytes())
        return shipped.get(f"{name} {self.robot}-{part} {self.transitions}")

    def describe(self) -> DataInfo:
        for part in self.parts:
            self._policy(part)
        digests = [self._expected_digest(part) or self.rows_digest(part) for part in self.parts]
        name, whose = self._name_and_owner()
        note = f"rollouts of {whose}, {self.transitions:,} transitions per level; not D4RL's files"
        if self._deviation_file().exists():
            name += "-local"
            note += ", and not the rows of the committed results"
        return DataInfo("d4rl", name, digest(digests), note)

    def preparations(self) -> dict[str, Callable[[], Any]]:
        steps = {}
        for part in self.parts:
            if not self._cache_file(part, "rows").exists():
                title = f"generate {self.transitions:,} {self.robot}-{part} transitions"
                steps[title] = partial(self._get, part, "rows")
        return steps

    def rows_digest(self, part: str) -> str:
        """The digest of one level's rows and episodes, as this machine generates them."""
        return str(self._get(part, "digest"))

    def _get(self, part: str, content: str) -> np.ndarray:
        with lock(self._cache_file(part, "rows").name):
            stored = fetch(self._cache_file(part, content))
            if stored is not None:
                return np.load(io.BytesIO(stored))
            arrays = self._generate(part)
            for name, array in arrays.items():
                _store_array(self._cache_file(part, name), array)
            return arrays[content]

    def _generate(self, part: str) -> dict[str, np.ndarray]:
        seed = 1 if part == "expert" else 0
        episodes = collect_episodes(self.robot, self._policy(part), self.transitions, seed)
        rows = np.concatenate(episodes)
        lengths = np.array([len(episode) for episode in episodes])
        found = digest(hashlib.sha256(rows.data).hexdigest(), lengths.tolist())
        if self._expected_digest(part) not in (None, found):
            store(self._deviation_file(), b"")
            raise ValueError(
                f"this machine generates other {self.robot}-{part} rows than ours. Give the "
                "command again to run on them, under a name of their own"
            )
        return {"rows": rows, "lengths": lengths, "digest": np.array(found)}

    def read(self) -> np.ndarray:
        return np.concatenate([self._get(part, "rows") for part in self.parts])

    def episode_lengths(self) -> np.ndarray:
        return np.concatenate([self._get(part, "lengths") for part in self.parts])

    def check_episodes(self) -> None:
        """Rollouts always have them."""


def _store_array(path: Path, array: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array)
    store(path, buffer.getbuffer())


class PublishedRollouts(Rollouts):
    """Rollouts of D4RL's medium policies and of stand-in experts, fetched into the cache."""

    def __init__(self, robot: str, level: str, transitions: int) -> None:
        folder = downloads_folder() / f"policies-{digest(str(published_policies.SOURCES))}"
        super().__init__(robot, level, folder, transitions)

    def downloads(self) -> dict[str, int]:
        if published_policies.is_complete(self.folder):
            return {}
        return {"six policies from GitHub": published_policies.DOWNLOAD_BYTES}

    def _policy_file(self, part: str) -> Path:
        with lock(self.folder.name):
            published_policies.make_folder(self.folder)
        return super()._policy_file(part)


class Hdf5Files(Source):
    """Files in D4RL's layout: the originals, downloaded, or whatever a folder holds."""

    def __init__(self, robot: str, level: str, folder: Path | None) -> None:
        super().__init__(robot, level)
        self.folder = folder

    @property
    def name(self) -> str:
        """The name that D4RL gives this robot's and level's file."""
        return f"{self.robot}_{'_'.join(self.parts)}-v2.hdf5"

    def downloads(self) -> dict[str, int]:
        present = self.folder or (downloads_folder() / self.name).exists()
        return {} if present else {self.name: ORIGINALS[self.name][0]}

    @cached_property
    def paths(self) -> list[Path]:
        """The one file with the whole level, or else a file for each half of it."""
        name = self.name
        if self.folder is None:
            advice = "Pass a folder that holds the file with --data."
            return [download(name, MIRRORS, ORIGINALS[name][1], advice)]
        halves = [self.folder / f"{self.robot}_{part}-v2.hdf5" for part in self.parts]
        if (self.folder / name).exists():
            return [self.folder / name]
        if all(path.exists() for path in halves):
            return halves
        raise ValueError(f"{self.folder} has no {name}")

    def describe(self) -> DataInfo:
        checksums = [file_digest(path) for path in self.paths]
        for path, checksum in zip(self.paths, checksums, strict=True):
            size, expected = ORIGINALS[path.name]
            if path.stat().st_size == size and checksum != expected:
                raise ValueError(f"{path} is damaged: its checksum is not the original's")
        self.read()
        if checksums == [ORIGINALS[self.paths[0].name][1]]:
            return DataInfo("d4rl", "d4rl-v2", digest(checksums), "the original D4RL v2 files")
        listing = [_sample_digest(path) for path in sorted(self.paths[0].parent.glob("*.hdf5"))]
        note = "HDF5 files from a folder; not the original D4RL files"
        return DataInfo("d4rl", f"hdf5-{digest(listing)[:6]}", digest(checksums), note)

    def read(self) -> np.ndarray:
        return np.concatenate([self._read(path) for path in self.paths])

    def episode_lengths(self) -> np.ndarray:
        lengths = []
        for path in self.paths:
            with h5py.File(path) as file:
                for name in ("terminals", "timeouts"):
                    if name not in file:
                        raise ValueError(f"{path} has no {name}, which tell its episodes apart")
                ends = (_numbers(file, "terminals") != 0).ravel()
                ends |= (_numbers(file, "timeouts") != 0).ravel()
            lengths.append(np.diff(np.flatnonzero(ends[:-1]) + 1, prepend=0, append=len(ends)))
        return np.concatenate(lengths)

    def _read(self, path: Path) -> np.ndarray:
        try:
            with h5py.File(path) as file:
                observations = _numbers(file, "observations")
                actions = _numbers(file, "actions")
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a readable D4RL file: {error}") from error
        return checked_rows(observations, actions, self.robot, str(path))


def _numbers(file: h5py.File, name: str) -> np.ndarray:
    """NumPy converts them, since HDF5 has no conversion between some of its types."""
    stored = np.asarray(file[name])
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"{name} in {file.filename} holds no numbers")
    return stored.astype(np.float32, copy=False)


def _sample_digest(path: Path) -> str:
    """Tells files apart without reading gigabytes."""
    with path.open("rb") as file:
        return digest(path.name, path.stat().st_size, file.read(2**16).hex())


class MinariSets(Source):
    """Minari's mujoco/* sets, which are evaluated in the environment that they recorded."""

    @cached_property
    def datasets(self) -> list[Any]:
        """Minari's data set for each half of the level, downloaded if need be."""
        return [_minari_dataset(name) for name in self._names]

    @property
    def _names(self) -> list[str]:
        return [f"mujoco/{self.robot}/{part}-v0" for part in self.parts]

    def downloads(self) -> dict[str, int]:
        from minari.storage import get_dataset_path

        size = 1_000_000 * 8 * sum(SIZES[self.robot])  # a million transitions in float64
        missing = [name for name in self._names if not (get_dataset_path(name) / "data").exists()]
        return {f"Minari's {name}": size for name in missing}

    def describe(self) -> DataInfo:
        folders = [Path(dataset.storage.data_path) for dataset in self.datasets]
        files = [file_digest(path) for folder in folders for path in sorted(folder.glob("*.*"))]
        self.read()
        note = "Minari's sets, from other policies in another simulator; not comparable with D4RL"
        return DataInfo("d4rl", "minari", digest(files), note)

    def read(self) -> np.ndarray:
        parts = []
        for dataset in self.datasets:
            try:
                pairs = [(episode.observations[:-1], episode.actions) for episode in dataset]
            except (OSError, KeyError) as error:
                raise ValueError(f"the Minari data set {dataset.id} is damaged: {error}") from error
            observations, actions = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
            parts.append(checked_rows(observations, actions, self.robot, dataset.id))
        return np.concatenate(parts)

    def episode_lengths(self) -> np.ndarray:
        return np.array([len(episode.actions) for dataset in self.datasets for episode in dataset])

    def simulator(self, count: int) -> Simulator:
        with without_deprecation_notices():
            return GymnasiumEnvs(self.datasets[0].recover_environment, count)


def _minari_dataset(name: str) -> Any:
    import minari
    from minari.storage import get_dataset_path

    try:
        with lock(f"minari-{digest(name)}"):
            # Minari takes any folder for a whole data set, so a download that was cut is marked.
            unfinished = downloads_folder() / f"minari-{digest(name)}.unfinished"
            folder = get_dataset_path(name)
            if unfinished.exists() or not (folder / "data").exists():
                store(unfinished, b"")
                minari.download_dataset(name, force_download=folder.exists())
                unfinished.unlink()
            return minari.load_dataset(name)
    except Exception as error:
        advice = "Put it under MINARI_DATASETS_PATH."
        raise ValueError(f"can't load the Minari data set {name}: {error}. {advice}") from error


def checked_rows(
    observations: np.ndarray, actions: np.ndarray, robot: str, name: str
) -> np.ndarray:
    """Join observations and actions into rows, if they fit the robot. Errors give `name`."""
    expected = [(len(actions), size) for size in SIZES[robot]]
    if [observations.shape, actions.shape] != expected:
        shapes = f"observations {observations.shape} and actions {actions.shape}"
        raise ValueError(f"{name} has {shapes}, which don't fit {robot}")
    rows = np.hstack([observations, actions], dtype=np.float32)
    if len(rows) < FEWEST_TRANSITIONS or not np.isfinite(rows).all():
        raise ValueError(f"{name} must hold at least {FEWEST_TRANSITIONS} transitions, all finite")
    return rows

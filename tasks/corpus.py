"""A data set from the Hugging Face hub or from a folder, decoded once into arrays in the cache."""

import gc
import json
import logging
import os
import shutil
import sys
import tarfile
import tempfile
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .download import download
from .storage import cache_folder, claim, digest, downloads_folder, fetch, file_digest, lock, store

Arrays = dict[str, np.ndarray]
Allocate = Callable[[str, tuple[int, ...], Any], np.ndarray]
Decode = Callable[[Any, Any, Allocate], None]  # given the training split and the test split
Splits = Mapping[str, Any]  # by name: a table of columns, or a `datasets.Dataset`

HUB_SECONDS = 5
READER_VERSION = 2
HELD_OUT_SPLITS = ("test", "validation", "val")  # the first that has labels is tested on
PASSED_OVER = "validation_split"  # an array that marks a folder with a test split beside that one
PACKED = "decoded.json"  # in a folder that holds the decoded arrays, and not the data set's files
LARGEST_HASHED = 2**31  # beyond this many bytes, files are told apart by name and size


def data_folder(name: str, data: str | None) -> Path | None:
    """The folder that --data or SEWA_DATA_DIR gives for a data set; None means a download."""
    if data is None:
        root = os.environ.get("SEWA_DATA_DIR")
        if root and not Path(root).expanduser().is_dir():
            raise ValueError(f"SEWA_DATA_DIR is {root}, which is not a folder")
        folder = Path(root or "", name).expanduser()
        return folder if root and folder.is_dir() else None
    if data == "hub":
        return None
    given = Path(data).expanduser()
    if not given.is_dir():
        raise ValueError(f"data {data!r} is not hub, generated or a folder with {name}")
    return given / name if (given / name).is_dir() else given


# Rough sizes of the hub's copies. Only plans use them.
HUB_GIGABYTES = {"cifar10": 0.15, "cifar100": 0.15, "ag_news": 0.02, "nyuv2": 4, "imagenet": 170}


@dataclass(frozen=True)
class Archive:
    """A tar file of class folders that stands in for the hub's copy."""

    url: str
    checksum: str
    size: int


@dataclass(frozen=True)
class Corpus:
    """Where a data set comes from: a folder if there is one, else an archive or the hub."""

    name: str  # of its folder under SEWA_DATA_DIR
    hub_id: str
    data: str | None  # "hub", a folder, or None for SEWA_DATA_DIR and then the hub
    # Gives a folder's splits in the hub's columns, or None to leave that to `datasets`.
    read_files: Callable[[Path], Splits | None] = lambda folder: None
    archive: Archive | None = None

    @cached_property
    def folder(self) -> Path | None:
        """The local copy, or None if the data is downloaded."""
        return data_folder(self.name, self.data)

    @cached_property
    def _packed(self) -> dict[str, Any]:
        """What `pack` noted, if the folder is one that it wrote."""
        if self.folder and (self.folder / PACKED).exists():
            return json.loads((self.folder / PACKED).read_bytes())
        return {}

    @property
    def is_local(self) -> bool:
        """Whether the examples are from a folder of the user's, and not from a download."""
        return self._packed.get("is_local", self.folder is not None)

    @cached_property
    def revision(self) -> str:
        """A name for the data's content: a digest, a checksum or the hub's commit."""
        if self._packed:
            return self._packed["revision"]
        if self.folder:
            return folder_digest(self.folder)
        return self.archive.checksum if self.archive else self._hub_revision()

    @property
    def origin(self) -> str:
        """What is downloaded: the archive's file name, or the name on the hub."""
        return self.archive.url.rpartition("/")[2] if self.archive else self.hub_id

    def downloads(self) -> dict[str, int]:
        """The rough number of bytes still to fetch, which is none once they have been decoded."""
        if self.folder or self._fetched.exists():
            return {}
        size = self.archive.size if self.archive else HUB_GIGABYTES.get(self.name, 0) * 1e9
        return {self.origin: int(size)}

    @property
    def _fetched(self) -> Path:
        return downloads_folder() / f"fetched-{digest(self.origin)}"

    def _hub_revision(self) -> str:
        """Asked once, so that later runs need no network and see the same data."""
        path = downloads_folder() / f"{self.name}.revision"
        known = fetch(path)
        if known:
            return known.decode()
        from huggingface_hub import HfApi

        try:
            revision = HfApi().dataset_info(self.hub_id, timeout=HUB_SECONDS).sha or "main"
        except Exception as error:
            raise self._unavailable(error) from error
        store(path, revision.encode())
        claim(path)
        return revision

    def _unavailable(self, error: Exception) -> ValueError:
        if type(error).__name__ == "GatedRepoError":
            return ValueError(
                f"{self.hub_id} is gated: accept its terms at https://huggingface.co/datasets/"
                f"{self.hub_id}, and log in with `hf auth login`. Or pass a copy as --data."
            )
        if type(error) is ValueError:
            cause = str(error).strip()[:200]
        else:
            cause = f"{type(error).__name__}: {str(error.__cause__ or error).strip()[:200]}"
        return ValueError(
            f"can't read {self.folder or self.origin} ({cause}). Pass a folder with the data set's "
            f"files as --data, or put it at SEWA_DATA_DIR/{self.name}."
        )

    def decoded(self, decode: Decode, form: Any) -> Arrays:
        """The arrays that `decode(train, test, allocate)` fills. `form` names what it does."""
        folder = self._decoded_folder(decode, form)
        return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}

    def pack(self, decode: Decode, form: Any, root: Path) -> None:
        """Copy the decoded arrays into a folder under `root`, which then stands for the data."""
        decoded = self._decoded_folder(decode, form)
        note = root / self.name / PACKED
        packed = json.loads(note.read_bytes()) if note.exists() else {}
        if note.parent.exists() and packed.get("revision") != self.revision:
            raise ValueError(f"{note.parent} holds other data")
        shutil.copytree(decoded, note.parent / decoded.name, dirs_exist_ok=True)
        seals = packed.get("seals", {}) | {decoded.name: folder_digest(decoded)}
        packed = {"revision": self.revision, "is_local": self.is_local, "seals": seals}
        note.write_text(json.dumps(packed), "utf-8")

    def _decoded_folder(self, decode: Decode, form: Any) -> Path:
        name = f"{self.name}-{digest(self.revision, form, READER_VERSION)}"
        if self.folder and self._packed:
            if name not in self._packed["seals"]:
                raise ValueError(f"{self.folder} was decoded for other settings; pack it for these")
            if folder_digest(self.folder / name) != self._packed["seals"][name]:
                raise ValueError(f"{self.folder / name} is damaged or incomplete; copy it again")
            return self.folder / name
        folder = sealed_folder(name, self.name, lambda folder: self._decode_into(folder, decode))
        if not (self.folder or self._fetched.exists()):
            store(self._fetched, b"")
        return folder

    def _decode_into(self, folder: Path, decode: Decode) -> None:
        # Windows and NFS can't remove a file that is mapped, so nothing may outlive `_decode`.
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            try:
                self._decode(folder, decode, scratch)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)
                raise self._unavailable(error) from error
            finally:
                gc.collect()

    def _decode(self, folder: Path, decode: Decode, scratch: str) -> None:
        def allocate(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            needed = int(np.prod(shape)) * np.dtype(dtype).itemsize
            if needed > shutil.disk_usage(folder).free:
                raise OSError(f"decoding needs {needed / 1e9:.1f} GB more disk in {folder.parent}")
            return np.lib.format.open_memmap(folder / f"{name}.npy", "w+", dtype, shape)

        splits = self._splits(scratch)
        held_out = [name for name in HELD_OUT_SPLITS if _labelled(splits.get(name))]
        if not held_out:
            raise ValueError("it has no test or validation split with labels")
        decode(splits["train"], splits[held_out[0]], allocate)
        if held_out[0] == "test" and len(held_out) > 1:
            allocate(PASSED_OVER, (1,), bool)

    def _hub_files(self) -> str:
        """Download into our cache, which is counted and trimmed, and not into Hugging Face's."""
        from huggingface_hub import snapshot_download

        folder = downloads_folder() / f"{self.name}-{digest(self.revision)}"
        snapshot_download(
            self.hub_id, repo_type="dataset", revision=self.revision, local_dir=folder
        )
        return str(folder)

    def _splits(self, scratch: str) -> Splits:
        folder = self.folder
        if folder is None and self.archive:
            mirror, _, name = self.archive.url.rpartition("/")
            packed = download(name, [f"{mirror}/"], self.archive.checksum, "")
            with tarfile.open(packed) as archive:
                archive.extractall(scratch, filter="data")
            folder = next(Path(scratch).glob("*/train")).parent
        splits = self.read_files(folder) if folder else None
        if splits:
            return splits

        import datasets

        datasets.disable_progress_bars()
        logging.getLogger("huggingface_hub.repocard").setLevel("ERROR")  # a README without a header
        loaded: Any = datasets.load_dataset(str(folder or self._hub_files()), cache_dir=scratch)
        return loaded


def _labelled(rows: Any) -> bool:
    """ImageNet's test split is there, but its labels are -1 or missing."""
    if rows is None:
        return False
    columns = getattr(rows, "column_names", rows)
    return len(columns) > 1 and ("label" not in columns or rows["label"][0] not in (None, -1))


def sealed_folder(name: str, what: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache, which `fill` writes once, and again if it is damaged."""
    folder = cache_folder() / "data" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    seal = folder.with_suffix(".seal")
    with lock(name):
        if not folder.is_dir() or fetch(seal) != folder_digest(folder).encode():
            print(f"decoding {what}, once", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            store(seal, folder_digest(folder).encode())
        folder.touch()  # the size limit removes what was used longest ago
    return folder


def folder_digest(folder: Path) -> str:
    """A digest of a folder's files, without hidden ones and Markdown."""
    return files_digest([path for path in files_under(folder) if path.suffix != ".md"], folder)


def files_under(folder: Path) -> list[Path]:
    """The files in a folder and below it, also behind links, but for the hidden ones."""
    files = []
    for parent, _, names in os.walk(folder, followlinks=True):
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return [path for path in files if path.is_file()]


def files_digest(files: list[Path], folder: Path) -> str:
    """A digest of the files' names within `folder`, and of their contents or, if large, sizes."""
    sizes = {path: path.stat().st_size for path in sorted(files)}
    small = sum(sizes.values()) <= LARGEST_HASHED
    marks = {}
    for path, size in sizes.items():
        marks[path.relative_to(folder).as_posix()] = file_digest(path) if small else size
    return digest(json.dumps(marks))

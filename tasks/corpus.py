"""A data set from the Hugging Face hub or from a folder, decoded once into arrays in the cache."""

import json
import logging
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .download import download
from .storage import cache_folder, claim, digest, downloads_folder, fetch, file_digest, lock, store

Arrays = dict[str, np.ndarray]
Allocate = Callable[[str, tuple[int, ...], Any], np.ndarray]

HUB_SECONDS = 5
READER_VERSION = 2
HELD_OUT_SPLITS = ("test", "validation", "val")  # the first that has labels is tested on
PASSED_OVER = "validation_split"  # an array that marks a folder with a test split beside that one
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
    read_csv: Callable[[Path], dict[str, list[Any]]] | None = None  # gives the hub's columns
    archive: Archive | None = None

    @cached_property
    def folder(self) -> Path | None:
        """The local copy, or None if the data is downloaded."""
        return data_folder(self.name, self.data)

    @cached_property
    def revision(self) -> str:
        """A name for the data's content: a digest, a checksum or the hub's commit."""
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
        if type(error) is ValueError:
            cause = str(error).strip()[:200]
        else:
            cause = f"{type(error).__name__}: {str(error.__cause__ or error).strip()[:200]}"
        return ValueError(
            f"can't read {self.folder or self.origin} ({cause}). Pass a folder with the data set's "
            f"files as --data, or put it at SEWA_DATA_DIR/{self.name}."
        )

    def decoded(self, decode: Callable[[Any, Any, Allocate], None], form: Any) -> Arrays:
        """The arrays that `decode(train, test, allocate)` fills. `form` names what it does."""
        name = f"{self.name}-{digest(self.revision, form, READER_VERSION)}"
        folder = sealed_folder(name, self.name, lambda folder: self._decode_into(folder, decode))
        if not (self.folder or self._fetched.exists()):
            store(self._fetched, b"")
        return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}

    def _decode_into(self, folder: Path, decode: Callable[[Any, Any, Allocate], None]) -> None:
        import datasets

        datasets.disable_progress_bars()
        logging.getLogger("huggingface_hub.repocard").setLevel("ERROR")  # a README without a header

        def allocate(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            needed = int(np.prod(shape)) * np.dtype(dtype).itemsize
            if needed > shutil.disk_usage(folder).free:
                raise OSError(f"decoding needs {needed / 1e9:.1f} GB more disk in {folder.parent}")
            return np.lib.format.open_memmap(folder / f"{name}.npy", "w+", dtype, shape)

        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            try:
                splits = self._splits(scratch)
                held_out = [name for name in HELD_OUT_SPLITS if _labelled(splits.get(name))]
                if not held_out:
                    raise ValueError("it has no test or validation split with labels")
                decode(splits["train"], splits[held_out[0]], allocate)
                if held_out[0] == "test" and len(held_out) > 1:
                    allocate(PASSED_OVER, (1,), bool)
            except Exception as error:
                raise self._unavailable(error) from error

    def _hub_files(self) -> str:
        """Download into our cache, which is counted and trimmed, and not into Hugging Face's."""
        from huggingface_hub import snapshot_download

        folder = downloads_folder() / f"{self.name}-{digest(self.revision)}"
        snapshot_download(
            self.hub_id, repo_type="dataset", revision=self.revision, local_dir=folder
        )
        return str(folder)

    def _splits(self, scratch: str) -> Any:
        import datasets

        if self.folder is None and self.archive:
            mirror, _, name = self.archive.url.rpartition("/")
            packed = download(name, [f"{mirror}/"], self.archive.checksum, "")
            with tarfile.open(packed) as archive:
                archive.extractall(scratch, filter="data")
            root = next(Path(scratch).glob("*/train")).parent
            files = {"train": f"{root}/train/**", "validation": f"{root}/val/**"}
            return datasets.load_dataset("imagefolder", data_files=files, cache_dir=scratch)
        if self.folder is None:
            return datasets.load_dataset(self._hub_files(), cache_dir=scratch)
        if self.read_csv and (self.folder / "train.csv").exists():
            paths = [self.folder / f"{name}.csv" for name in ("train", *HELD_OUT_SPLITS)]
            tables = {path.stem: self.read_csv(path) for path in paths if path.exists()}
            return {name: datasets.Dataset.from_dict(table) for name, table in tables.items()}
        return datasets.load_dataset(str(self.folder), cache_dir=scratch)


def _labelled(rows: Any) -> bool:
    """ImageNet's test split is there, but its labels are -1 or missing."""
    if rows is None or len(rows.column_names) < 2:
        return False
    return "label" not in rows.column_names or rows["label"][0] not in (None, -1)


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
    files = [path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".md"]
    return files_digest(files, folder)


def files_digest(files: list[Path], folder: Path) -> str:
    """A digest of the files' names within `folder`, and of their contents or, if large, sizes."""
    sizes = {path: path.stat().st_size for path in sorted(files)}
    small = sum(sizes.values()) <= LARGEST_HASHED
    marks = {}
    for path, size in sizes.items():
        marks[path.relative_to(folder).as_posix()] = file_digest(path) if small else size
    return digest(json.dumps(marks))

"""Where a checkpoint comes from: a path, a dict in memory, or a revision on the Hub."""

import fnmatch
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

from ..core.libraries import library
from .checkpoint import Checkpoint
from .folders import EXPORTS, FOLDER_WEIGHTS, has_weights_suffix, is_training_state
from .tensors import changed_meanwhile
from .trainers import Facts

HUB_PREFIX = "hf://"
HUB_THREADS = 8
LARGEST_SIDE_FILE = 100_000_000  # bytes of a tokenizer or the like
EXPORT_FOLDERS = ("onnx", "openvino", "coreml", "original", "metal")


class Source:
    """An input that is opened when it is first needed, and then stays open.

    Attributes:
        name: What messages call it.
        short_name: What tables call it, which has no more of its path than is needed.
        label: The name that may tell its place in the run.
        path: Where it is on disk, if it was given as a path.
        copies: The labels of its copies, which were left out.
    """

    is_remote = False  # whether opening it may mean a download

    def __init__(
        self, content: Path | Mapping[str, Any], name: str = "", label: Path | None = None
    ) -> None:
        self.content = content
        self.name = name or str(content)
        self.path = content if isinstance(content, Path) else None
        self.label = label or self.path or Path(name)
        self.short_name = "/".join(self.path.parts[-2:]).lstrip("/") if self.path else self.name
        self.copies: list[Path] = []
        self._opened: Checkpoint | None = None
        self._stamps: list[tuple[int, int]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}  # unbuilt objects can't be pickled

    def open(self) -> Checkpoint:
        """The checkpoint. It raises ValueError if that can't be averaged."""
        if self._opened is None:
            try:
                opened = Checkpoint(self._local(), self.name)
                self._stamps = _stamps(opened)
            except FileNotFoundError:
                raise changed_meanwhile(self.name) from None
            self._opened = opened
        return self._opened

    def _local(self) -> Path | Mapping[str, Any]:
        return self.content

    def problem(self) -> str | None:
        """Why it can't be opened, as far as can be told without a download."""
        try:
            if not self.is_remote:
                self.open()
        except ValueError as error:
            return str(error)
        return None

    @property
    def facts(self) -> Facts:
        """What its trainer stored about it. A file that can't be opened has nothing to say."""
        return Facts() if self.is_remote or self.problem() else self.open().facts

    @property
    def written_at(self) -> float:
        """When its weights were last changed, in seconds. It is 0 for a dict in memory."""
        self.open()
        return max((time for _, time in self._stamps), default=0) / 1e9

    def require_unchanged(self) -> None:
        """Raise ValueError if its files are no longer those that were opened."""
        try:
            is_same = self._opened is None or _stamps(self._opened) == self._stamps
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise changed_meanwhile(self.name)


def _stamps(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    stats = [file.stat() for file in checkpoint.weight_files()]
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


class HubSource(Source):
    """One commit on the Hub, or a folder in it. Its files go into huggingface_hub's cache.

    Attributes:
        commit: The commit that the revision named when it was listed.
        files: The bytes of each file that opening it downloads.
        hashes: The SHA-256 of each of its files of weights, which the Hub lists.
    """

    is_remote = True

    def __init__(
        self, repository: str, revision: str, commit: str, listing: list[Any], folder: str = ""
    ) -> None:
        name = f"{HUB_PREFIX}{repository}@{revision}/{folder}".rstrip("/")
        super().__init__({}, name, label=Path(folder or revision))
        self.repository = repository
        self.commit = commit
        self.folder = folder
        entries = {entry.path: entry for entry in listing if _checkpoint_of(entry.path) == folder}
        weights = _weights_among(list(entries))
        self.hashes = {
            name: entries[name].lfs.sha256 if entries[name].lfs else entries[name].blob_id
            for name in weights
            if has_weights_suffix(Path(name))
        }
        self.files = {
            name: entry.size
            for name, entry in entries.items()
            if name in weights or (_is_side_file(name) and entry.size <= LARGEST_SIDE_FILE)
        }

    def _local(self) -> Path:
        hub = library("huggingface_hub")
        folder = Path()
        for name in self.files:
            try:
                file = hub.hf_hub_download(self.repository, name, revision=self.commit)
            except Exception as error:
                raise ValueError(f"can't download {name} of {self.name}: {error}") from error
            folder = Path(file).parents[name.count("/")]
        return folder / self.folder


def hub_sources(reference: str) -> list[HubSource]:
    """List the revisions that `hf://ORG/NAME@GLOB` names, or the checkpoints in a single one."""
    named = re.fullmatch(rf"{HUB_PREFIX}([\w.-]+(?:/[\w.-]+)?)(?:@(.+))?", reference)
    if not named:
        raise ValueError(f"{reference} must have the form hf://ORG/NAME@REVISION")
    repository = named[1]
    revision = named[2] or "main"
    api = library("huggingface_hub").HfApi()

    def files_of(commit: str) -> list[Any]:
        listing = api.list_repo_tree(repository, revision=commit, recursive=True)
        return [entry for entry in listing if hasattr(entry, "size")]

    try:
        if set(revision) & set("*?["):
            refs = api.list_repo_refs(repository)
            commits = {ref.name: ref.target_commit for ref in refs.tags + refs.branches}
            commits = {k: v for k, v in commits.items() if fnmatch.fnmatchcase(k, revision)}
        else:
            commits = {revision: api.model_info(repository, revision=revision).sha}
        with ThreadPoolExecutor(HUB_THREADS) as threads:
            listings = list(threads.map(files_of, commits.values()))
    except Exception as error:
        raise ValueError(f"can't list {reference}: {str(error).strip()}") from error
    if not commits:
        raise ValueError(f"{repository} has no branch or tag that matches {revision}")
    sources = []
    for (name, commit), listing in zip(commits.items(), listings, strict=True):
        folders = {_checkpoint_of(entry.path) for entry in listing} if len(commits) == 1 else set()
        for folder in sorted(folders | {""}):
            sources.append(HubSource(repository, name, commit, listing, folder))
    return sources


def _checkpoint_of(file: str) -> str:
    """The Trainer's checkpoint that a file of a repository belongs to, or else an empty text."""
    folder = re.match(r"(checkpoint-\d+|last-checkpoint)/", file)
    return folder[1] if folder else ""


def _weights_among(names: list[str]) -> set[str]:
    """In each folder, the weights in the one format that a library would load."""
    chosen = set()
    for folder in {PurePosixPath(name).parent for name in names if not _is_export(name)}:
        for standard in FOLDER_WEIGHTS:
            stem, suffix = str(folder / standard).rsplit(".", 1)
            whole = f"{stem}.{suffix}"
            index = f"{stem}.{suffix}.index.json"
            shard = re.compile(rf"{re.escape(stem)}-\d+-of-\d+\.{suffix}")
            if whole in names:
                chosen.add(whole)
                break
            if index in names:
                chosen |= {index, *filter(shard.fullmatch, names)}
                break
    return chosen


def _is_export(name: str) -> bool:
    return name.endswith(EXPORTS) or name.partition("/")[0] in EXPORT_FOLDERS


def _is_side_file(name: str) -> bool:
    path = Path(name)
    is_weights = has_weights_suffix(path) or ".index." in name
    is_state = is_training_state(path) and "config" not in name
    return not (is_weights or is_state or _is_export(name) or name.startswith("."))

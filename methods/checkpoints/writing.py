"""Writes a mean in the image of the newest input, with a manifest of how it came about."""

import filecmp
import json
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.pool import require_disk
from . import trainers
from .checkpoint import Checkpoint, Document
from .digests import Digests
from .folders import has_weights_suffix, read_json
from .formats import format_of
from .formats.patching import PatchedCopy
from .formats.safetensors_file import Safetensors, write_safetensors
from .mean import Mean
from .outputs import atomically, clear_up, existing_parent, guard, manifest_path, require_apart
from .series import Series
from .sources import HubSource, Source
from .state_dicts import rest_of
from .tensors import LazyTensor, is_averaged

MANIFEST_FORMAT = 2  # in format 1, the inputs' paths were as the user typed them


def check_output(
    output: Path, series: Series, protected: Iterable[Path] = (), force: bool = False
) -> None:
    """Raise ValueError if `output` could replace an input, what is `protected`, or users' files."""
    clear_up(output.resolve().parent)
    newest = series.newest
    inputs = [*series.paths, *protected]
    if newest.folder and newest.folder != newest.path:
        inputs.append(newest.folder)
    require_apart(output, inputs)
    guard(manifest_path(output), inputs, force, is_ours=_is_manifest)
    size = sum(file.stat().st_size for file in newest.weight_files())
    require_disk(existing_parent(output), size)

    as_folder = _becomes_folder(newest, output)
    is_renamed = not as_folder and newest.path and newest.path.suffix != output.suffix
    if newest.path and is_renamed and format_of(newest.path) is not format_of(output):
        raise ValueError(f"the output has the inputs' format, so name it *{newest.path.suffix}")
    if not (as_folder and output.is_dir()):
        guard(output, inputs, force, lambda _: not _changed_files(output, newest))
        return
    written = _manifest_of(output).get("written", {})
    for name in _changed_files(output, newest):
        if not manifest_path(output).exists():
            raise ValueError(
                f"the output {output} is a folder with files that aren't ours; name a new or "
                "an empty one"
            )
        if written and name not in written:
            raise ValueError(f"replacing {output} would lose {output / name}; move that away")
        if not force:
            raise ValueError(f"{output / name} has changed since we wrote it; --force replaces it")


def _is_manifest(path: Path) -> bool:
    try:
        return "sewa-bench" in read_json(path)
    except ValueError:
        return False


def _manifest_of(output: Path) -> dict[str, Any]:
    path = manifest_path(output)
    return read_json(path) if _is_manifest(path) else {}


def _changed_files(output: Path, newest: Checkpoint) -> list[str]:
    """The files at `output` that an earlier average didn't leave as they are now."""
    manifest = _manifest_of(output)
    changed = []
    hashes = (manifest.get("output") or {}).values()
    for name, file in _files_in(output).items():
        if manifest.get("written", {}).get(name) == _stamp(file):
            continue
        original = newest.folder / name if newest.folder else None
        if manifest and original and original.is_file() and filecmp.cmp(original, file, False):
            continue  # it is about to be copied again
        if not hashes or Digests().finish([file])[file] not in hashes:
            changed.append(name)
    return changed


def _files_in(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {path.resolve().name: path}
    files = sorted(file for file in path.rglob("*") if not file.is_dir() or file.is_symlink())
    return {file.relative_to(path).as_posix(): file for file in files}


def _stamp(file: Path) -> list[int]:
    """Its size and time, by which it is known again without being read."""
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _becomes_folder(newest: Checkpoint, output: Path) -> bool:
    """What was recorded with its model's config becomes a folder, unless a file is asked for."""
    if newest.path and newest.path.is_dir():
        return True
    return bool(newest.folder) and not has_weights_suffix(output)


def save_mean(
    mean: Mean,
    coefficients: np.ndarray,
    output: Path,
    about: dict[str, Any],
    protected: Iterable[Path] = (),
    force: bool = False,
    hashes: bool = True,
) -> dict[str, Any]:
    """Write a mean and its manifest, whole or not at all, and return the manifest.

    That lists `coefficients` for the inputs, and gets the entries of `about` too.
    """
    series = mean.series
    check_output(output, series, protected, force)
    series.digests = Digests() if hashes else None
    try:
        with atomically(output) as new:
            try:
                weights = _write(mean, new, _becomes_folder(series.newest, output))
            except RuntimeError as error:  # this is how torch reports a full disk
                raise OSError(str(error)) from error
            manifest = {"format": MANIFEST_FORMAT, "sewa-bench": version("sewa-bench"), **about}
            manifest["inputs"] = _inputs(series, coefficients, output.resolve().parent)
            manifest |= _account(mean)
            manifest["output"] = _hashes(new, weights, series.digests)
            manifest["written"] = {name: _stamp(file) for name, file in _files_in(new).items()}
            manifest_path(new).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
            is_in_memory = mean.given.keys() >= set(series.owners.values())
            series.template.require_unchanged()
            for index in [] if is_in_memory else mean.used:
                series.sources[index].require_unchanged()
    finally:
        series.digests = None
    return manifest


def write_copy_for_reading(mean: Mean, folder: Path) -> Path:
    """Write a mean into a scratch folder, with no manifest, and return its path."""
    newest = mean.series.newest
    as_folder = _becomes_folder(newest, folder)
    suffix = "".join(newest.path.suffixes[-2:]) if newest.path else ".pt"
    if suffix != ".pth.tar":
        suffix = Path(f"model{suffix}").suffix
    path = folder / ("model" if as_folder else f"model{suffix}")
    _write(mean, path, as_folder)
    return path


def _inputs(series: Series, coefficients: np.ndarray, folder: Path) -> list[dict[str, Any]]:
    """Paths are relative to the manifest, so they hold no more of the machine than is needed."""
    files = {source: _files_to_hash(source) for source in series.sources if series.digests}
    if series.digests:  # all at once, on all cores
        series.digests.finish(file for some in files.values() for file in some)
    entries = []
    for source, coefficient in zip(series.sources, coefficients.tolist(), strict=True):
        entry: dict[str, Any] = {"path": source.name, "sha256": None, "coefficient": coefficient}
        if isinstance(source, HubSource):
            entry |= {"sha256": source.hashes, "commit": source.commit}
        elif source.path:
            entry["path"] = relative_path(source.path, folder)
            if files.get(source):
                entry["sha256"] = _hashes(source.path, files[source], series.digests)
        entries.append(entry)
    return entries


def _files_to_hash(source: Source) -> list[Path]:
    if source.path is None or not source.path.exists() or source.problem():
        return []
    return source.open().weight_files()


def relative_path(path: Path, folder: Path) -> str:
    """How a manifest in `folder` names `path`."""
    return Path(os.path.relpath(path.absolute().parent.resolve() / path.name, folder)).as_posix()


def _hashes(path: Path, files: list[Path], digests: Digests | None) -> dict[str, str] | None:
    if digests is None:
        return None
    return {_name_in(path, file): digest for file, digest in digests.finish(files).items()}


def _name_in(path: Path, file: Path) -> str:
    return file.relative_to(path).as_posix() if path.is_dir() else file.name


def _account(mean: Mean) -> dict[str, list[str]]:
    """What became of all that isn't the model's state dict."""
    newest = mean.series.newest
    notes = list(mean.notes)
    parts = set(newest.parts.values())
    if mean.fills_versions and newest.versions:
        parts -= set(newest.versions)
        notes.append(f"the model is also written over {', '.join(newest.versions)}")
    if voided := _stale_scores(mean):
        notes.append(f"these scores were the newest input's, and are voided: {', '.join(voided)}")

    def named(parts: set[str]) -> list[str]:
        return sorted(part or "the loose tensors" for part in parts)

    folder = newest.path or Path()
    copied = named(parts & mean.incomplete) + [_name_in(folder, f) for f in newest.files.copied]
    for document in newest.documents:
        copied += rest_of(document.contents.tree, set(document.names))
    return {
        "also_averaged": named(parts - mean.incomplete),
        "copied": copied,
        "left_out": [_name_in(folder, file) for file in newest.files.left_out],
        "notes": notes,
    }


def _is_the_newest(mean: Mean) -> bool:
    """Whether the output is a plain copy, whose scores still hold."""
    used = [mean.series.sources[index] for index in mean.used]
    is_alone = used == [mean.series.template] and mean.coefficients[-1] == 1
    is_swapped = mean.fills_versions and mean.series.newest.versions
    return is_alone and not (mean.is_altered or is_swapped or mean.adapter_config)


def _stale_scores(mean: Mean) -> dict[str, Any]:
    """The scores that lie in the newest's first file, and would be copied with it."""
    newest = mean.series.newest
    if _is_the_newest(mean):
        return {}
    floats = newest.documents[0].contents.floats
    stale = {}
    weights = {tensor.identity for tensor in newest.tensors.values()}
    for name, value in newest.facts.scores.items():
        is_number = isinstance(value, LazyTensor) and value.size == 1 and is_averaged(value)
        if id(value) in floats or (is_number and value.identity not in weights):
            stale[name] = value
    return stale


def _write(mean: Mean, output: Path, as_folder: bool) -> list[Path]:
    """Write the files, and return those that hold weights."""
    newest = mean.series.newest
    if newest.facts.lightning and output.suffix == ".ckpt":
        state = newest.state_with(mean.tensors(newest.names))
        torch.save({**newest.facts.lightning, "state_dict": state}, output)
        return [output]
    if not as_folder or newest.folder is None:
        if mean.adapter_config:
            raise ValueError("an adapter of a new rank needs its config; name a folder as output")
        _write_document(mean, newest.documents[0], output)
        return [output]
    if newest.folder == newest.path:
        weights = _write_folder(mean, newest.folder, output)
    else:
        weights = _write_for_library(mean, newest.folder, output)
    if mean.adapter_config:
        (output / "adapter_config.json").write_text(json.dumps(mean.adapter_config, indent=2))
    return weights


def _write_folder(mean: Mean, template: Path, output: Path) -> list[Path]:
    def counterpart(path: Path) -> Path:
        place = output / path.relative_to(template)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    newest = mean.series.newest
    output.mkdir()
    for file in newest.files.copied:
        text = None if _is_the_newest(mean) else trainers.text_for_average(file)
        if text is None:
            shutil.copyfile(file, counterpart(file))
        else:
            counterpart(file).write_text(text, "utf-8")
    for document in newest.documents:
        assert document.path is not None
        _write_document(mean, document, counterpart(document.path))
    return [counterpart(file) for file in newest.weight_files()]


def _write_for_library(mean: Mean, model_files: Path, output: Path) -> list[Path]:
    """A recorded state dict as a folder. A name such as `2_Dense/weight` goes to a sub-folder."""
    newest = mean.series.newest
    shutil.copytree(model_files, output, copy_function=shutil.copyfile)
    file_name = "adapter_model.safetensors" if newest.adapter_config else "model.safetensors"
    states = defaultdict(dict)
    for name, tensor in mean.tensors(newest.names).items():
        folder, _, key = name.rpartition("/")
        states[output / folder / ("model.safetensors" if folder else file_name)][key] = tensor
    for file, state in states.items():
        if not file.resolve().is_relative_to(output.resolve()):
            raise ValueError(f"{newest.name} names a place outside its own folder")
        file.parent.mkdir(exist_ok=True)
        write_safetensors(state, file, {"format": "pt"})
    return list(states)


def _write_document(mean: Mean, document: Document, output: Path) -> None:
    newest = mean.series.newest
    owners = mean.series.owners
    wanted = {}  # by the name of each of the file's tensors, the one of the mean that it gets
    for name in document.names.values():
        part = newest.parts.get(name)
        is_filled = mean.fills_versions and part in newest.versions
        own_name = name.removeprefix(f"{part}/")
        wanted[name] = owners[own_name if is_filled and own_name in owners else name]
    scores = _stale_scores(mean) if document is newest.documents[0] else {}

    can_patch = all(
        newest.tensors[name].segments is not None
        and newest.tensors[name].shape == mean.shape(source)
        for name, source in wanted.items()
    )
    if can_patch and document.path:
        _patch(mean, document, wanted, scores, output)
        return
    if document.path is None and Safetensors().recognises(output):
        write_safetensors(mean.tensors(newest.names), output, {"format": "pt"})
        return
    tensors = mean.tensors(wanted.values())
    changes: dict[Any, Any] = {
        address: tensors[wanted[name]] for address, name in document.names.items()
    }
    if not _is_the_newest(mean) and isinstance(document.contents.tree, dict):
        for key, value in document.contents.tree.items():
            if isinstance(value, float) and any(value is s for s in newest.facts.scores.values()):
                changes[(key,)] = math.nan
    format_of(document.path or output).rewrite(document.path, document.contents, changes, output)


def _patch(
    mean: Mean, document: Document, wanted: dict[str, str], scores: dict[str, Any], output: Path
) -> None:
    assert document.path is not None
    tensors = mean.series.newest.tensors
    places: dict[str, dict[Any, LazyTensor]] = defaultdict(dict)
    for name, source in wanted.items():
        places[source][tensors[name].identity] = tensors[name]  # a tied tensor is written once
    whole = {source for name, source in wanted.items() if not tensors[name].divisible}
    replaced = [tensor for group in places.values() for tensor in group.values()]
    replaced += [score for score in scores.values() if isinstance(score, LazyTensor)]

    files = format_of(document.path).files(document.path)
    copy = PatchedCopy(files, replaced, output, mean.series.digests)
    for name, span, piece in mean.pieces(places, whole):
        for tensor in places[name].values():
            copy.put(tensor, span, piece)
    for score in scores.values():
        if isinstance(score, LazyTensor):
            copy.put(score, None, torch.full(score.shape, math.nan))
        else:
            copy.void(document.contents.floats[id(score)])
    copy.finish()

"""Writes an average and its manifest: whole or not at all, and never over an input."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .digests import Digests
from .folders import has_weights_suffix, manifest_path, model_folder, read_json, tensor_files
from .mean import Mean
from .parts import State
from .safetensors_files import is_safetensors
from .writing import in_image_of, write_mean

MANIFEST_FORMAT = 1


def check_output(output: Path, inputs: Sequence[Path], force: bool = False) -> None:
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        nested = source.is_relative_to(target) or target.is_relative_to(source)
        if nested or (output.exists() and output.samefile(path)):
            raise ValueError(f"the output {output} would replace or alter the input {path}")
    newest = inputs[-1] if inputs else None
    template = newest and model_folder(newest)
    template = template if template == newest or not has_weights_suffix(output) else None
    if newest and not template and is_safetensors(newest) != is_safetensors(output):
        raise ValueError(f"the output has the inputs' format, so name it *{newest.suffix}")

    if not output.is_dir():
        if output.exists() and not (force or _is_earlier_average(output)):
            raise ValueError(f"{output} exists, and is no earlier average; --force replaces it")
    elif not template or (any(output.iterdir()) and not _is_earlier_average(output)):
        raise ValueError(f"the output {output} is a folder that holds no earlier average")
    else:
        weights, written = tensor_files(output), _manifest_of(output).get("written")
        for name, file in _files_in(output).items():
            was_copied = name in written if written else (template / name).is_file()
            if file not in weights and not was_copied:
                raise ValueError(f"replacing {output} would lose {file}; move that away first")


def _manifest_of(output: Path) -> dict[str, Any]:
    try:
        return read_json(manifest_path(output))
    except ValueError:
        return {}


def _is_earlier_average(output: Path) -> bool:
    """Its weights are unchanged since its manifest was written."""
    manifest = _manifest_of(output)
    if listed := manifest.get("output"):
        return set(checksums(output).values()) <= set(listed.values())
    written, weights = manifest.get("written", {}), tensor_files(output)
    own = [name for name, file in _files_in(output).items() if file in weights]
    return bool(written) and all(written.get(name) == _stamps(output)[name] for name in own)


def _files_in(path: Path) -> dict[str, Path]:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return {_name_in(path, file): file for file in files}


def _name_in(path: Path, file: Path) -> str:
    return file.relative_to(path).as_posix() if path.is_dir() else file.name


def _stamps(path: Path) -> dict[str, list[int]]:
    """Size and time of each file, by which it is known again if it wasn't hashed."""
    stats = {name: file.stat() for name, file in _files_in(path).items()}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}


def checksums(path: Path) -> dict[str, str]:
    """The SHA-256 of each file of weights."""
    return _checksums([path], Digests())[path]


def _checksums(paths: list[Path], digests: Digests) -> dict[Path, dict[str, str]]:
    files = {path: tensor_files(path) for path in paths}
    found = digests.finish(file for own in files.values() for file in own)
    return {path: {_name_in(path, f): found[f] for f in own} for path, own in files.items()}


def save(state: State, template: Path, output: Path, manifest: dict[str, Any], ema: bool) -> None:
    _save(in_image_of(template, state, ema), output, manifest, Digests())


def save_mean(
    mean: Mean, coefficients: np.ndarray, output: Path, about: dict[str, Any], force: bool
) -> dict[str, Any]:
    """Returns the manifest. Files are hashed if the series has digests."""
    series = mean.series
    check_output(output, series.paths, force)
    listed = zip(map(series.name, range(len(series))), map(float, coefficients), strict=True)
    inputs = [{"path": name, "sha256": None, "coefficient": c} for name, c in listed]
    manifest = {"sewa-bench": version("sewa-bench"), **about, "inputs": inputs}
    return _save(mean, output, manifest | _account(mean), series.digests, list_hashes=True)


def _account(mean: Mean) -> dict[str, list[str]]:
    """What became of all that isn't the model's state dict."""
    newest = mean.series.checkpoint(-1)
    parts = {name.rpartition("/")[0] for name in newest.tensors.keys() - set(newest.names)}
    copied, left_out = (
        [_name_in(newest.folder or file, file) for file in files]
        for files in (newest.copied, newest.left_out)
    )
    for document in newest.documents:
        is_distributed = document.path and document.path.is_dir()
        (left_out if is_distributed else copied).extend(document.rest)
    return {
        "also_averaged": sorted(part or "the loose tensors" for part in parts - mean.incomplete),
        "copied": [*sorted(part or "the loose tensors" for part in mean.incomplete), *copied],
        "left_out": left_out,
        "notes": mean.notes,
    }


def _save(
    mean: Mean,
    output: Path,
    manifest: dict[str, Any],
    digests: Digests | None,
    list_hashes: bool = False,
) -> dict[str, Any]:
    output = output if output.name not in ("", "..") else output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".sewa-", dir=output.parent))
    new = scratch / output.name
    try:
        try:
            write_mean(mean, new, digests)
        except (RuntimeError, OSError) as error:  # the first is how torch reports a full disk
            raise OSError(f"can't write {output}: {error}") from error
        manifest = {"format": MANIFEST_FORMAT, **manifest, "output": None, "written": _stamps(new)}
        if digests:
            items = mean.series.items if list_hashes else []
            hashes = _checksums([new, *(one for one in items if isinstance(one, Path))], digests)
            manifest["output"] = hashes[new]
            for entry, item in zip(manifest.get("inputs", []), items, strict=False):
                entry["sha256"] = hashes[item] if isinstance(item, Path) else None
        manifest_path(new).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
        if output.is_dir() or (output.exists() and new.is_dir()):
            output.rename(scratch / f"{output.name}.old")
        new.replace(output)
        manifest_path(new).replace(manifest_path(output))
    finally:
        shutil.rmtree(scratch)
    return manifest

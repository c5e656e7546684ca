"""Writes an average and its manifest: whole or not at all, and never over an input."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .formats import State, manifest_path, tensor_files, write_like

MANIFEST_FORMAT = 1


def check_output(output: Path, inputs: Sequence[Path], force: bool = False) -> None:
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        nested = source.is_relative_to(target) or target.is_relative_to(source)
        if nested or (output.exists() and output.samefile(path)):
            raise ValueError(f"the output {output} would replace or alter the input {path}")
    newest = inputs[-1]
    if not newest.is_dir() and (newest.suffix == ".safetensors") != (
        output.suffix == ".safetensors"
    ):
        raise ValueError(f"the output has the inputs' format, so name it *{newest.suffix}")
    if output.is_dir() and not (newest.is_dir() and _is_earlier_average(output)):
        if not newest.is_dir() or any(output.iterdir()):
            raise ValueError(f"the output {output} is a folder that holds no earlier average")
    elif output.is_dir():
        rewritten = {file.name for file in [*newest.iterdir(), *tensor_files(output)]}
        if added := [c for c in output.iterdir() if c.is_dir() or c.name not in rewritten]:
            raise ValueError(f"replacing {output} would lose {min(added)}; move that away first")
    elif output.exists() and not (force or _is_earlier_average(output)):
        raise ValueError(f"{output} exists, and is no earlier average; --force replaces it")


def _is_earlier_average(output: Path) -> bool:
    """Unchanged since its manifest was written."""
    manifest = manifest_path(output)
    listed = manifest.read_bytes() if manifest.exists() else b""
    return bool(listed) and all(digest.encode() in listed for digest in checksums(output).values())


def checksums(path: Path) -> dict[str, str]:
    """The SHA-256 of each file of weights."""
    digests = {}
    for file in tensor_files(path):
        with file.open("rb") as content:
            digests[file.name] = hashlib.file_digest(content, "sha256").hexdigest()
    return digests


def save(state: State, template: Path, output: Path, manifest: dict[str, Any], ema: bool) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".sewa-", dir=output.parent))
    new = scratch / output.name
    try:
        try:
            write_like(template, state, new, ema)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"can't write {output}: {error}") from error
        manifest = {"format": MANIFEST_FORMAT, **manifest, "output": checksums(new)}
        manifest_path(new).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
        if output.is_dir() or (output.exists() and new.is_dir()):
            output.rename(scratch / f"{output.name}.old")
        new.replace(output)
        manifest_path(new).replace(manifest_path(output))
    finally:
        shutil.rmtree(scratch)

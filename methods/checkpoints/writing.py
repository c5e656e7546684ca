"""Writes an average in the image of the newest input.

A file is copied with the tensors' bytes replaced. So all else in it stays as it was, even objects
that were never unpickled, and no more than a piece of a tensor is in memory.
"""

import copy
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from .checkpoint import Checkpoint, Document
from .digests import BLOCK, Digests
from .folders import has_weights_suffix
from .mean import Mean
from .parts import Address, State, at, bare_name
from .safetensors_files import is_safetensors, metadata_of, write_safetensors
from .series import Series
from .stored import InFile
from .torch_files import renew_crcs
from .unpickling import load_torch_file


def becomes_folder(newest: Checkpoint, output: Path) -> bool:
    """What a Recorder kept with its model's config becomes a folder, unless a file is asked for."""
    return bool(newest.folder) and (newest.folder == newest.path or not has_weights_suffix(output))


def write_mean(mean: Mean, output: Path, digests: Digests | None = None) -> None:
    newest = mean.series.checkpoint(-1)
    if not (newest.folder and becomes_folder(newest, output)):
        if mean.adapter_config:
            raise ValueError(
                "an adapter of a new rank needs its config, so name a folder as output"
            )
        _write_documents(mean, [(newest.documents[0], output)], digests)
        return
    if newest.folder == newest.path:
        _write_folder(mean, newest.folder, output, digests)
    else:
        shutil.copytree(newest.folder, output, copy_function=shutil.copyfile)
        name = "adapter_model.safetensors" if newest.adapter_config else "model.safetensors"
        write_safetensors(mean.tensors(newest.names), output / name, {"format": "pt"})
    if mean.adapter_config:
        (output / "adapter_config.json").write_text(json.dumps(mean.adapter_config, indent=2))


def write_like(template: Path, state: State, output: Path, ema: bool = False) -> None:
    write_mean(in_image_of(template, state, ema), output)


def in_image_of(template: Path, state: State, ema: bool) -> Mean:
    mean = Mean(Series([template], ema), np.ones(1))
    tensors = {bare_name(key): value for key, value in state.items()}
    mean.give({name: tensors[name] for name in mean.series.shapes})
    return mean


def _write_folder(mean: Mean, template: Path, output: Path, digests: Digests | None) -> None:
    def counterpart(path: Path) -> Path:
        place = output / path.relative_to(template)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    newest = mean.series.checkpoint(-1)
    for file in newest.copied:
        shutil.copyfile(file, counterpart(file))
    _write_documents(mean, [(d, counterpart(d.path)) for d in newest.documents if d.path], digests)


def _write_documents(
    mean: Mean, documents: list[tuple[Document, Path]], digests: Digests | None
) -> None:
    places: dict[InFile, tuple[str, Path]] = {}
    for document, output in documents:
        own = {at(document.tree, address): name for address, name in document.names.items()}
        if all(isinstance(one, InFile) and one.shape == mean.shape(own[one]) for one in own):
            places |= {one: (mean.series.owners[name], output) for one, name in own.items()}
        else:
            _write_anew(mean, document, output)
    _write_in_place(mean, places, digests)


def _write_in_place(
    mean: Mean, places: dict[InFile, tuple[str, Path]], digests: Digests | None
) -> None:
    by_name, by_output = defaultdict(list), defaultdict(list)
    for place, (name, output) in places.items():
        by_name[name].append(place)
        by_output[output].append(place)
    whole = {name for place, (name, _) in places.items() if not place.divisible}
    with ExitStack() as stack:
        files = {output: stack.enter_context(output.open("wb")) for output in by_output}
        # Only bytes that arrive in order, and are final, can be hashed on their way out.
        reached = {output: _copy_around(by_output[output], files[output]) for output in files}
        for name, span, piece in mean.pieces(by_name, whole):
            for place in by_name[name]:
                output = places[place][1]
                offset, data = place.overwrite(files[output], span, piece)
                if digests and is_safetensors(output) and offset == reached[output]:
                    digests.saw(output, offset, data)
                    reached[output] += len(data)
    for output, own in by_output.items():
        if not is_safetensors(output):
            renew_crcs(output, (place.offset for place in own))


def _copy_around(places: list[InFile], copy: BinaryIO) -> int:
    """Copies what lies between these tensors in their file, and returns where the first starts."""
    places = sorted(places, key=lambda place: place.offset)
    with places[0].path.open("rb") as template:
        starts = [*(place.offset for place in places), places[0].path.stat().st_size]
        for start, end in zip([0, *(place.end for place in places)], starts, strict=True):
            template.seek(start)
            copy.seek(start)
            for position in range(start, end, BLOCK):
                copy.write(template.read(min(BLOCK, end - position)))
    copy.flush()
    return places[0].offset


def _write_anew(mean: Mean, document: Document, output: Path) -> None:
    """For what is more than raw elements, or has changed its shape. It is all in memory."""
    tensors = mean.tensors(document.names.values())
    placed = {address: tensors[name] for address, name in document.names.items()}
    if document.path and document.path.is_dir():
        from .distributed import write_distributed

        write_distributed(placed, output)
    elif is_safetensors(output) and document.path:
        state = {key: tensor.clone() for (key,), tensor in placed.items()}
        write_safetensors(state, output, metadata_of(document.path))
    elif is_safetensors(output):
        write_safetensors(mean.tensors(mean.series.shapes), output, {"format": "pt"})
    else:
        saved = load_torch_file(document.path) if document.path else document.tree
        with output.open("wb") as file:
            torch.save(_replaced(saved, placed.items()), file)


def _replaced(tree: Any, changes: Iterable[tuple[Address, Any]]) -> Any:
    by_key = defaultdict(list)
    for address, value in changes:
        if not address:
            return value
        by_key[address[0]].append((address[1:], value))
    new = copy.copy(tree)  # keeps the class, and the versions that modules note on it
    for key, inner in by_key.items():
        new[key] = _replaced(tree[key], inner)
    return new

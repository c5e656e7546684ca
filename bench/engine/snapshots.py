"""Saved states of one training run."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from ...tasks.storage import cache_folder, fetch, store


class Snapshots:
    """A run's saved states: the kept ones, which later commands start from, and a few rolling."""

    def __init__(self, run: str, device: torch.device) -> None:
        self.folder = cache_folder() / "runs" / f"{run}-{device.type}"

    def newest_first(self) -> list[tuple[int, Path]]:
        """The step and the file of each state."""
        paths = [*self.folder.glob("*.kept"), *self.folder.glob("*.rolling")]
        return sorted(((int(path.stem), path) for path in paths), reverse=True)

    def load(self, path: Path) -> dict[str, Any] | None:
        """The state in that file, or None if it is missing or damaged."""
        content = fetch(path)
        if content is None:
            return None
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def save(self, state: dict[str, Any], keep: bool, return_steps: Collection[int]) -> None:
        """Write a state. Earlier rolling ones go, unless they lead to `return_steps`."""
        suffix = "kept" if keep else "rolling"
        path = self.folder / f"{state['step']}.{suffix}"
        earlier = self.load(path)
        if earlier:  # it may hold other averagers' means
            state = {**state, "means": earlier["means"] | state["means"]}
        # NumPy's numbers would not load again.
        state = {**state, "means": tree_map_only(np.generic, np.generic.item, state["means"])}
        buffer = io.BytesIO()
        torch.save(state, buffer)
        try:
            store(path, buffer.getbuffer())
        except OSError as error:  # a snapshot only saves time
            print(f"step {state['step']} was not saved: {error}")
            return

        saved = self.newest_first()
        needed = {path}
        for goal in return_steps:
            needed.add(next((other for step, other in saved if step <= goal), path))
        for step, other in saved:
            if other.suffix == ".rolling" and step <= state["step"] and other not in needed:
                other.unlink(missing_ok=True)

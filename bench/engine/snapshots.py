"""Saved states of one training run."""

import io
from pathlib import Path
from typing import Any

import torch

from ...tasks.storage import cache_folder, fetch, store


class Snapshots:
    """States that later work will start from are kept. Of the rest, only the newest is."""

    def __init__(self, run: str, device: torch.device) -> None:
        self.folder = cache_folder() / "runs" / f"{run}-{device.type}"

    def newest_first(self) -> list[tuple[int, Path]]:
        paths = [*self.folder.glob("*.kept"), *self.folder.glob("*.rolling")]
        return sorted(((int(path.stem), path) for path in paths), reverse=True)

    def load(self, path: Path) -> dict[str, Any] | None:
        content = fetch(path)
        return (
            None if content is None else torch.load(io.BytesIO(content), "cpu", weights_only=True)
        )

    def save(self, state: dict[str, Any], keep: bool) -> None:
        path = self.folder / f"{state['step']}.{'kept' if keep else 'rolling'}"
        if earlier := self.load(path):  # it may hold other averagers' means
            state = {**state, "means": earlier["means"] | state["means"]}
        torch.save(state, buffer := io.BytesIO())
        try:
            store(path, buffer.getbuffer())
        except OSError as error:  # a snapshot only saves time
            print(f"step {state['step']} was not saved: {error}")
            return
        for other in self.folder.glob("*.rolling"):
            if int(other.stem) <= state["step"] and other != path:
                other.unlink(missing_ok=True)

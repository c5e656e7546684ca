"""stable-baselines3, whose agents are zip archives."""

import json
from pathlib import Path

from ..formats.base import Contents, parsing
from .base import Facts, Trainer, number


class StableBaselines(Trainer):
    """The member `data` has the steps in the environment, and `policy.pth` the networks."""

    name = "stable-baselines3"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        if path.suffix != ".zip" or "data" not in contents.metadata:
            return None
        with parsing(path):
            steps = json.loads(contents.metadata["data"]).get("num_timesteps")
        return Facts(self.name, step=number(steps))

"""Behaviour policies: the stochastic actors whose rollouts make a data set."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from .grids import ACTION_GRID, on_grid

LAYERS = ("fc0", "fc1", "last_fc", "last_fc_log_std")


@dataclass(frozen=True)
class BehaviourPolicy:
    """Two ReLU layers, then a tanh-squashed Gaussian: the format of D4RL's SAC actors."""

    weights: dict[str, np.ndarray]

    @classmethod
    def load(cls, path: Path, observation_size: int, action_size: int) -> "BehaviourPolicy":
        """Read a .npz file, and check that it acts on a robot of these sizes."""
        names = [f"{layer}/{part}" for layer in LAYERS for part in ("weight", "bias")]
        try:
            with path.open("rb") as file, np.load(file) as stored:
                policy = cls({name: stored[name].astype(np.float64) for name in names})
            actions = policy.act(np.zeros((1, observation_size)), np.random.default_rng(0))
        except (OSError, EOFError, KeyError, ValueError, BadZipFile) as error:
            raise ValueError(f"{path} is not a readable policy for this robot: {error}") from error
        if actions.shape != (1, action_size) or not np.isfinite(actions).all():
            raise ValueError(f"{path} does not give {action_size} finite actions")
        return policy

    def act(self, observations: np.ndarray, noise: np.random.Generator) -> np.ndarray:
        """Draw an action for each row of observations. They lie on the actions' grid."""
        hidden = np.maximum(self._linear("fc0", observations), 0)
        hidden = np.maximum(self._linear("fc1", hidden), 0)
        mean = self._linear("last_fc", hidden)
        std = np.exp(self._linear("last_fc_log_std", hidden).clip(-20, 2))
        return on_grid(np.tanh(mean + std * noise.standard_normal(mean.shape)), ACTION_GRID)

    def _linear(self, layer: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights[f"{layer}/weight"].T + self.weights[f"{layer}/bias"]

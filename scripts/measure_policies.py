"""Measure the built-in policies on episodes that had no part in choosing them.

python scripts/measure_policies.py   # writes results/policies/measured.json
"""

from pathlib import Path

import numpy as np

from sewa.bench.report.studies import save
from sewa.tasks.d4rl.behaviour import BehaviourPolicy
from sewa.tasks.d4rl.physics import SIZES
from sewa.tasks.d4rl.simulator import Robots, episode_returns
from sewa.tasks.d4rl.sources import BUILTIN_POLICIES

LEVELS = ["medium", "expert"]
FRESH_SEEDS = range(10_000, 11_000)
RECORD = Path(__file__).parents[1] / "results" / "policies" / "measured.json"


def stochastic_returns(robot: str, file: Path, seeds: range) -> np.ndarray:
    """The return of the policy in `file`, with its noise, on one episode per seed."""
    policy = BehaviourPolicy.load(file, *SIZES[robot])
    noise = np.random.default_rng(seeds.start)
    robots = Robots(robot, len(seeds))
    return episode_returns(robots, lambda seen: policy.act(seen, noise), list(seeds))


def summary(robot: str, level: str) -> dict[str, int]:
    """A built-in policy's mean return, with its standard error."""
    returns = stochastic_returns(robot, BUILTIN_POLICIES / f"{robot}-{level}.npz", FRESH_SEEDS)
    error = returns.std(ddof=1) / np.sqrt(len(returns))
    return {"episodes": len(returns), "mean": round(returns.mean()), "standard_error": round(error)}


if __name__ == "__main__":
    measured = {f"{robot}-{level}": summary(robot, level) for robot in SIZES for level in LEVELS}
    RECORD.parent.mkdir(exist_ok=True)
    save(RECORD, measured)

"""D4RL's recipe for a data set: whole episodes of a stochastic policy, until there are enough."""

import numpy as np

from .behaviour import BehaviourPolicy
from .simulator import EPISODE_STEPS, Robots

MOST_SLOTS = 32


def collect(robot: str, policy: BehaviourPolicy, transitions: int, seed: int) -> np.ndarray:
    """`transitions` rows of observation and action, one episode after the other."""
    return np.concatenate(collect_episodes(robot, policy, transitions, seed))


def collect_episodes(
    robot: str, policy: BehaviourPolicy, transitions: int, seed: int
) -> list[np.ndarray]:
    """The last one is cut, so that they have `transitions` rows in all."""
    count = min(MOST_SLOTS, -(-transitions // EPISODE_STEPS))
    robots, rng = Robots(robot, count), np.random.default_rng(seed)
    running = np.empty((count, EPISODE_STEPS, robots.observations.shape[1] + robots.model.nu), "f")
    ages, slots = np.zeros(count, dtype=int), np.arange(count)
    for slot in range(count):
        robots.reset(slot, int(rng.integers(2**62)))

    episodes, taken = [], 0
    while len(slots):
        actions = policy.act(robots.observations, rng)
        running[slots, ages[slots]] = np.hstack([robots.observations, actions])[slots]
        _, fell = robots.step(actions, slots)
        ages[slots] += 1
        taken += len(slots)
        # Episodes under way always finish; cutting them off would favour the short ones.
        for slot in slots[fell | (ages[slots] == EPISODE_STEPS)]:
            episodes.append(running[slot, : ages[slot]].copy())
            ages[slot] = 0
            if taken < transitions:
                robots.reset(slot, int(rng.integers(2**62)))
            else:
                slots = slots[slots != slot]
    starts = np.cumsum([0, *map(len, episodes)])
    kept = zip(episodes, starts[starts < transitions], strict=False)
    return [episode[: transitions - start] for episode, start in kept]

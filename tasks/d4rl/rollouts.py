"""A data set as D4RL made them: whole episodes of a stochastic policy, until there are enough."""

import math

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
    """The rows of each episode. The last is cut, so that there are `transitions` in all."""
    count = min(MOST_SLOTS, math.ceil(transitions / EPISODE_STEPS))
    robots = Robots(robot, count)
    rng = np.random.default_rng(seed)
    row_size = robots.observations.shape[1] + robots.model.nu
    running = np.empty((count, EPISODE_STEPS, row_size), np.float32)
    ages = np.zeros(count, dtype=int)
    slots = np.arange(count)
    for slot in range(count):
        robots.reset(slot, int(rng.integers(2**62)))

    episodes = []
    taken = 0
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
    return _first_rows(episodes, transitions)


def _first_rows(episodes: list[np.ndarray], rows: int) -> list[np.ndarray]:
    kept = []
    for episode in episodes:
        if rows <= 0:
            break
        kept.append(episode[:rows])
        rows -= len(episode)
    return kept

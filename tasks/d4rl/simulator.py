"""Many episodes of one robot, stepped together."""

# MuJoCo's C bindings have no type stubs.
# pyright: reportAttributeAccessIssue=false

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import gymnasium
import mujoco
import numpy as np
from mujoco import _callbacks

from .grids import STATE_GRID, on_grid
from .physics import make_env, with_listed_contacts

EPISODE_STEPS = 1000


class Simulator(Protocol):
    """A fixed number of slots, each of which runs an episode."""

    observations: np.ndarray

    def reset(self, slot: int, seed: int) -> None:
        """Start a new episode in that slot."""
        ...

    def step(self, actions: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance `slots` by their rows of `actions`; return their rewards and who fell."""
        ...


class Robots(Simulator):
    """`make_env(robot)` without gymnasium's overhead, and with every state on the states' grid."""

    def __init__(self, robot: str, count: int) -> None:
        self.robot = robot
        self.env: Any = make_env(robot).unwrapped
        self.model = self.env.model = with_listed_contacts(robot, self.env)
        self.states = [mujoco.MjData(self.model) for _ in range(count)]
        self._views = [(state, state.ctrl, state.qpos, state.qvel) for state in self.states]
        self.coordinates = np.zeros((count, self.model.nq + self.model.nv))
        self.qpos, self.qvel = np.hsplit(self.coordinates, [self.model.nq])  # views of it
        self._round_and_observe()
        _stop_profiler()

    def reset(self, slot: int, seed: int) -> None:
        self.env.data = self.states[slot]
        self.env.reset(seed=seed)
        self.qpos[slot] = self.env.data.qpos
        self.qvel[slot] = self.env.data.qvel
        self._round_and_observe()

    def step(self, actions: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = self.qpos[slots, 0]
        # Looked up once, since the loop below is the hot spot of evaluation.
        model = self.model
        substeps = self.env.frame_skip
        advance = mujoco.mj_step
        for slot in slots.tolist():
            state, ctrl, qpos, qvel = self._views[slot]
            ctrl[:] = actions[slot]
            qpos[:] = self.qpos[slot]
            qvel[:] = self.qvel[slot]
            advance(model, state, substeps)
            self.qpos[slot] = qpos
            self.qvel[slot] = qvel
        self._round_and_observe()

        speed = (self.qpos[slots, 0] - start) / self.env.dt
        effort = np.square(actions[slots]).sum(axis=1)
        if self.robot == "halfcheetah":
            return speed - 0.1 * effort, np.zeros(len(slots), dtype=bool)
        return speed + 1.0 - 1e-3 * effort, ~self._upright()[slots]

    def _round_and_observe(self) -> None:
        self.coordinates[:] = on_grid(self.coordinates, STATE_GRID)
        velocity = self.qvel if self.robot == "halfcheetah" else self.qvel.clip(-10, 10)
        self.observations = np.concatenate([self.qpos[:, 1:], velocity], axis=1)

    def _upright(self) -> np.ndarray:
        height = self.qpos[:, 1]
        lean = np.abs(self.qpos[:, 2])
        if self.robot == "walker2d":
            return (height > 0.8) & (height < 2.0) & (lean < 1.0)
        largest = np.maximum(np.abs(self.qpos[:, 2:]).max(axis=1), np.abs(self.qvel).max(axis=1))
        return (height > 0.7) & (lean < 0.2) & (largest < 100)


def _stop_profiler() -> None:
    """MuJoCo reads the clock around every stage of a step, which is slow beside robots this small.

    `set_mjcb_time(None)` only restores that clock, so the C library's own pointer is cleared.
    """
    with suppress(ValueError):  # Windows doesn't look for a symbol in a library's dependencies
        ctypes.c_void_p.in_dll(ctypes.CDLL(_callbacks.__file__), "mjcb_time").value = None


class GymnasiumEnvs(Simulator):
    """Any gymnasium environment, such as the one that a Minari data set recorded."""

    def __init__(self, make: Callable[[], gymnasium.Env], count: int) -> None:
        self.envs = [make() for _ in range(count)]
        self.observations = np.zeros((count, *(self.envs[0].observation_space.shape or ())))

    def reset(self, slot: int, seed: int) -> None:
        self.observations[slot], _ = self.envs[slot].reset(seed=seed)

    def step(self, actions: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards = np.zeros(len(slots))
        ended = np.zeros(len(slots), dtype=bool)
        for i, slot in enumerate(slots):
            observation, reward, fell, timed_out, _ = self.envs[slot].step(actions[slot])
            self.observations[slot] = observation
            rewards[i] = reward
            ended[i] = fell or timed_out
        return rewards, ended


def episode_returns(
    simulator: Simulator,
    act: Callable[[np.ndarray], np.ndarray],
    seeds: list[int],
    horizon: int = EPISODE_STEPS,
) -> np.ndarray:
    """The return of one episode per seed. `act` sees every slot, ended or not."""
    for slot, seed in enumerate(seeds):
        simulator.reset(slot, seed)
    returns = np.zeros(len(seeds))
    running = np.arange(len(seeds))
    for _ in range(horizon):
        rewards, ended = simulator.step(act(simulator.observations), running)
        returns[running] += rewards
        running = running[~ended]
        if not len(running):
            break
    return returns

"""Train the built-in behaviour policies with Stable-Baselines3's PPO.

    python scripts/train_policies.py train hopper --steps 6000000   # carries on where it stopped
    python scripts/train_policies.py export hopper                  # picks medium and expert

Exporting changes the built-in data, so raise BUILTIN_VERSION in tasks/d4rl/sources.py with it.
The return that it prints flatters the chosen snapshot: run measure_policies.py for a fair one.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from measure_policies import LEVELS, stochastic_returns
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from sewa.tasks.d4rl.simulator import EPISODE_STEPS, Robots

D4RL_MEDIUM_RETURN = {"hopper": 1422, "walker2d": 2852, "halfcheetah": 4770}
PACKAGED = Path(__file__).parents[1] / "tasks" / "d4rl" / "policies"
ENVS = 32
ROLLOUT = 128
SNAPSHOT_STEPS = 12 * ENVS * ROLLOUT
# From these steps on, the learning rate is lower and the horizon longer: (steps, gamma).
POLISH = {
    "hopper": (2_000_000, 0.997),
    "walker2d": (1_500_000, 0.995),
    "halfcheetah": (4_400_000, 0.985),
}
# Hopper learns to speed up until it falls. From here on, more speed earns it nothing.
HOPPER_CAP_STEPS = 3_000_000
HOPPER_REWARD_CAP = 3.5
SHORTLIST = 4
EXPORT_EPISODES = 50
QUIET_STEPS = 8_700_000  # from here on, HalfCheetah learns with less noise


class TrainingRobots(VecEnv):
    """Our simulator for Stable-Baselines3. The agent acts before a tanh, as in BehaviourPolicy."""

    def __init__(self, robot: str, seed: int) -> None:
        self.robots = Robots(robot, ENVS)
        self.episode_seeds = np.random.default_rng(seed)
        self.ages = np.zeros(ENVS, dtype=int)
        self.reward_cap = np.inf
        actions = Box(-20, 20, (self.robots.model.nu,))
        super().__init__(ENVS, self.robots.env.observation_space, actions)

    def reset(self) -> np.ndarray:
        for slot in range(ENVS):
            self._restart(slot)
        # Staggered first episodes, or every rollout would see one phase of the run only.
        self.ages[:] = self.episode_seeds.integers(EPISODE_STEPS, size=ENVS)
        return self.robots.observations.copy()

    def _restart(self, slot: int) -> None:
        self.robots.reset(slot, int(self.episode_seeds.integers(2**31)))
        self.ages[slot] = 0

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = np.tanh(actions)

    def step_wait(self) -> Any:
        rewards, fell = self.robots.step(self.actions, np.arange(ENVS))
        self.ages += 1
        ended = fell | (self.ages >= EPISODE_STEPS)
        infos: list[dict[str, Any]] = [{} for _ in range(ENVS)]
        for slot in np.flatnonzero(ended):
            infos[slot]["terminal_observation"] = self.robots.observations[slot].copy()
            infos[slot]["TimeLimit.truncated"] = not fell[slot]
            self._restart(slot)
        return self.robots.observations.copy(), rewards.clip(max=self.reward_cap), ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * ENVS

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * ENVS

    def _unsupported(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    close = set_attr = env_method = _unsupported  # pyright: ignore


def open_agent(robot: str, folder: Path, robots: VecEnv, seed: int) -> tuple[PPO, VecNormalize]:
    """The agent and its normaliser as `folder` holds them, or else new ones."""
    if (folder / "agent.zip").exists():
        env = VecNormalize.load(str(folder / "normaliser.pkl"), VecMonitor(robots))
        return PPO.load(folder / "agent.zip", env, device="cpu"), env
    gamma = 0.98 if robot == "halfcheetah" else 0.99
    env = VecNormalize(VecMonitor(robots), gamma=gamma, clip_obs=np.inf)
    agent = PPO(
        "MlpPolicy",
        env,
        n_steps=ROLLOUT,
        batch_size=512,
        n_epochs=5,
        gamma=gamma,
        ent_coef=0.002,
        policy_kwargs={
            "net_arch": [128, 128],
            "activation_fn": torch.nn.ReLU,
            "log_std_init": -0.7,
        },
        stats_window_size=ENVS,
        seed=seed,
        device="cpu",
    )
    return agent, env


def folded_weights(layers: dict[str, Any], env: VecNormalize) -> dict[str, Any]:
    """Layers in BehaviourPolicy's format, with the normalisation folded into the first."""
    weights = {
        f"{name}/{part}": tensor.double().numpy()
        for name, layer in layers.items()
        for part, tensor in layer.state_dict().items()
    }
    statistics: Any = env.obs_rms
    weights["fc0/weight"] /= np.sqrt(statistics.var + env.epsilon)
    weights["fc0/bias"] -= weights["fc0/weight"] @ statistics.mean
    return {name: array.astype(np.float32) for name, array in weights.items()}


def actor_weights(agent: PPO, env: VecNormalize) -> dict[str, Any]:
    """A PPO agent's actor in BehaviourPolicy's format."""
    hidden: Any = agent.policy.mlp_extractor.policy_net
    layers = {"fc0": hidden[0], "fc1": hidden[2], "last_fc": agent.policy.action_net}
    weights = folded_weights(layers, env)
    weights["last_fc_log_std/weight"] = np.zeros_like(weights["last_fc/weight"])
    weights["last_fc_log_std/bias"] = agent.policy.log_std.detach().numpy()
    return weights


def train(robot: str, folder: Path, steps: int, seed: int) -> None:
    """Train up to that many steps, and save snapshots on the way."""
    robots = TrainingRobots(robot, seed)
    agent, env = open_agent(robot, folder, robots, seed)
    polish_steps, polish_gamma = POLISH[robot]
    while agent.num_timesteps < steps:
        if agent.num_timesteps >= polish_steps:
            agent.lr_schedule = FloatSchedule(1e-4)
            agent.gamma = agent.rollout_buffer.gamma = env.gamma = polish_gamma
        if robot == "hopper" and agent.num_timesteps >= HOPPER_CAP_STEPS:
            agent.lr_schedule = FloatSchedule(3e-4)
            robots.reward_cap = HOPPER_REWARD_CAP
        if robot == "halfcheetah" and agent.num_timesteps >= QUIET_STEPS:
            agent.ent_coef = 0.0
            agent.batch_size = 1024
            agent.gae_lambda = agent.rollout_buffer.gae_lambda = 0.9
        agent.learn(SNAPSHOT_STEPS, reset_num_timesteps=False)
        save_snapshot(agent, env, actor_weights(agent, env), folder)


def save_snapshot(
    agent: BaseAlgorithm, env: VecNormalize, weights: dict[str, Any], folder: Path
) -> None:
    """Save the policy's weights and all that resuming needs, and log the recent return."""
    np.savez(folder / f"{agent.num_timesteps}.npz", **weights)
    env.save(str(folder / "normaliser.pkl"))
    agent.save(folder / "next.zip")
    (folder / "next.zip").replace(folder / "agent.zip")
    recent = np.mean([episode["r"] for episode in agent.ep_info_buffer or []])
    line = json.dumps({"steps": agent.num_timesteps, "return": round(float(recent))})
    with (folder / "log.jsonl").open("a") as log:
        print(line, file=log)
    print(line, flush=True)


def export(robot: str, folder: Path, levels: list[str]) -> None:
    """Package the snapshot nearest to D4RL's medium return as medium, and the best as expert."""
    log = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]

    def measure(steps: int) -> float:
        returns = stochastic_returns(robot, folder / f"{steps}.npz", range(EXPORT_EPISODES))
        return float(returns.mean())

    medium = D4RL_MEDIUM_RETURN[robot]
    shortfalls = {"medium": lambda r: abs(r - medium), "expert": lambda r: -r}
    for level in levels:
        shortfall = shortfalls[level]
        shortlist = sorted(log, key=lambda entry: shortfall(entry["return"]))[:SHORTLIST]
        returns = {entry["steps"]: measure(entry["steps"]) for entry in shortlist}
        steps = min(returns, key=lambda steps: shortfall(returns[steps]))
        shutil.copy(folder / f"{steps}.npz", PACKAGED / f"{robot}-{level}.npz")
        print(f"{robot}-{level}: return {returns[steps]:.0f} after {steps:,} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "export"])
    parser.add_argument("robot", choices=D4RL_MEDIUM_RETURN)
    parser.add_argument("--level", nargs="+", choices=LEVELS, default=LEVELS)
    parser.add_argument("--steps", type=int, default=6_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("results/local/policies"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    work = arguments.work / arguments.robot
    work.mkdir(parents=True, exist_ok=True)
    if arguments.action == "train":
        train(arguments.robot, work, arguments.steps, arguments.seed)
    else:
        export(arguments.robot, work, arguments.level)

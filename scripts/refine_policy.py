"""Carry a PPO policy on with Stable-Baselines3's SAC, for a robot on which PPO levels off.

python scripts/refine_policy.py halfcheetah PPO_SNAPSHOT.npz --steps 1600000   # resumable
python scripts/train_policies.py export halfcheetah --level expert --work results/local/refined
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize
from train_policies import ENVS, TrainingRobots, folded_weights, save_snapshot

from sewa.tasks.d4rl.behaviour import BehaviourPolicy
from sewa.tasks.d4rl.physics import SIZES
from sewa.tasks.d4rl.rollouts import collect

SNAPSHOT_STEPS = ENVS * 1000
UPDATES_PER_STEP = 1 / 8
# The actor is frozen at first, which fills the replay buffer with good episodes. Once it is free,
# its return collapses, and takes about 1.2M steps to pass PPO's again.
CRITIC_STEPS = 3 * SNAPSHOT_STEPS


class SquashedRobots(TrainingRobots):
    """The training simulator without its tanh, since SAC applies that itself."""

    def __init__(self, robot: str, seed: int) -> None:
        super().__init__(robot, seed)
        self.action_space = Box(-1, 1, self.action_space.shape)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions


def layers(agent: SAC) -> dict[str, Any]:
    """The actor's layers, by their names in BehaviourPolicy's format."""
    actor = agent.actor
    hidden = {"fc0": actor.latent_pi[0], "fc1": actor.latent_pi[2]}
    return hidden | {"last_fc": actor.mu, "last_fc_log_std": actor.log_std}


def new_agent(robot: str, start: Path, robots: VecMonitor, seed: int) -> tuple[SAC, VecNormalize]:
    """A SAC agent whose actor is the policy in `start`, and a normaliser fitted to its states."""
    policy = BehaviourPolicy.load(start, *SIZES[robot])
    env = VecNormalize(robots, training=False, norm_reward=False, clip_obs=np.inf)
    statistics: Any = env.obs_rms
    statistics.update(collect(robot, policy, SNAPSHOT_STEPS, seed)[:, : SIZES[robot][0]])
    agent = SAC(
        "MlpPolicy",
        env,
        buffer_size=500_000,
        learning_starts=0,
        gamma=0.98,
        n_steps=3,
        gradient_steps=round(ENVS * UPDATES_PER_STEP),
        batch_size=128,
        ent_coef=0.05,
        policy_kwargs={
            "net_arch": {"pi": [128, 128], "qf": [256, 256]},
            "optimizer_kwargs": {"fused": True},
        },
        stats_window_size=ENVS,
        seed=seed,
        device="cpu",
    )
    weights = dict(policy.weights)
    weights["fc0/bias"] = weights["fc0/bias"] + weights["fc0/weight"] @ statistics.mean
    weights["fc0/weight"] = weights["fc0/weight"] * np.sqrt(statistics.var + env.epsilon)
    for name, layer in layers(agent).items():
        state = {part: torch.tensor(weights[f"{name}/{part}"]) for part in ("weight", "bias")}
        layer.load_state_dict(state)
    return agent, env


def refine(robot: str, start: Path, folder: Path, steps: int, seed: int) -> None:
    """Train up to that many steps, from `folder` if it holds an agent, and else from `start`."""
    robots = VecMonitor(SquashedRobots(robot, seed))
    if (folder / "agent.zip").exists():
        env = VecNormalize.load(str(folder / "normaliser.pkl"), robots)
        agent = SAC.load(folder / "agent.zip", env, device="cpu")
        agent.load_replay_buffer(folder / "replay.pkl")
    else:
        agent, env = new_agent(robot, start, robots, seed)
    while agent.num_timesteps < steps:
        frozen = agent.num_timesteps < CRITIC_STEPS
        hook = agent.actor.optimizer.register_step_pre_hook(
            lambda optimizer, *_, frozen=frozen: optimizer.zero_grad() if frozen else None
        )
        agent.learn(SNAPSHOT_STEPS, reset_num_timesteps=False)
        hook.remove()
        agent.save_replay_buffer(folder / "replay.pkl")
        save_snapshot(agent, env, folded_weights(layers(agent), env), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robot", choices=SIZES)
    parser.add_argument("start", type=Path)
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("results/local/refined"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    work = arguments.work / arguments.robot
    work.mkdir(parents=True, exist_ok=True)
    refine(arguments.robot, arguments.start, work, arguments.steps, arguments.seed)

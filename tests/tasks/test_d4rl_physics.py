import json
from pathlib import Path

import h5py
import mujoco
import numpy as np
import pytest
import torch

from sewa.tasks.d4rl import make_env
from sewa.tasks.d4rl.adamw import LeanAdamW
from sewa.tasks.d4rl.behaviour import BehaviourPolicy
from sewa.tasks.d4rl.grids import STATE_GRID
from sewa.tasks.d4rl.physics import SIZES, with_listed_contacts
from sewa.tasks.d4rl.policy import Policy, predict
from sewa.tasks.d4rl.simulator import Robots, episode_returns
from sewa.tasks.d4rl.sources import BUILTIN_POLICIES


@pytest.mark.parametrize("robot", SIZES)
def test_d4rls_own_transitions_replay(real_data, robot):
    env = make_env(robot).unwrapped
    with h5py.File(real_data / f"d4rl/samples/{robot}_medium-v2.hdf5") as file:
        names = ("infos/qpos", "infos/qvel", "actions", "next_observations")
        rows = list(zip(*(file[name][:] for name in names), strict=True))
    robots = Robots(robot, 1)
    errors = []
    for qpos, qvel, action, expected in rows:
        if robot == "halfcheetah" or np.abs(qvel).max() < 10:  # the others were stored clipped
            env.set_state(qpos, qvel)
            errors.append(np.abs(env.step(action)[0] - expected).max())
            robots.qpos[0], robots.qvel[0] = qpos, qvel
            robots.step(action[None], np.arange(1))
            errors.append(np.abs(robots.observations[0] - expected).max())
    assert len(errors) > 1000
    assert max(errors) < 1e-4


def test_the_grids_leave_the_policies_mean_returns_as_they_were():
    folder = Path(__file__).parents[2] / "results/policies"
    rounded = json.loads((folder / "measured.json").read_text())["measured"]
    for name, before in json.loads((folder / "unrounded.json").read_text()).items():
        error = np.hypot(before["standard_error"], rounded[name]["standard_error"])
        assert abs(rounded[name]["mean"] - before["mean"]) < 3 * error


def test_hopper_has_its_original_masses():
    masses = make_env("hopper").unwrapped.model.body_mass[1:]
    np.testing.assert_allclose(masses, [3.534, 3.927, 2.714, 5.089], atol=1e-3)


@pytest.mark.parametrize("robot", SIZES)
def test_listed_contacts_step_as_those_that_mujoco_finds(robot):
    env = make_env(robot).unwrapped
    models = env.model, with_listed_contacts(robot, env)
    states = [mujoco.MjData(model) for model in models]
    rng = np.random.default_rng(0)
    touched = set()
    for _ in range(500):  # lying, upside down and folded up too
        qpos = env.init_qpos + rng.uniform(-3, 3, env.model.nq)
        qpos[1] = env.init_qpos[1] - rng.uniform(0, 1.25)
        qvel = rng.normal(size=env.model.nv)
        for model, state in zip(models, states, strict=True):
            state.qpos[:], state.qvel[:] = qpos, qvel
            mujoco.mj_step(model, state, 2)
        np.testing.assert_array_equal(states[1].qvel, states[0].qvel)
        touched |= {frozenset(pair) for pair in states[0].contact.geom.tolist()}
    assert len(touched) == models[1].npair


def behaviour(robot, level):
    policy = BehaviourPolicy.load(BUILTIN_POLICIES / f"{robot}-{level}.npz", *SIZES[robot])
    noise = np.random.default_rng(0)
    return lambda observations: policy.act(observations, noise)


def test_mujocos_profiler_does_not_time_a_step():
    robots = Robots("hopper", 1)
    robots.reset(0, seed=0)
    robots.step(np.zeros((1, 3)), np.arange(1))
    assert robots.states[0].time > 0
    assert all(timer.duration == 0 for timer in robots.states[0].timer)


@pytest.mark.parametrize("robot", SIZES)
def test_the_batched_simulator_is_gymnasiums_on_a_grid(robot):
    robots, env, act = Robots(robot, 1), make_env(robot).unwrapped, behaviour(robot, "medium")
    robots.reset(0, seed=1)
    np.testing.assert_allclose(robots.observations[0], env.reset(seed=1)[0], atol=STATE_GRID)
    for _ in range(600):
        env.set_state(robots.qpos[0], robots.qvel[0])
        actions = act(robots.observations)
        observation, reward, ended, *_ = env.step(actions[0])
        rewards, fell = robots.step(actions, np.arange(1))
        np.testing.assert_allclose(robots.observations[0], observation, atol=STATE_GRID, rtol=0)
        assert not (robots.observations % STATE_GRID).any()
        assert (rewards[0], fell[0]) == (pytest.approx(reward, abs=STATE_GRID / env.dt), ended)


@pytest.mark.parametrize(("robot", "d4rl"), [("hopper", 1422), ("halfcheetah", 4770)])
def test_medium_policies_are_near_d4rls_medium_data(robot, d4rl):
    returns = episode_returns(Robots(robot, 20), behaviour(robot, "medium"), list(range(20)))
    assert returns.mean() == pytest.approx(d4rl, rel=0.2)


def test_the_policys_masks_drop_their_share():
    masks = Policy(11, 3, 16, 0.1).dropout_masks(64)
    assert masks.mean() == pytest.approx(0.9, abs=0.02)


def test_the_policys_own_backward_pass_equals_autograd():
    policy = Policy(11, 3, 16, 0.125)
    seen, actions = torch.randn(64, 11), torch.rand(64, 3)
    masks = policy.dropout_masks(64)
    first, *others = [policy[i] for i in (0, 3, 6, 9)]
    hidden = first(seen)
    for layer, mask in zip(others, masks, strict=True):
        hidden = layer(hidden.relu() * torch.from_numpy(mask) / 0.875)
    loss = (hidden.tanh() - actions).square().mean()
    expected = torch.autograd.grad(loss, list(policy.parameters()))
    torch.testing.assert_close(policy.backpropagate(seen, actions, masks), loss.detach())
    torch.testing.assert_close([p.grad for p in policy.parameters()], list(expected))


def test_the_policys_passes_without_dropout_equal_torchs():
    policy = Policy(11, 3, 16, 0.1).double().eval()
    seen, actions = torch.randn(64, 11).double(), torch.rand(64, 3).double()
    predicted = policy(seen)
    np.testing.assert_allclose(predict(policy.arrays(), seen.numpy()), predicted.detach())
    expected = torch.autograd.grad((predicted - actions).square().mean(), policy.parameters())
    flat = torch.nn.utils.parameters_to_vector
    gradient = policy.gradient_at(flat(policy.parameters()).detach(), (seen, actions))
    torch.testing.assert_close(gradient, flat(expected))


def test_the_lean_adamw_steps_as_torchs():
    ours, theirs = ([torch.ones(5).double(), torch.ones(2, 3).double()] for _ in range(2))
    settings = {"lr": 0.1, "weight_decay": 0.3}
    optimizers = LeanAdamW(ours, fused=True, **settings), torch.optim.AdamW(theirs, **settings)
    for step in range(6):
        for first, second in zip(ours, theirs, strict=True):
            skips = step == 3 and first.ndim == 2
            first.grad = second.grad = None if skips else torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)

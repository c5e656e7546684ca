"""The v4 MuJoCo environments, with the physics of the simulator that recorded D4RL."""

# MuJoCo's C bindings have no type stubs.
# pyright: reportAttributeAccessIssue=false

import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import mujoco
import numpy as np

ENV_IDS = {"hopper": "Hopper-v4", "walker2d": "Walker2d-v4", "halfcheetah": "HalfCheetah-v4"}
SIZES = {"hopper": (11, 3), "walker2d": (17, 6), "halfcheetah": (17, 6)}  # observation, action
DENSITY = 1000.0
HALFCHEETAH_MASS = 14.0
HOPPER_GEOM_MARGIN = 0.0005  # margins of a pair now add up; D4RL's pairs had 0.001


def make_env(robot: str, **kwargs: Any) -> gymnasium.Env:
    """Make a v4 MuJoCo environment with the physics that D4RL was recorded in.

    Args:
        robot: "hopper", "walker2d" or "halfcheetah".
        **kwargs: Passed on to `gymnasium.make`.
    """
    if robot not in ENV_IDS:
        raise ValueError(f"unknown robot {robot!r}; choose from {', '.join(ENV_IDS)}")
    with without_deprecation_notices():
        env = gymnasium.make(ENV_IDS[robot], **kwargs)
    simulator: Any = env.unwrapped
    _restore_physics(robot, simulator.model, simulator.data)
    return env


def with_listed_contacts(robot: str, env: Any) -> Any:
    """The model of `make_env(robot)`, with a list of the pairs of geoms that may touch.

    It steps the same, bit for bit, without MuJoCo's search for those pairs at every step.
    """
    model = env.model
    with without_deprecation_notices():
        spec = mujoco.MjSpec.from_file(env.fullpath)
        for first, second in itertools.combinations(range(model.ngeom), 2):
            if not _may_touch(model, first, second):
                continue
            both = [first, second]
            sliding, torsional, rolling = model.geom_friction[both].max(axis=0)
            spec.add_pair(  # MuJoCo's own rules for mixing two geoms' parameters
                geomname1=model.geom(first).name,
                geomname2=model.geom(second).name,
                condim=model.geom_condim[both].max(),
                friction=[sliding, sliding, torsional, rolling, rolling],
                solref=model.geom_solref[both].mean(axis=0),
                solimp=model.geom_solimp[both].mean(axis=0),
                margin=model.geom_margin[both].sum(),
            )
        for geom in spec.geoms:
            geom.contype = geom.conaffinity = 0
        for unseen in [*spec.cameras, *spec.lights]:
            spec.delete(unseen)
        listed = spec.compile()
    _restore_physics(robot, listed, mujoco.MjData(listed))
    return listed


def _may_touch(model: Any, first: int, second: int) -> bool:
    """MuJoCo's filter: the types must match, and a body touches neither itself nor its parent."""
    types = model.geom_contype
    affinities = model.geom_conaffinity
    if not (types[first] & affinities[second] or types[second] & affinities[first]):
        return False
    earlier, later = model.geom_bodyid[[first, second]]
    is_floor = earlier == 0
    return earlier != later and (is_floor or earlier != model.body_parentid[later])


def _restore_physics(robot: str, model: Any, data: Any) -> None:
    _restore_capsule_inertia(model)
    if robot == "halfcheetah":
        mujoco.mj_setTotalmass(model, HALFCHEETAH_MASS)
    if robot == "hopper":
        model.geom_margin[:] = HOPPER_GEOM_MARGIN
    # Islands and the mid phase only pay off in large scenes.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    mujoco.mj_setConst(model, data)


@contextmanager
def without_deprecation_notices() -> Iterator[None]:
    """Silence the advice to use v5. It changes Walker2d's friction, so v4 is the right one."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)  # the default also writes MUJOCO_LOG.TXT
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(out of date|deprecated)")
            yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _restore_capsule_inertia(model: Any) -> None:
    """Up to MuJoCo 2.1.0, a capsule weighed as a cylinder of length 2 * half-length + radius.

    It has no matrix product, whose last bits would give each kind of CPU a robot of its own.
    """
    for body in range(1, model.nbody):
        geoms = np.flatnonzero(model.geom_bodyid == body)
        radius, half_length = model.geom_size[geoms, :2].T
        length = 2 * half_length + radius
        mass = DENSITY * math.pi * radius**2 * length
        centre = (mass[:, None] * model.geom_pos[geoms]).sum(axis=0) / mass.sum()
        across = mass * (3 * radius**2 + length**2) / 12
        along = mass * radius**2 / 2

        inertia = np.zeros((3, 3))
        for i, geom in enumerate(geoms):
            rotation = np.empty(9)
            mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
            axis = rotation.reshape(3, 3)[:, 2]
            offset = model.geom_pos[geom] - centre
            inertia += across[i] * np.eye(3) + (along[i] - across[i]) * np.outer(axis, axis)
            inertia += mass[i] * (np.square(offset).sum() * np.eye(3) - np.outer(offset, offset))

        model.body_mass[body] = mass.sum()
        model.body_ipos[body] = centre
        if len(geoms) == 1:  # keep the frame, which the compiler may have shared with the geom
            model.body_inertia[body] = across[0], across[0], along[0]
        else:
            mujoco.mju_eig3(
                model.body_inertia[body], np.empty(9), model.body_iquat[body], inertia.ravel()
            )

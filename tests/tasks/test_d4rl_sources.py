import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from sewa.bench.engine.conformance import check_task
from sewa.bench.plan.variants import resolve
from sewa.tasks.d4rl import make_env, sources
from sewa.tasks.d4rl.sources import BUILTIN_POLICIES, open_source
from sewa.tasks.d4rl.task import BehaviourCloning
from sewa.tasks.storage import cache_folder, file_digest


def write_hdf5(path, observation_size=11):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["observations"] = rng.normal(size=(300, observation_size))
        file["actions"] = rng.uniform(-1, 1, (300, 3))


def test_medium_expert_is_the_two_levels_joined():
    medium = open_source(None, "hopper", "medium", 200).read()
    joined = open_source(None, "hopper", "medium-expert", 200).read()
    assert joined.shape == (400, 14)
    np.testing.assert_array_equal(joined[:200], medium)


def test_damaged_rollouts_are_made_again():
    source = open_source(None, "hopper", "medium", 200)
    rows = source.read()
    for path in cache_folder().glob("data/*"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    np.testing.assert_array_equal(source.read(), rows)


def test_a_folder_of_policies_goes_through_the_same_code_under_another_name():
    shutil.copytree(BUILTIN_POLICIES, "mine")
    mine, builtin = (open_source(data, "hopper", "medium", 200) for data in ("mine", None))
    assert (builtin.describe().name, mine.describe().name[:9]) == ("builtin-v2", "rollouts-")
    np.testing.assert_array_equal(mine.read(), builtin.read())


def test_other_rows_never_pass_under_our_name_or_fingerprint(monkeypatch):
    source = open_source(None, "hopper", "medium", 500)
    ours = source.describe()
    assert source.preparations()  # the shipped digest has spared the plan from generating them
    monkeypatch.setattr("sewa.tasks.d4rl.simulator.STATE_GRID", 2.0**-17)
    with pytest.raises(ValueError, match="other hopper-medium rows than ours"):
        source.read()
    theirs = source.describe()
    assert (theirs.name, len(source.read())) == ("builtin-v2-local", 500)
    assert theirs.fingerprint != ours.fingerprint
    assert open_source(None, "walker2d", "medium", 500).describe().name == theirs.name


def test_rows_without_a_shipped_digest_are_their_own_fingerprint(monkeypatch):
    ours = open_source(None, "hopper", "medium", 200).describe()
    monkeypatch.setenv("SEWA_CACHE", "elsewhere")
    monkeypatch.setattr("sewa.tasks.d4rl.simulator.STATE_GRID", 2.0**-17)
    assert open_source(None, "hopper", "medium", 200).describe().fingerprint != ours.fingerprint


def test_d4rls_policies_give_the_shipped_rows(real_data):
    source = open_source(str(real_data / "d4rl/policies"), "walker2d", "medium-expert", 500)
    assert (source.describe().name, len(source.read())) == ("d4rl-policies-v2", 1000)


def test_an_unreadable_policy_is_named():
    Path("mine").mkdir()
    Path("mine/hopper-medium.npz").write_bytes(b"PK cut short")
    with pytest.raises(ValueError, match=r"hopper-medium\.npz is not a readable policy"):
        open_source("mine", "hopper", "medium", 200).describe()


def test_only_the_original_files_are_called_d4rl(server, monkeypatch):
    folder, url = server
    path = folder / "hopper_medium-v2.hdf5"
    write_hdf5(path)
    assert "not the original" in open_source(str(folder), "hopper", "medium", 0).describe().note
    monkeypatch.setattr(sources, "MIRRORS", [url])
    monkeypatch.setitem(sources.ORIGINALS, path.name, (path.stat().st_size, file_digest(path)))
    assert open_source("d4rl", "hopper", "medium", 0).describe().name == "d4rl-v2"
    check_task("hopper-medium", "d4rl")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_hdf5(path, 17), "don't fit hopper"),
        (lambda path: path.write_text("<html>"), "not a readable D4RL file"),
        (lambda path: path.with_name("other.hdf5").touch(), "has no hopper_medium"),
    ],
)
def test_bad_files_are_named(tmp_path, write, message):
    write(tmp_path / "hopper_medium-v2.hdf5")
    with pytest.raises(ValueError, match=message):
        open_source(str(tmp_path), "hopper", "medium", 0).describe()


@pytest.mark.filterwarnings("ignore")
def test_minari_sets_run_in_their_own_environment(tmp_path, monkeypatch):
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    rng, ends = np.random.default_rng(0), np.arange(150) == 149
    for level in ("medium", "expert"):
        episode = EpisodeBuffer(
            observations=rng.normal(size=(151, 11)),
            actions=rng.uniform(-1, 1, (150, 3)).astype("f"),
            rewards=[0.0] * 150,
            terminations=list(ends),
            truncations=[False] * 150,
            infos={},
        )
        name = f"mujoco/hopper/{level}-v0"
        minari.create_dataset_from_buffers(name, [episode], gymnasium.make("Hopper-v5"))
    source = open_source("minari", "hopper", "medium-expert", 0)
    assert "not comparable with D4RL" in source.describe().note
    assert source.read().shape == (300, 14)
    assert source.episode_lengths().tolist() == [150, 150]
    assert source.simulator(1).envs[0].spec.id == "Hopper-v5" != make_env("hopper").spec.id
    check_task("hopper-medium-expert", "minari")


@pytest.mark.parametrize("folder", ["samples", "policies"])
def test_the_task_runs_on_real_data(real_data, folder):
    check_task("hopper-medium-expert", str(real_data / "d4rl" / folder))


def cloning(data=None, **settings):
    variant = resolve("hopper-medium", "sgd", "smoke", [{"recipe": "author"}, settings], {})
    task = BehaviourCloning(variant.task, data)
    task.load()
    return task


def test_context_needs_a_file_that_marks_its_episodes(tmp_path):
    write_hdf5(tmp_path / "hopper_medium-v2.hdf5")
    with pytest.raises(ValueError, match="has no terminals"):
        cloning(str(tmp_path))


def test_context_never_crosses_an_episodes_start(tmp_path):
    path = tmp_path / "hopper_medium-v2.hdf5"
    write_hdf5(path)
    with h5py.File(path, "a") as file:
        file["terminals"], file["timeouts"] = np.arange(300) == 6, np.arange(300) == 99
    task = cloning(str(tmp_path))
    inputs = task._examples(np.arange(300))[0].reshape(300, 20, 11)
    for row in range(300):
        start = max(row - 19, max(first for first in (0, 7, 100) if first <= row))
        states = (task.rows[start : row + 1, :11] - task.mean) / task.std
        np.testing.assert_array_equal(inputs[row], np.pad(states, ((20 - len(states), 0), (0, 0))))


def test_rollouts_know_their_episodes_even_from_a_cache_that_lacks_them():
    source = open_source(None, "hopper", "medium", 1500)
    rows = source.read()
    next(cache_folder().glob("data/*-lengths-*")).unlink()
    lengths = source.episode_lengths()
    at_rest = np.flatnonzero(np.abs(rows[:, 1:11]).max(axis=1) <= 0.005)  # the noise of a reset
    assert (lengths.sum(), at_rest.tolist()) == (1500, [0, *lengths.cumsum()[:-1]])


def test_a_policy_in_the_simulator_sees_its_context_as_in_training():
    contexts = []

    def policy(inputs):
        contexts.append(torch.tensor(inputs[0]).view(3, 11))
        return np.zeros((1, 3))

    cloning(context=3)._returns(policy, [0])
    states = [torch.zeros(11)] * 2 + [context[-1] for context in contexts]
    for step, context in enumerate(contexts):
        assert torch.equal(context, torch.stack(states[step : step + 3]))
    assert contexts[0][-1].any()


def test_the_authors_rate_is_still_rising_at_the_end():
    task = cloning(steps=10_000)
    assert [task.learning_rate(step) for step in (1, 5000, 10_000)] == pytest.approx(
        [1e-8, 5e-5, 1e-4]
    )


def test_a_minari_download_that_was_cut_is_made_again(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    attempts = []

    def download(name, force_download):
        (tmp_path / "minari" / name / "data").mkdir(parents=True, exist_ok=True)
        attempts.append(force_download)
        if len(attempts) == 1:
            raise ConnectionError("cut")

    monkeypatch.setattr(minari, "download_dataset", download)
    monkeypatch.setattr(minari, "load_dataset", lambda name: name)
    assert len(open_source("minari", "hopper", "medium-expert", 0).downloads()) == 2
    with pytest.raises(ValueError, match="cut"):
        _ = open_source("minari", "hopper", "medium", 0).datasets
    for _ in range(2):
        assert open_source("minari", "hopper", "medium", 0).datasets == ["mujoco/hopper/medium-v0"]
    assert attempts == [False, True]
    assert not open_source("minari", "hopper", "medium", 0).downloads()

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from sewa.bench.engine.conformance import check_task
from sewa.tasks.d4rl import make_env, sources
from sewa.tasks.d4rl.sources import BUILTIN_POLICIES, open_source
from sewa.tasks.storage import cache_folder, file_digest


def write_hdf5(path, observation_size=11):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["observations"] = rng.normal(size=(300, observation_size))
        file["actions"] = rng.uniform(-1, 1, (300, 3))


def test_medium_expert_is_the_two_joined_and_a_damaged_cache_is_made_again():
    medium = open_source(None, "hopper", "medium", 200).read()
    for path in cache_folder().glob("data/*"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    joined = open_source(None, "hopper", "medium-expert", 200).read()
    assert joined.shape == (400, 14)
    np.testing.assert_array_equal(joined[:200], medium)


def test_a_folder_of_policies_goes_through_the_same_code_under_another_name():
    shutil.copytree(BUILTIN_POLICIES, "mine")
    mine, builtin = (open_source(data, "hopper", "medium", 200) for data in ("mine", None))
    assert (builtin.describe().name, mine.describe().name[:9]) == ("builtin-v1", "policies-")
    np.testing.assert_array_equal(mine.read(), builtin.read())
    Path("mine/hopper-medium.npz").write_bytes(b"PK cut short")
    with pytest.raises(ValueError, match=r"hopper-medium\.npz is not a readable policy"):
        mine.describe()


def test_only_the_original_files_are_called_d4rl(server, monkeypatch):
    folder, url = server
    write_hdf5(path := folder / "hopper_medium-v2.hdf5")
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
    assert source.simulator(1).envs[0].spec.id == "Hopper-v5" != make_env("hopper").spec.id
    check_task("hopper-medium-expert", "minari")


@pytest.mark.parametrize("folder", ["samples", "policies"])
def test_the_task_runs_on_real_data(real_data, folder):
    check_task("hopper-medium-expert", str(real_data / "d4rl" / folder))

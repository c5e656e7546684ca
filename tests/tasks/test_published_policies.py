import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

from sewa.tasks.d4rl import published_policies
from sewa.tasks.d4rl.sources import BUILTIN_POLICIES, open_source
from sewa.tasks.storage import file_digest


@pytest.fixture
def served(server, monkeypatch):
    """The built-in policies on a loopback server, in the forms that the public files have."""
    folder, url = server
    sources = {}
    (folder / "files").mkdir()
    for name in published_policies.SOURCES:
        arrays = dict(np.load(BUILTIN_POLICIES / f"{name}.npz"))
        if name.endswith("medium"):
            path = folder / f"files/{name}.hdf5"
            with h5py.File(path, "w") as file:
                file.update({f"metadata/policy/{key}": array for key, array in arrays.items()})
        else:
            path = folder / f"files/{name}.pkl"
            path.write_bytes(pickle.dumps(arrays | {"nonlinearity": "relu"}, protocol=4))
        sources[name] = published_policies.Source(f"files/{path.name}", file_digest(path))
    monkeypatch.setattr(published_policies, "HOST", url.rstrip("/"))
    monkeypatch.setattr(published_policies, "SOURCES", sources)
    return folder / "files"


def test_without_a_folder_the_policies_are_downloaded(served):
    source = open_source("d4rl-policies", "hopper", "medium-expert", 100)
    assert source.downloads()
    assert source.describe().name.startswith("rollouts-")
    assert not source.downloads()
    expected = open_source("builtin", "hopper", "medium-expert", 100).read()
    np.testing.assert_array_equal(source.read(), expected)


def test_a_changed_source_is_refused(served):
    (served / "hopper-medium.hdf5").write_bytes(b"something else")
    with pytest.raises(ValueError, match="the checksum is wrong"):
        published_policies.make_folder(Path("made"))


def test_d4rls_samples_give_the_medium_policies_of_the_committed_results(
    real_data, server, monkeypatch
):
    folder, url = server
    sources = {k: v for k, v in published_policies.SOURCES.items() if k.endswith("medium")}
    for source in sources.values():
        target = folder / source.path
        target.parent.mkdir(parents=True)
        target.symlink_to(real_data / "d4rl/samples" / target.name)
    monkeypatch.setattr(published_policies, "HOST", url.rstrip("/"))
    monkeypatch.setattr(published_policies, "SOURCES", sources)
    published_policies.make_folder(Path("made"))
    for name in sources:
        expected = file_digest(real_data / f"d4rl/policies/{name}.npz")
        assert file_digest(Path(f"made/{name}.npz")) == expected

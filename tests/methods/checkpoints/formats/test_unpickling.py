import collections
import enum
import pickle
from pathlib import Path, PureWindowsPath

import pytest
import torch
from saved import state, write

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


class Colour(enum.Enum):
    RED = 1


class Counted:
    built = 0

    def __init__(self):
        Counted.built += 1

    def __reduce__(self):
        return Counted, ()


def test_any_settings_pass_through_without_being_built():
    from omegaconf import OmegaConf

    extras = {
        "hyper_parameters": OmegaConf.create({"lr": 0.1, "widths": [1, 2]}),
        "model": PureWindowsPath("c:/base"),
        "history": collections.defaultdict(list, {Colour.RED: collections.deque([1])}),
    }
    own = Counted()
    write("run/{}.ckpt", lambda value: {"state_dict": state(value), "own": own, **extras})
    before = Counted.built
    average("run", "all").save("mean.ckpt")
    assert Counted.built == before
    written = torch.load("mean.ckpt", weights_only=False)
    assert isinstance(written.pop("own"), Counted)
    assert written == {"state_dict": state(3), **extras}


@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_the_index_of_a_distributed_checkpoint_builds_nothing():
    import torch.distributed.checkpoint as dcp

    for step in (1, 5):
        dcp.save({"model": state(step)}, checkpoint_id=f"run/step-{step}", no_dist=True)
    Path("run/step-1/.metadata").write_bytes(pickle.dumps(Counted()))
    before = Counted.built
    with pytest.raises(ValueError, match=r"step-1.\.metadata is damaged"):
        average("run", "all")
    assert Counted.built == before

import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from saved import state

from sewa.methods import average
from sewa.methods.checkpoints import mean

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run", "ignore:torch.distrib")

TWO_RANKS = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
for step in (1, 3):
    whole = step * torch.arange(200.0).view(10, 20)
    parts = {}
    for d in (0, 1):
        parts[f"by{d}"] = DTensor.from_local(whole.chunk(2, d)[rank], mesh, [Shard(d)])
    dcp.save({"model": parts}, checkpoint_id=f"run/step-{step}")
dist.destroy_process_group()
"""


def test_weights_are_averaged_and_all_else_is_the_newests():
    def saved(value):
        return {
            "app": {"model": state(value), "optim": {"m": torch.full((2,), value)}},
            "step": value,
        }

    for step in (1, 5):
        dcp.save(saved(step), checkpoint_id=f"run/step-{step}", no_dist=True)
    manifest = average("run", "all").save("mean")
    dcp.load(loaded := saved(0), checkpoint_id="mean", no_dist=True)
    expected = saved(5)
    expected["app"]["model"] = state(3)
    torch.testing.assert_close(loaded, expected)
    assert manifest["copied"] == ["app.optim", "step"]


def test_chunks_of_two_ranks_are_averaged_in_pieces(monkeypatch):
    monkeypatch.setattr(mean, "CHUNK", 64)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", TWO_RANKS, rank]) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    average("run", "all", output="mean")
    loaded = {"model": {name: torch.zeros(10, 20) for name in ("by0", "by1")}}
    dcp.load(loaded, checkpoint_id="mean", no_dist=True)
    for tensor in loaded["model"].values():
        assert torch.equal(tensor, 2 * torch.arange(200.0).view(10, 20))

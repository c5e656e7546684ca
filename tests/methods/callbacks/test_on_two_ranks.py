"""Both trainers on two CPU ranks under DDP, and Lightning under FSDP2."""

import json

import pytest
import two_ranks

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder(trainers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    two_ranks.run(trainers.script, folder)
    return folder


def logged(folder, name):
    return [json.loads((folder / f"rank-{rank}.json").read_text())[name] for rank in (0, 1)]


def test_transformers_evaluates_the_average_on_every_rank(trainers, folder):
    average(folder / "hf", output="mean")
    expected = trainers.evaluated_by_the_trainer("mean")
    assert logged(folder, "hf") == pytest.approx([expected, expected], rel=1e-5)


@pytest.mark.parametrize("run", ["lightning", "sharded"])
def test_lightning_validates_the_average_on_every_rank(trainers, folder, run):
    module = trainers.Regression().eval()
    module.load_state_dict(average(folder / run).state_dict)
    expected = (module.net(trainers.POINTS[12:]) - 1).abs().mean().item()
    assert logged(folder, run) == pytest.approx([expected, expected], rel=1e-4)

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from saved import contents, state, write

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def test_a_folder_comes_out_complete():
    for name in ("model.safetensors", "2_Dense/model.safetensors", "optimizer.pt", "model.onnx"):
        write(f"run/checkpoint-{{}}/{name}")
    write("run/checkpoint-{}/1_Pooling/config.json", lambda value: "{}")
    write("run/checkpoint-{}/vocabulary.bin", lambda value: "no weights")
    for _ in range(2):
        manifest = average("run", "all").save("mean", hashes=False)
    assert (
        load_file("mean/model.safetensors")
        == load_file("mean/2_Dense/model.safetensors")
        == state(3)
    )
    assert Path("mean/1_Pooling/config.json").read_text() == "{}"
    assert manifest["copied"] == ["1_Pooling/config.json"]
    assert manifest["left_out"] == ["model.onnx", "optimizer.pt", "vocabulary.bin"]
    assert manifest["output"] is manifest["inputs"][0]["sha256"] is None


@pytest.mark.parametrize(("name", "load"), [("m.pt", torch.load), ("m.safetensors", load_file)])
def test_a_result_from_memory_is_saved_by_its_name(name, load):
    pickle.loads(pickle.dumps(average([state(1), state(5)], "all"))).save(name)
    assert load(name) == state(3)


def test_a_manifest_names_its_inputs_from_where_it_lies(tmp_path):
    write("run/{}.pt")
    manifest = average(tmp_path / "run", "all").save(tmp_path / "out/mean.pt")
    assert manifest["inputs"][0]["path"] == "../run/9.pt"
    assert str(tmp_path) not in Path("out/mean.pt.manifest.json").read_text()


@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_a_score_of_the_newest_input_is_not_claimed_for_the_average(kind):
    write(
        "run/{}.pt", lambda value: {"model": state(value), "metric": kind(90.0 + value), "lr": 0.1}
    )
    average("run", "all", output="mean.pt")
    written = torch.load("mean.pt")
    assert np.isnan(float(written["metric"])) and written["lr"] == 0.1


def test_a_plain_copy_keeps_its_score():
    write("run/{}.pt", lambda value: {"model": state(value), "metric": 90.0 + value})
    average("run", "latest", 1, output="copy.pt")
    assert torch.load("copy.pt")["metric"] == 96


@pytest.fixture
def earlier():
    write("run/checkpoint-{}/model.safetensors")
    write("run/checkpoint-{}/config.json", lambda value: "{}")
    average("run", "all", output="mean")


def test_an_edited_file_in_an_earlier_average_needs_force(earlier):
    Path("mean/config.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match=r"config\.json has changed"):
        average("run", "latest", 1, output="mean")
    average("run", "latest", 1, output="mean", force=True)
    assert load_file("mean/model.safetensors") == state(6)


def test_a_file_that_was_added_to_an_earlier_average_outlives_force(earlier):
    Path("mean/notes.md").write_text("mine")
    with pytest.raises(ValueError, match=r"would lose mean/notes\.md"):
        average("run", "all", output="mean", force=True)


@pytest.mark.parametrize("output", ["run", "run/checkpoint-9", "run/checkpoint-11/mean", "."])
def test_no_input_is_replaced_or_altered(earlier, output):
    before = contents()
    with pytest.raises(ValueError, match="would replace or alter the input"):
        average("run", "all", output=output, force=True)
    assert contents() == before

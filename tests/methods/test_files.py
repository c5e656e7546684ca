"""Checkpoints as people save them."""

import collections
import enum
import hashlib
import json
import pickle
import zipfile
from pathlib import Path, PureWindowsPath

import pytest
import torch
from safetensors.torch import load_file, save_file

from sewa.methods import average
from sewa.methods.checkpoints import mean, summing

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def state(value):
    return {"weight": torch.full((1, 1), float(value))}


def write(pattern, content=state, values=(1, 2, 6)):
    for step, value in enumerate(values, 9):
        path = Path(pattern.format(step))
        path.parent.mkdir(parents=True, exist_ok=True)
        saved = content(value)
        if isinstance(saved, str):
            path.write_text(saved)
        else:
            (save_file if path.suffix == ".safetensors" else torch.save)(saved, path)


def awkward(value):
    torch.manual_seed(value)
    flat, tied = torch.randn(300), torch.randn(40, 7)
    return {
        "views.0": flat[:100].view(10, 10),
        "views.1": flat[100:].view(20, 10).T,
        "channels_last": torch.randn(4, 5, 3, 3).to(memory_format=torch.channels_last),
        "embedding": tied,
        "head": tied,
        "half": torch.randn(200).bfloat16(),
        "complex": torch.randn(70, dtype=torch.complex64),
        "scalar": torch.randn((), dtype=torch.float64),
        "empty": torch.zeros(0, 3),
        "counts": torch.full((130,), value, dtype=torch.int16),
    }


@pytest.mark.filterwarnings("ignore:.*like one run")
@pytest.mark.parametrize("form", ["zip", "legacy", "gaps", "safetensors"])
def test_a_file_in_pieces_is_the_mean_and_its_hashes_are_right(sewa, form, monkeypatch):
    monkeypatch.setattr(mean, "CHUNK", 64)
    monkeypatch.setattr(summing, "CHUNK", 64)
    monkeypatch.setattr(summing, "WORTH_A_THREAD", 100)
    states = [awkward(value) for value in (1, 2, 3)]
    paths = [Path(f"{name}.{'safetensors' if form == 'safetensors' else 'pt'}") for name in "123m"]
    for one, path in zip(states, paths, strict=False):
        if form == "safetensors":
            save_file({key: value.contiguous().clone() for key, value in one.items()}, path)
            continue
        one.update({"gaps": torch.randn(8)[::2]} if form == "gaps" else {})
        torch.save(one, path, _use_new_zipfile_serialization=form != "legacy")

    sewa("average --method all", *paths[:3], "-o", paths[3])
    manifest = json.loads(Path(f"{paths[3]}.manifest.json").read_text())
    written = (load_file if form == "safetensors" else torch.load)(paths[3])
    for key, newest in states[-1].items():
        wide = torch.complex128 if newest.is_complex() else torch.float64
        exact = newest if key == "counts" else sum(one[key].to(wide) for one in states) / 3
        torch.testing.assert_close(written[key], exact.to(newest.dtype))
    listed = [*(one["sha256"] for one in manifest["inputs"]), manifest["output"]]
    assert listed == [{p.name: hashlib.sha256(p.read_bytes()).hexdigest()} for p in paths]
    if form == "zip":
        assert zipfile.ZipFile(paths[3]).testzip() is None
        assert written["head"].data_ptr() == written["embedding"].data_ptr()


def test_every_network_in_a_file_is_averaged_and_the_rest_is_named():
    def saved(value):
        optimizer = {"state": {0: {"exp_avg": torch.full((2,), value)}}, "param_groups": []}
        networks = {"model": state(value), "generator": state(value), "heads": [state(value)]}
        return networks | {"optimizer": optimizer, "log": {"losses": torch.ones(value)}}

    write("run/{}.pt", saved)
    manifest = average("run", "all").save("mean.pt")
    three = {"model": state(3), "generator": state(3), "heads": [state(3)]}
    torch.testing.assert_close(torch.load("mean.pt"), saved(6) | three)
    assert manifest["also_averaged"] == ["generator", "heads/0"]
    assert manifest["copied"] == ["log", "optimizer"]


def test_networks_of_equal_standing_are_one_model():
    write("run/{}.pt", lambda value: {"G": state(value), "D": state(-value)})
    assert average("run", "all").state_dict == {"G.weight": 3, "D.weight": -3}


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
    save_file(state(0) | {"more": torch.ones(1)}, "mean/model.safetensors")
    with pytest.raises(ValueError, match="no earlier average"):
        average("run", "all").save("mean")


@pytest.mark.parametrize(("ema", "expected"), [(False, 3), (True, 30)])
@pytest.mark.parametrize(
    "layout",
    [
        lambda raw, ema: {"state_dict": raw, "state_dict_ema": ema},
        lambda raw, ema: {"state_dict": ema, "current_model_state": raw},
        lambda raw, ema: {
            "state_dict": ema,
            "ema_state_dict": {"steps": torch.tensor(5), "module.weight": raw["weight"]},
        },
    ],
    ids=["timm", "lightning", "mmengine"],
)
def test_the_set_asked_for_goes_where_the_trainer_reads(layout, ema, expected):
    write("run/{}.pt", lambda value: layout(state(value), state(10 * value)))
    result = average("run", "all", ema=ema)
    result.save("mean.pt")
    assert result.state_dict == state(expected)
    assert torch.load("mean.pt") == layout(state(expected), state(expected))


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    ("files", "inside"),
    [
        ("m{}.PT", ""),
        ("model_{}.pt optimizer_{}.pt log_rank{}.txt", ""),
        ("step_{}/model.pt step_{}/optimizer.pt", ""),
        ("opt-125m-{}.pt opt_{}.pt", ""),
        ("step_{}/actor.pt step_{}/critic.pt", "critic.pt"),
        ("checkpoint-{}/unet/diffusion_pytorch_model.bin", "unet/diffusion_pytorch_model.bin"),
    ],
)
def test_ordinary_folders(files, inside):
    for pattern in files.split():
        write(f"run/{pattern}")
    average("run", "latest", 2).save("mean")
    assert torch.load(Path("mean", inside)) == state(4)


def test_two_series_in_a_folder_get_a_pattern_that_works():
    write("run/G_{}.pt")
    write("run/D_{}.pt", values=(0, 0, 0))
    with pytest.raises(ValueError, match=r"'run/G_\[0-9\]\*\.pt'"):
        average("run", "all")
    assert average("run/G_[0-9]*.pt", "all").state_dict == state(3)


def test_names_without_an_order_allow_only_a_method_without_one():
    Path("run").mkdir()
    for name, value in (("red", 1), ("blue", 5)):
        torch.save(state(value), f"run/{name}.pt")
    assert average("run", "all").state_dict == state(3)
    with pytest.raises(ValueError, match="which is the newest"):
        average("run")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", lambda v: {"model": {"vocab": {"a": 0, f"b{v}": 1}}}, "token 1 being"),
        ("vocab.json", lambda v: {f"b{v}": 0}, "token 0 being 'b1' in one and 'b6'"),
        ("config.json", lambda v: {"id2label": {"0": v}}, "id2label"),
        ("tokenizer.json", lambda v: {"truncation": v, "model": {"vocab": {"a": 0}}}, None),
        ("config.json", lambda v: {"transformers_version": v}, None),
    ],
)
def test_the_same_shapes_are_not_always_the_same_model(name, content, cause):
    write("run/checkpoint-{}/model.safetensors")
    write(f"run/checkpoint-{{}}/{name}", lambda value: json.dumps(content(value)))
    if cause is None:
        assert average("run", "all").state_dict == state(3)
        return
    with pytest.raises(ValueError, match=f"checkpoint-9.{name}.*{cause}"):
        average("run", "all")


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


def test_a_whole_pickled_model_is_refused():
    write("run/{}.pt", lambda value: {"model": torch.nn.Linear(1, 1), "other": state(value)})
    with pytest.raises(ValueError, match=r"pickled torch\.nn.*Linear"):
        average("run", "all")


@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_distributed_checkpoints():
    import torch.distributed.checkpoint as dcp

    for step in (1, 5):
        saved = {"app": {"model": state(step), "optim": {"m": torch.ones(2)}}, "step": step}
        dcp.save(saved, checkpoint_id=f"run/step-{step}", no_dist=True)
    manifest = average("run", "all").save("mean")
    dcp.load(loaded := {"app": {"model": state(0)}}, checkpoint_id="mean", no_dist=True)
    assert loaded == {"app": {"model": state(3)}}
    assert manifest["left_out"] == ["app.optim", "step"]

    Path("run/step-1/.metadata").write_bytes(pickle.dumps(Counted()))
    before = Counted.built
    with pytest.raises(ValueError, match=r"step-1.\.metadata is damaged"):
        average("run", "all")
    assert Counted.built == before


@pytest.mark.parametrize(("name", "load"), [("m.pt", torch.load), ("m.safetensors", load_file)])
def test_a_result_from_memory_is_saved_by_its_name(name, load):
    pickle.loads(pickle.dumps(average([state(1), state(5)], "all"))).save(name)
    assert load(name) == state(3)


def walk(steps):
    weights = torch.randn(20, 20) + 0.02 * torch.randn(steps, 20, 20).cumsum(0)
    return [{"weight": one} for one in weights]


def test_one_run_passes_and_others_are_noticed_without_data(recwarn):
    run = walk(12)
    average(run, "latest", 6)
    assert not recwarn
    with pytest.warns(UserWarning, match="checkpoint 0 and checkpoint 1 don't look like one run"):
        average([*walk(1), run[-1]], "all")
    sibling = {"weight": run[0]["weight"] + 0.3 * torch.randn(20, 20)}
    with pytest.warns(UserWarning, match="checkpoint 10 is much further"):
        average([*run[:10], sibling, run[-1]], "latest", 4)


def test_weight_far_back_is_judged_by_step(recwarn):
    with pytest.warns(UserWarning, match="40% of the weight falls on the first half"):
        average(walk(10), "lawa", 5)
    average(walk(10), "lawa", 5, at_steps=range(991, 1001))
    assert not recwarn

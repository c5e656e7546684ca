import hashlib
import json
import resource
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from saved import save, write

from sewa.methods import average
from sewa.methods.checkpoints import mean

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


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
    monkeypatch.setattr(mean, "WORTH_A_THREAD", 100)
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


def test_more_files_than_may_be_open_at_once():
    write("run/{}.safetensors", values=range(300))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        average("run", "all", output="mean.safetensors")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert load_file("mean.safetensors")["weight"].item() == pytest.approx(149.5)


def test_more_shards_than_may_be_open_at_once():
    shards = {f"w{i}": f"model-{i:05}-of-00300.safetensors" for i in range(300)}
    for step in (1, 3):
        save(json.dumps({"weight_map": shards}), f"run/{step}/model.safetensors.index.json")
        for name, shard in shards.items():
            save({name: torch.full((2,), float(step))}, f"run/{step}/{shard}")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        average("run", "all", output="mean")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert all(load_file(f"mean/{file}")[name].tolist() == [2, 2] for name, file in shards.items())

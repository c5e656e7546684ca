import gzip
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pack_data
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from sewa.bench.plan.options import Options
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task
from sewa.tasks import corpus
from sewa.tasks.d4rl.sources import open_source
from sewa.tasks.gpt.text import Text

IMAGES = np.random.default_rng(0).integers(256, size=(50, 32, 32, 3), dtype=np.uint8)


def task(name, data):
    return build_task(name, resolve(name, "sgd", "smoke", [], {}).task.model_dump(), data)


def write_cifar(root, classes, protocol=2, key=str):
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    folder, labels = Path(root, "cifar-10-batches-py"), "labels"
    if classes == 100:
        names, folder, labels = ["train", "test"], Path(root, "cifar-100-python"), "fine_labels"
    folder.mkdir(parents=True)
    rows = np.array_split(np.arange(50), len(names))
    for name, part in zip(names, rows, strict=True):
        planes = IMAGES[part].transpose(0, 3, 1, 2).reshape(len(part), -1)
        batch = {key("data"): planes, key(labels): (part % classes).tolist()}
        (folder / name).write_bytes(pickle.dumps(batch, protocol))
    return folder


@pytest.mark.parametrize(("classes", "protocol", "key"), [(10, 2, str), (100, 5, str.encode)])
def test_cifar_is_read_as_torchvision_leaves_it(classes, protocol, key):
    folder = write_cifar("data", classes, protocol, key)
    for given in (folder, folder.parent):
        arrays = task(f"cifar{classes}-resnet", str(given)).arrays
        np.testing.assert_array_equal([*arrays["train_inputs"], *arrays["test_inputs"]], IMAGES)
        assert arrays["test_targets"][-1] == 49 % classes


def test_a_cifar_batch_runs_no_code():
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    (write_cifar("data", 100) / "train").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(ValueError, match="only arrays"):
        task("cifar100-resnet", "data").describe_data()
    assert not Path("sprung").exists()


def picture(path, colour="red"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 20), colour).save(path, "PNG")


def test_only_imagenets_top_folders_decide_its_splits():
    for name, colour in {"test_tube": "red", "train_station": "blue"}.items():
        picture(f"stored/a/{name}/val/1.JPEG", colour)
        picture(f"stored/a/{name}/2.JPEG", colour)
        picture(f"stored/b/{name}/test_1.JPEG", colour)
    picture("images/test/ILSVRC2012_test_1.JPEG")
    Path("images/train").symlink_to(Path("stored/a").resolve())
    Path("images/val").symlink_to(Path("stored/b").resolve())
    first = task("imagenet-vit", "images")
    assert first.arrays["train_targets"].tolist() == [0, 0, 1, 1]
    assert first.arrays["test_inputs"][:, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]
    picture("stored/b/test_tube/2.JPEG")
    assert task("imagenet-vit", "images").describe_data() != first.describe_data()


def test_a_flat_validation_folder_is_named():
    picture("images/train/n01/1.JPEG")
    picture("images/val/ILSVRC2012_val_1.JPEG")
    with pytest.raises(ValueError, match="no val or test folder with a folder for each class"):
        task("imagenet-vit", "images").describe_data()


def write_depths(**depths):
    import datasets

    Path("nyu").mkdir()
    features = datasets.Features({"image": datasets.Image(), "depth_map": datasets.Image()})
    for split, depth in depths.items():
        rows = {"image": [Image.fromarray(IMAGES[0])], "depth_map": [Image.fromarray(depth)]}
        datasets.Dataset.from_dict(rows, features).to_parquet(f"nyu/{split}.parquet")


def test_depths_in_eight_bits_are_refused():
    write_depths(train=np.full((32, 32), 64, np.uint8), test=np.full((32, 32), 2500, np.uint16))
    with pytest.raises(ValueError, match=r"train depth maps .* 8 bits"):
        task("nyuv2", "nyu").describe_data()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's list of maps")
@pytest.mark.parametrize("depth", [np.full((32, 32), 2500, np.uint16), IMAGES[0]])
def test_no_file_is_still_mapped_when_the_scratch_folder_goes(monkeypatch, depth):
    mapped = []
    leave = corpus.tempfile.TemporaryDirectory.cleanup

    def cleanup(scratch):
        mapped.append(scratch.name in Path("/proc/self/maps").read_text())
        leave(scratch)

    write_depths(train=depth, test=depth)
    monkeypatch.setattr(corpus.tempfile.TemporaryDirectory, "cleanup", cleanup)
    try:
        task("nyuv2", "nyu").describe_data()
    except ValueError:
        assert depth.ndim == 3
    assert mapped == [False]


@pytest.mark.parametrize(
    "content",
    [
        'label,text\n3,"Shares, up"\n1,Talks\n4,Chips; small\n',
        'Class Index;Title;Description\r\n3;Shares,;up\r\n1;Talks;\r\n4;"Chips;";small\r\n',
        '3,0;Shares,;up\n1,0;Talks;\n4,0;"Chips;";small\n',
        'text,label\n"Shares, up",2.0\nTalks,0.0\nChips; small,3.0\n',
        "label\ttitle\tdescription\n3\tShares,\tup\n1\tTalks\t\n4\tChips;\tsmall\n",
    ],
    ids=range(5),
)
def test_ag_news_reads_alike_however_it_was_saved(content):
    clean = '3,"Shares,",up\n1,Talks,\n4,Chips;,small\n'
    for folder, text in {"clean": clean, "saved": content}.items():
        Path(folder).mkdir()
        for split in ("train", "test"):
            Path(folder, f"{split}.csv").write_bytes(text.encode("utf-8-sig"))
    expected = task("agnews", "clean").arrays
    assert expected["train_targets"].tolist() == [2, 0, 3]
    np.testing.assert_equal(dict(task("agnews", "saved").arrays), dict(expected))


def test_five_classes_of_ag_news_are_refused():
    Path("news").mkdir()
    for split, label in {"train": 0, "test": 4}.items():
        Path(f"news/{split}.csv").write_text(f"label,text\n{label},a\n")
    with pytest.raises(ValueError, match="from 0 to 4"):
        task("agnews", "news").describe_data()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", '{"text": "one, two"}\n\n{"id": 1}\n{"text": "three"}\n'),
        ("a.json", json.dumps([{"text": "one, two"}, {"text": "three"}], indent=1)),
        ("a.csv.gz", "id;text\n1;one, two\n2;three\n"),
        ("a.txt.gz", "one, two\nthree\n"),
    ],
)
def test_text_is_read_from_gzipped_and_semicolon_files(name, content):
    Path(name).write_bytes(gzip.compress(content.encode()) if "gz" in name else content.encode())
    assert "\n".join(piece for piece, _ in Text("", name, "text").pieces()) == "one, two\nthree"


@pytest.mark.parametrize("kind", [bool, "f2", ">f8", "u1", "i8"])
def test_hdf5_files_may_have_any_numeric_type(kind):
    ends = np.arange(200) == 49
    with h5py.File("hopper_medium-v2.hdf5", "w") as file:
        file["observations"] = np.ones((200, 11), kind)
        file["actions"] = np.zeros((200, 3), kind)
        file["terminals"] = ends.astype(kind)[:, None]
        file["timeouts"] = np.zeros(200, kind)
    source = open_source(".", "hopper", "medium", 0)
    assert (source.read().sum(), source.episode_lengths().tolist()) == (2200, [50, 150])


def test_a_gated_data_set_names_its_terms_and_how_to_log_in(monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    def refuse(self):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(corpus.Corpus, "_hub_revision", lambda self: "main")
    monkeypatch.setattr(corpus.Corpus, "_hub_files", refuse)
    with pytest.raises(ValueError, match=r"datasets/uoft-cs/cifar10, .*`hf auth login`"):
        task("cifar10-vgg", None).describe_data()


WITHOUT_LIBRARIES = """
import sys
absent = "datasets pooch pyarrow huggingface_hub h5py minari mujoco gymnasium submitit wandb"
sys.modules.update(dict.fromkeys(absent.split()))
from sewa.bench.cli import main
from sewa.bench.run.backends import local
local.START_METHOD = "fork"
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="its workers are forked")
def test_an_experiment_runs_from_packed_data_without_the_libraries_that_fetch(records):
    Path("news").mkdir()
    rows = {"text": [f"word{i % 4} and more" for i in range(40)], "label": [0, 1, 2, 3] * 10}
    for split in ("train", "test"):
        parquet.write_table(pyarrow.table(rows), f"news/{split}.parquet")
    pack_data.pack(Path("packed"), ["figure4"], Options(scale="smoke", data="news"))
    command = [
        "reproduce",
        "figure4",
        "--scale",
        "smoke",
        "--seeds",
        "1",
        "--set",
        "K=10",
        "--data",
        "packed",
    ]
    environment = os.environ | {"SEWA_CACHE": "empty", "WANDB_MODE": "offline"}
    subprocess.run([sys.executable, "-c", WITHOUT_LIBRARIES, *command], env=environment, check=True)
    here = task("agnews", "news").describe_data()
    assert {(one["data"], one["fingerprint"]) for one in records()} == {
        (here.name, here.fingerprint)
    }

    next(Path("packed").rglob("test_targets.npy")).unlink()
    with pytest.raises(ValueError, match="damaged or incomplete"):
        task("agnews", "packed").describe_data()

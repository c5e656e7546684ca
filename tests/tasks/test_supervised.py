import csv
import functools
import itertools
import math
import tarfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import parquet

from sewa.bench.engine.conformance import check_task
from sewa.bench.engine.trainer import initial_model
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task, find_task
from sewa.tasks.agnews.text import PAD, UNK, basic_english, build_vocabulary, encode
from sewa.tasks.imagenet import task as imagenet
from sewa.tasks.nyuv2.task import as_metres, as_picture, depth_metrics
from sewa.tasks.shards import Shard
from sewa.tasks.storage import cache_folder, file_digest


def task(name, scale="smoke", data="generated", **settings):
    return build_task(name, resolve(name, "sgd", scale, [settings], {}).task.model_dump(), data)


@pytest.mark.parametrize(
    "name", ["cifar100-resnet", "cifar10-vgg", "imagenet-vit", "agnews", "nyuv2", "ptb"]
)
def test_each_task_runs_on_its_real_data(real_data, name):
    folder = "ptb" if name == "ptb" else task(name).corpus.name
    Path(folder).mkdir()
    for path in (real_data / folder).glob("*-00000-*.parquet"):  # its first rows, as they are
        rows = next(parquet.ParquetFile(path).iter_batches(300))
        parquet.write_table(pyarrow.Table.from_batches([rows]), Path(folder, path.name))
    check_task(name, folder)


def test_a_dry_run_counts_the_tokens_that_evaluation_reads(real_data):
    news = build_task("agnews", {"trim": True}, str(real_data / "ag_news"))
    news.load()
    read = []

    def model(tokens):
        read.append(tokens.numel())
        return torch.zeros(len(tokens), 4)

    news.evaluate(model, seed=0)
    stand_in = news.stand_in()
    tokens, _ = stand_in.training_batch(1, seed=0)
    assert stand_in.scored_examples * tokens.shape[1] == pytest.approx(sum(read), rel=0.1)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("cifar10-vgg", 15.3),
        ("cifar10-vgg-plain", 134.3),
        ("cifar10-resnet18", 11.2),
        ("cifar10-wrn", 17.1),
        ("imagenet-resnet18", 11.7),
        ("imagenet-vit", 86.6),
        ("ptb", 24.2),
    ],
)
def test_paper_scale_networks_have_their_known_sizes(name, millions):
    with torch.device("meta"):
        count = sum(p.numel() for p in task(name, "paper").build_model().parameters())
    assert count / 1e6 == pytest.approx(millions, abs=0.06)


def test_the_medium_plain_vgg_starts_as_the_shallow_network_of_its_widening_layers():
    deep = task("cifar100-vgg-plain", "medium").build_model()
    kept = [m for m in deep if not hasattr(m, "weight") or m.weight.shape[0] != m.weight.shape[1]]
    shallow = torch.nn.Sequential(*kept)
    images = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    for name, bias in deep.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.zeros_(bias)
    assert [sum(hasattr(m, "weight") for m in net) for net in (deep, shallow)] == [16, 5]
    assert not list(deep.buffers())  # no BatchNorm
    assert deep(images).std() > 0.01
    torch.testing.assert_close(deep(images), shallow(images))


def test_an_epoch_sees_each_training_example_once_and_no_validation_example():
    cifar = task("cifar10-resnet", validation_share=1 / 6)
    cifar.load()
    cifar.batch = lambda split, rows, augment: rows
    epoch = np.concatenate([cifar.training_batch(step, 0) for step in range(1, 11)])
    validation = np.concatenate(list(cifar.validation_batches(100, 8)))
    assert sorted([*epoch, *validation]) == list(range(96))


def test_basic_english_splits_as_torchtext_does():
    expected = ["it", "'", "s", "a", "b", "(", "c", ")", "d", "!", "1", ".", "5"]
    assert basic_english('"It\'s" A;b:(c)<br />d! 1.5') == expected


def test_words_beyond_the_vocabulary_are_unknown_and_short_texts_are_padded():
    words = build_vocabulary(["b a b", "c"], size=4)
    assert encode("a b c", words, 4) == [3, 2, UNK, PAD]


def test_depth_metrics_have_their_closed_forms_and_skip_holes():
    true = torch.tensor([1.0, 2.0, 0.0])
    metrics = depth_metrics([(torch.tensor([1.1, 3.0, 9.0]).log(), true)])
    expected = {"loss": math.log(1.65) / 2, "rmse": math.sqrt(0.505), "abs_rel": 0.3, "delta1": 50}
    assert metrics == pytest.approx(expected, rel=1e-5)


def test_both_copies_of_nyuv2_decode_alike():
    millimetres = Image.fromarray(np.full((2, 3), 2500, np.uint16))
    np.testing.assert_array_equal(as_metres(millimetres), as_metres([[[2.5] * 3] * 2]))
    assert np.asarray(as_picture(np.full((3, 2, 4), 0.2))).tolist() == [[[51] * 3] * 4] * 2


def test_imagenet_reads_class_folders_and_decodes_again_if_the_cache_is_damaged():
    for split in ("train", "val"):
        for label, colour in enumerate(("red", "blue")):
            folder = Path("images", split, f"n0{label}")
            folder.mkdir(parents=True)
            for i in range(2):
                Image.new("RGB", (30, 20 + i), colour).save(folder / f"{i}.png")
    for _ in range(2):
        arrays = task("imagenet-vit", data="images").arrays
        assert arrays["test_targets"].tolist() == [0, 0, 1, 1]
        assert arrays["train_inputs"][-1, -1, -1].tolist() == [0, 0, 255]
        del arrays
        path = next(cache_folder().glob("data/*/train_inputs.npy"))
        path.write_bytes(path.read_bytes()[:-3] + bytes(3))


def test_without_a_network_a_missing_data_set_says_how_to_supply_it():
    with pytest.raises(ValueError, match=r"uoft-cs/cifar10 .*--data.*SEWA_DATA_DIR/cifar10"):
        task("cifar10-vgg", data=None).describe_data()


NEWS = [(3, "Shares, up", 'They "rose".'), (1, "Talks", "No deal."), (4, "Chips", "Small ones.")]


def news(folder, header=None, hub=False, end="", **splits):
    Path(folder).mkdir()
    for split, rows in ({"train": NEWS, "test": NEWS[:2]} | splits).items():
        lines = [(f"{title} {text}", label - 1) for label, title, text in rows] if hub else rows
        with Path(folder, f"{split}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([header, *lines] if header else lines)
            file.write(end)
    return task("agnews", data=folder)


def test_ag_news_reads_alike_from_the_hub_as_first_published_and_from_kaggle():
    Path("parquet").mkdir()
    for split, rows in {"train": NEWS, "test": NEWS[:2]}.items():
        columns = {"text": [f"{a} {b}" for _, a, b in rows], "label": [row[0] - 1 for row in rows]}
        parquet.write_table(pyarrow.table(columns), f"parquet/{split}.parquet")
    expected = task("agnews", data="parquet").arrays
    assert expected["train_targets"].tolist() == [2, 0, 3]
    for other in (
        news("first"),
        news("kaggle", ("Class Index", "Title", "Description"), end=",,\r\n"),
        news("exported", ("text", "label"), hub=True, end=",\n\n"),
    ):
        np.testing.assert_equal(dict(other.arrays), dict(expected))


def test_a_bad_line_of_ag_news_is_named():
    with pytest.raises(ValueError, match=r"train\.csv, line 4: .* a class from 1 to 4"):
        news("bad", end="5,a,b").describe_data()


def test_a_test_split_comes_before_a_validation_split():
    assert news("three", val=NEWS[2:]).arrays["test_targets"].tolist() == [2, 0]


def test_a_test_split_without_labels_gives_way_to_the_validation_split():
    Path("unlabelled").mkdir()
    for split, label in {"train": 0, "validation": 1, "test": -1}.items():
        parquet.write_table(
            pyarrow.table({"text": ["a"], "label": [label]}), f"unlabelled/{split}.parquet"
        )
    assert task("agnews", data="unlabelled").arrays["test_targets"].tolist() == [1]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("cifar10-vgg", {}), ("nyuv2", {}), ("imagenet-vit", {"recipe": "author"})],
)
def test_ranks_read_only_their_shards_and_together_have_the_whole_batch(
    name, settings, monkeypatch
):
    built = task(name, **settings)
    built.load()
    whole_step = built.training_batch(3, 0)
    whole_sample = built.sample("train", 8, np.random.default_rng(0))
    sizes = []
    batch = type(built).batch

    @functools.wraps(batch)  # so that it still counts as built in
    def noted_batch(self, split, rows, augment):
        sizes.append(len(rows))
        return batch(self, split, rows, augment)

    monkeypatch.setattr(type(built), "batch", noted_batch)
    shards = [Shard(rank, world_size=2) for rank in (0, 1)]
    steps = [built.training_shard(3, 0, shard) for shard in shards]
    samples = [built.sample_shard(8, np.random.default_rng(0), shard) for shard in shards]
    torch.testing.assert_close(joined(steps), whole_step)
    torch.testing.assert_close(joined(samples), whole_sample)
    assert sizes == [4] * 4


def joined(batches):
    return tuple(torch.cat(tensors) for tensors in zip(*batches, strict=True))


def test_accumulated_gradients_are_the_whole_batchs():
    found = []
    for passes in (1, 3):
        news = task("agnews", accumulate=passes, dropout=0.0)
        news.load()
        model = initial_model(news, 0)
        loss = news.backpropagate(model, news.training_batch(1, 0))
        found.append([loss, *(parameter.grad for parameter in model.parameters())])
    torch.testing.assert_close(*found)


def test_padding_to_the_longest_text_changes_no_prediction():
    padded, trimmed = news("news"), task("agnews", data="news", trim=True)
    model, rows = padded.build_model().eval(), np.array([1, 2])
    long, short = (built.batch("train", rows, None)[0] for built in (padded, trimmed))
    assert (long.shape[1], short.shape[1]) == (8, 4)
    torch.testing.assert_close(model(long), model(short))


@pytest.mark.parametrize("name", ["cifar100-resnet", "agnews", "imagenet-vit"])
def test_the_authors_recipes_conform(name):
    kind = find_task(name)
    smoke = kind.presets["smoke"] | kind.recipes["author"]
    check_task(type("Author", (kind,), {"presets": {"smoke": smoke}}))


def test_reading_out_the_first_token_equals_running_the_whole_last_layer():
    model = task("agnews", recipe="author", dropout=0.0, shortcut=True).build_model()
    tokens = torch.randint(64, (5, 8), generator=torch.Generator().manual_seed(0))
    hidden = model.tokens(tokens) + model.positions.weight
    for layer in model.layers:
        hidden = layer(hidden)
    outputs = model(tokens), model.head(hidden[:, 0])
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), model.parameters()) for y in outputs))


def test_depth_stays_over_its_patches_when_they_dont_fill_the_image():
    whole, ragged = (
        initial_model(task("nyuv2", image_height=height, image_width=width), 0).eval()
        for height, width in ((16, 24), (21, 27))
    )
    torch.nn.init.normal_(whole.head.weight)
    ragged.load_state_dict(whole.state_dict())
    images = torch.randn(2, 3, 21, 27)
    depths = ragged(images)
    assert depths.shape == (2, 21, 27)
    torch.testing.assert_close(depths[:, :16, :24], whole(images[..., :16, :24]))


def test_the_authors_resnet_halves_the_image_in_every_block_but_the_first():
    model = task("cifar100-resnet", "paper", recipe="author", blocks=5, width=2).build_model()
    assert model[:-3](torch.zeros(2, 3, 32, 32)).shape == (2, 16, 2, 2)


def test_ten_classes_of_imagenet_are_fetched_as_imagenette(server, monkeypatch):
    folder, url = server
    for split, (label, colour) in itertools.product(("train", "val"), enumerate(("red", "blue"))):
        place = Path("imagenette2-160", split, f"n0{label}")
        place.mkdir(parents=True)
        Image.new("RGB", (30, 20), colour).save(place / "a.JPEG")
    Path("imagenette2-160/noisy_imagenette.csv").write_text("path,is_valid\n")
    packed = folder / "imagenette2-160.tgz"
    with tarfile.open(packed, "w:gz") as archive:
        archive.add("imagenette2-160")
    monkeypatch.setattr(imagenet, "IMAGENETTE_URL", url + "imagenette2-{}.tgz")
    monkeypatch.setitem(imagenet.IMAGENETTE_FILES, 160, (file_digest(packed), 123))
    imagenette = task("imagenet-vit", data=None)
    assert imagenette.downloads() == {packed.name: 123}
    assert "imagenette2-160.tgz with 2 training" in imagenette.describe_data().note
    assert imagenette.arrays["test_targets"].tolist() == [0, 1]
    assert not imagenette.downloads()

"""`--images` on tiny models, against what their own libraries compute."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sewa.methods import compare
from sewa.methods.objectives import image_objective
from sewa.methods.objectives.image_files import open_image

pytestmark = pytest.mark.filterwarnings("ignore")

COLOURS = {"c2": (255, 0, 0), "c10": (0, 255, 0), "c30": (0, 0, 255)}


def noise(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = torch.randint(255, (20, 24, 3), dtype=torch.uint8).numpy()
    Image.fromarray(pixels).save(path, **options)
    return path


@pytest.fixture
def pictures():
    paths = [noise(Path(f"valid/{name}/{i}.png")) for name in ("a", "b") for i in range(3)]
    return [Image.open(path).convert("RGB") for path in paths]


@pytest.fixture
def vit(hf, tiny, saved):
    names = {0: "b", 1: "a"}
    model = tiny("ViTForImageClassification", image_size=8, patch_size=4, id2label=names)
    processor = hf.ViTImageProcessor(size=8)
    return saved(model, processor), processor


def vit_loss(vit, pictures):
    model, processor = vit
    labels = torch.tensor([1, 1, 1, 0, 0, 0])
    return model(**processor(pictures, return_tensors="pt"), labels=labels).loss.item()


def test_folders_go_by_the_models_names(vit, pictures, measured):
    ours = measured(image_objective("run", "valid"))
    assert ours == pytest.approx(vit_loss(vit, pictures), rel=1e-5)


def test_transformers_images_are_turned_as_its_own_reader_does(hf, vit, measured):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    paths = [noise(Path(f"valid/{name}/{i}.jpg"), exif=exif) for name in "ab" for i in range(3)]
    upright = [hf.image_utils.load_image(str(path)) for path in paths]
    assert upright[0].size == (20, 24)
    ours = measured(image_objective("run", "valid"))
    assert ours == pytest.approx(vit_loss(vit, upright), rel=1e-5)


def test_a_png_of_16_bits_keeps_its_shades():
    Image.fromarray(np.array([[0, 0x8080, 0xFFFF]], np.uint16)).save("deep.png")
    assert np.asarray(open_image(Path("deep.png"), "L", False)).tolist() == [[0, 128, 255]]


def test_skipped_files_are_counted(vit, pictures, said):
    for name in ("1.heic", "2.HEIC", "damaged.png", ".DS_Store"):
        Path("valid/a", name).write_text("no image")
    image_objective("run", "valid")
    assert "data: 6 of 7 images in valid" in said
    assert "skipped files: 2 named *.heic, 1 that can't be read" in said


def test_a_data_sets_root_means_its_validation_split(vit, pictures, measured):
    for split in ("train", "test"):
        noise(Path(f"data/{split}/a/0.png"))
    Path("valid").rename("data/val")
    ours = measured(image_objective("run", "data"))
    assert ours == pytest.approx(vit_loss(vit, pictures), rel=1e-5)


def test_a_root_without_a_validation_split_is_refused(vit):
    for split in ("train", "test"):
        noise(Path(f"data/{split}/a/0.png"))
    with pytest.raises(ValueError, match="holds the splits test, train"):
        image_objective("run", "data")


def save_as_timm(model, epoch=1, **arguments):
    args = argparse.Namespace(img_size=16, crop_pct=0.9, **arguments)
    Path("run").mkdir(exist_ok=True)
    content = {"arch": "test_resnet", "args": args, "state_dict": model.state_dict()}
    torch.save(content, f"run/checkpoint-{epoch}.pth")


def timms_batch(model, **options):
    import timm.data

    settings = timm.data.resolve_data_config({"img_size": 16, "crop_pct": 0.9}, model=model)
    transform = timm.data.create_transform(**settings)
    data = timm.data.ImageDataset("valid", transform=transform, **options)
    return next(iter(torch.utils.data.DataLoader(data, len(data))))


def timms_loss(model, **options):
    images, labels = timms_batch(model, **options)
    return torch.nn.functional.cross_entropy(model.eval()(images), labels).item()


@pytest.fixture
def trained():
    """Writes images of three colours, and makes a model that gets them right in a given order."""
    import timm

    for name, colour in COLOURS.items():
        Path("valid", name).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (20, 20), colour).save(f"valid/{name}/{number}.png")

    @torch.no_grad()
    def train(order):
        model = timm.create_model("test_resnet", num_classes=3).eval()
        numbers = {name: number for number, name in enumerate(order)}
        images, labels = timms_batch(model, class_map=numbers)
        features = model.forward_head(model.forward_features(images), pre_logits=True)
        targets = 3.0 * torch.nn.functional.one_hot(labels)
        model.fc.weight.copy_((features.pinverse(1e-4) @ targets).T)
        model.fc.bias.zero_()
        return model, timms_loss(model, class_map=numbers)

    return train


def test_timms_images_are_those_of_its_own_loader(pictures, measured):
    import timm

    model = timm.create_model("test_resnet", num_classes=2)
    model(torch.randn(2, 3, 32, 32))
    save_as_timm(model)
    assert measured(image_objective("run", "valid")) == pytest.approx(timms_loss(model), rel=1e-5)


@pytest.mark.parametrize(
    ("library", "order"), [("timm", ["c2", "c10", "c30"]), ("torchvision", ["c10", "c2", "c30"])]
)
def test_the_last_checkpoint_settles_the_order_of_folders(trained, measured, said, library, order):
    model, theirs = trained(order)
    save_as_timm(model)
    assert measured(image_objective("run", "valid")) == pytest.approx(theirs, rel=1e-4)
    assert any(line.startswith(f"classes, in {library}'s order") for line in said)


@pytest.mark.parametrize("name", ["map.txt", "map.pkl"])
def test_a_timm_runs_class_map_is_used(trained, measured, name):
    order = ["c30", "c2", "c10"]
    model, theirs = trained(order)
    save_as_timm(model, class_map=f"elsewhere/{name}")
    Path("map.txt").write_text("\n".join(order) + "\n")
    Path("map.pkl").write_bytes(pickle.dumps({name: n for n, name in enumerate(order)}))
    assert measured(image_objective("run", "valid")) == pytest.approx(theirs, rel=1e-4)


def test_a_missing_class_map_is_an_error(trained):
    save_as_timm(trained(list(COLOURS))[0], class_map="map.txt")
    with pytest.raises(ValueError, match=r"--class-map map\.txt, which is not there"):
        image_objective("run", "valid")


def test_a_last_checkpoint_at_chance_is_an_error(trained):
    model, _ = trained(list(COLOURS))
    for epoch in (1, 2):
        model.fc.bias.data += 0.01
        save_as_timm(model, epoch, class_map="map.txt")
    Path("map.txt").write_text("c10\nc30\nc2\n")
    with pytest.raises(ValueError, match="no better than chance among 3 classes"):
        compare("run", **image_objective("run", "valid"))


def test_timm_within_transformers_is_scored_as_it_does(hf, saved, pictures, measured):
    import timm

    settings = timm.get_pretrained_cfg("test_resnet").to_dict() | {"input_size": (3, 16, 16)}
    config = hf.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=settings)
    config.id2label, config.label2id = {0: "b", 1: "a"}, {"b": 0, "a": 1}
    model = saved(hf.TimmWrapperForImageClassification(config).eval())
    processor = hf.TimmWrapperImageProcessor(pretrained_cfg=settings)
    theirs = vit_loss((model, processor), pictures)
    assert measured(image_objective("run", "valid")) == pytest.approx(theirs, rel=1e-5)

import json
from pathlib import Path

import pytest
import torch

from sewa.bench.engine.trainer import initial_model
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task
from sewa.tasks.backbones import IMAGENET


def loaded(name, **settings):
    variant = resolve(name, "sgd", "smoke", [settings], {})
    task = build_task(name, variant.task.model_dump(), "generated")
    task.load()
    return task


@pytest.fixture
def dino(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 7}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=14)).eval()
    folder = tmp_path / "dino"
    model.save_pretrained(folder)
    statistics = {"image_mean": IMAGENET[0], "image_std": IMAGENET[1]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(statistics))
    return model, {"model": str(folder), "pretrained": True}


def test_a_seed_fixes_the_new_head_of_a_hugging_face_model(dino):
    _, settings = dino
    task = loaded("cifar10-resnet", **settings)
    first, again = initial_model(task, 0), initial_model(task, 0)
    torch.testing.assert_close(first.state_dict(), again.state_dict())  # the first load draws too


def test_a_hugging_face_model_sees_the_inputs_that_it_was_trained_on(dino):
    saved, settings = dino
    task = loaded("cifar10-resnet", **settings)
    model = initial_model(task, 0).eval()
    pixels = torch.tensor(task.arrays["test_inputs"][:2]).permute(0, 3, 1, 2) / 255
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET)
    expected = model.network.head(saved((pixels - mean) / std).pooler_output)
    images, _ = task.batch("test", torch.arange(2).numpy(), None)
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("name", ["imagenet-vit", "nyuv2"])
def test_a_transformer_task_plans_and_trains_a_hugging_face_model(dino, name):
    _, settings = dino
    task = loaded(name, **settings, layers=0, width=0, patch=0)
    assert task.backpropagate(task.build_model(), task.training_batch(1, 0)).isfinite()
    with torch.device("meta"):
        assert all(parameter.is_meta for parameter in task.build_model().parameters())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cifar10-vgg", {"model": "test_vit", "resize": 48}),
        ("imagenet-resnet18", {"model": "test_resnet"}),
    ],
)
def test_a_task_takes_a_timm_model(name, settings):
    task = loaded(name, **settings)
    assert task.build_model()(task.training_batch(1, 0)[0]).shape == (8, 10)


@pytest.mark.parametrize("name", ["cifar10-vgg", "imagenet-resnet18"])
def test_a_model_that_timm_lacks_is_named(name):
    with pytest.raises(ValueError, match="can't get the model resnet19: timm has none"):
        loaded(name, model="resnet19").build_model()

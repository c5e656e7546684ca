import json
from pathlib import Path

import pytest
import torch

from sewa.bench.engine.trainer import initial_model
from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task
from sewa.tasks.backbones import IMAGENET


def loaded(name, **settings):
    own = resolve(name, "sgd", "smoke", [settings], {}).task.model_dump()
    (task := build_task(name, own, "generated")).load()
    return task


@pytest.fixture
def dino(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 7}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=14)).eval()
    model.save_pretrained(folder := tmp_path / "dino")
    statistics = {"image_mean": IMAGENET[0], "image_std": IMAGENET[1]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(statistics))
    return model, {"model": str(folder), "pretrained": True}


def test_a_task_starts_from_a_hugging_face_model_that_sees_the_inputs_it_knows(dino):
    saved, settings = dino
    task = loaded("cifar10-resnet", **settings)
    model, again = initial_model(task, 0).eval(), initial_model(task, 0)
    torch.testing.assert_close(model.state_dict(), again.state_dict())  # the first load draws too
    pixels = torch.tensor(task.arrays["test_inputs"][:2]).permute(0, 3, 1, 2) / 255
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET)
    expected = model.network.head(saved((pixels - mean) / std).pooler_output)
    torch.testing.assert_close(
        model(task.batch("test", torch.arange(2).numpy(), None)[0]), expected
    )

    for name in ("imagenet-vit", "nyuv2"):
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
    with pytest.raises(ValueError, match="can't get the model resnet19: timm has none"):
        loaded(name, model="resnet19").build_model()

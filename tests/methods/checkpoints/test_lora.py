import json
from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies
from saved import save
from torch import nn

from sewa.methods import average, soup

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


LAYOUTS = {
    "kohya": ("lora_down.weight", "lora_up.weight", False),
    "diffusers": ("lora_A.weight", "lora_B.weight", False),
    "torchtune": ("lora_a.weight", "lora_b.weight", False),
    "mlx-lm": ("lora_a", "lora_b", True),
}


@pytest.mark.parametrize("outputs", [12, 5], ids=["square", "oblong"])
@pytest.mark.parametrize(("a", "b", "is_transposed"), LAYOUTS.values(), ids=LAYOUTS)
def test_without_a_config_it_is_the_nearest_update_of_the_same_rank(a, b, is_transposed, outputs):
    downs, ups = torch.randn(3, 2, 12), torch.randn(3, outputs, 2)
    if is_transposed:
        downs, ups = downs.mT.contiguous(), ups.mT.contiguous()

    def update(down, up):
        return down @ up if is_transposed else up @ down

    states = [{f"q.{a}": down, f"q.{b}": up} for down, up in zip(downs, ups, strict=True)]
    merged = average(states, "all").state_dict
    left, values, right = torch.linalg.svd(update(downs, ups).mean(0))
    nearest = left[:, :2] * values[:2] @ right[:2]
    torch.testing.assert_close(update(merged[f"q.{a}"], merged[f"q.{b}"]), nearest)


def write_adapters(steps=(9, 10, 11), **config):
    for step in steps:
        factors = {"q.lora_A.weight": torch.randn(2, 30), "q.lora_B.weight": torch.randn(30, 2)}
        save(factors, f"run/checkpoint-{step}/adapter_model.safetensors")
        settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4} | config
        save(json.dumps(settings), f"run/checkpoint-{step}/adapter_config.json")


@pytest.mark.parametrize("key", ["use_dora", "use_bdlora", "a_key_of_next_year"])
def test_a_config_key_that_we_do_not_know_is_refused_by_name(key):
    write_adapters(**{key: True})
    with pytest.raises(ValueError, match=f"with {key}"):
        average("run", "all")


def test_no_rank_is_spent_on_a_weight_that_rounds_to_nothing():
    write_adapters(steps=(200, 300, 400))  # the default rule gives 0.000004, 0.006 and 0.994
    average("run", output="mean", lora_rank="exact")
    assert json.loads(Path("mean/adapter_config.json").read_text())["r"] == 4


@pytest.mark.parametrize(("method", "rank"), [(None, 2), ("all", 6)])
def test_an_adapter_keeps_its_rank_unless_that_loses_over_a_twentieth(method, rank):
    write_adapters(steps=(200, 300, 400))
    notes = average("run", method, output="mean").notes
    assert json.loads(Path("mean/adapter_config.json").read_text())["r"] == rank
    assert ("since the inputs' rank would be" in notes[0]) == (rank == 6)


def test_each_of_kohyas_files_counts_by_its_own_alpha():
    down, up = torch.randn(2, 8), torch.randn(6, 2)
    files = [
        {"q.lora_down.weight": down, "q.lora_up.weight": up / alpha, "q.alpha": torch.tensor(alpha)}
        for alpha in (0.5, 4.0)
    ]
    mean = soup(files).state_dict
    update = mean["q.alpha"] * mean["q.lora_up.weight"] @ mean["q.lora_down.weight"]
    torch.testing.assert_close(update, up @ down)


WORD = strategies.text("cdefgh_", min_size=1, max_size=6)


@given(strategies.sampled_from(["q.", "q.lora_", "other.", ""]), WORD, strategies.integers(0, 2))
def test_an_adapter_with_any_unknown_tensor_is_refused_by_its_name(place, word, dimensions):
    adapter = {"q.lora_A.weight": torch.ones(2, 8), "q.lora_B.weight": torch.ones(6, 2)}
    adapter[place + word] = torch.ones((3,) * dimensions)
    with pytest.raises(ValueError, match=f"at {place}{word}"):
        average([adapter, adapter], "all")


def test_fused_experts_get_the_nearest_update_each():
    import peft

    def base():
        torch.manual_seed(1)
        model = nn.Module()
        model.experts = nn.Module()
        model.experts.up = nn.Parameter(torch.zeros(3, 10, 7))
        return model

    def update(folder):
        return peft.PeftModel.from_pretrained(base(), folder).merge_and_unload().experts.up.data

    config = peft.LoraConfig(r=2, target_modules=[], target_parameters=["experts.up"])
    model = peft.get_peft_model(base(), config)
    for step in (1, 2):
        for parameter in model.parameters():
            if parameter.requires_grad:
                nn.init.normal_(parameter)
        model.save_pretrained(f"run/checkpoint-{step}")
    average("run", "all", output="mean")
    left, values, right = torch.linalg.svd(
        (update("run/checkpoint-1") + update("run/checkpoint-2")) / 2
    )
    nearest = left[..., :2] * values[:, None, :2] @ right[:, :2]
    torch.testing.assert_close(update("mean"), nearest, atol=1e-3, rtol=1e-3)

"""Every set of weights that fits the model is a baseline, wherever it lies."""

import pytest
import torch
from hypothesis import given, settings, strategies
from saved import save
from torch import nn

from sewa.methods import average, compare, soup

KEY = strategies.text("abcdxyz_", min_size=1, max_size=6) | strategies.sampled_from(
    ["callbacks", "optimizer", "ema", "hyper_parameters", "state"]
)
FORMS = {
    "the same keys": lambda weights: weights,
    "a prefix": lambda weights: {f"copy.{key}": value for key, value in weights.items()},
    "a counter": lambda weights: weights | {"n": torch.tensor(3)},
    "no dots": lambda weights: {key.replace(".", ""): value for key, value in weights.items()},
    "a list": lambda weights: list(weights.values()),
}


def network():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))
    model.register_buffer("frozen", torch.randn(6, 6))  # of a weight's shape, and before it
    return model


def objective_of(teacher):
    batches = list(torch.randn(16, 4, 6))

    def loss(model, batch):
        return (model(batch) - teacher(batch)).square().mean()

    return {"model": teacher, "batches": batches, "loss": loss}


def noisy(teacher):
    weights = {
        key: p.detach() + 0.05 * torch.randn_like(p) for key, p in teacher.named_parameters()
    }
    return teacher.state_dict() | weights


def tensors_in(tree):
    leaves = torch.utils._pytree.tree_leaves(tree)
    return [leaf for leaf in leaves if leaf.ndim]


@settings(max_examples=25)
@given(strategies.lists(KEY, min_size=1, max_size=4), strategies.sampled_from(list(FORMS)))
def test_a_second_set_under_any_keys_is_a_baseline(keys, form):
    torch.manual_seed(0)
    teacher = network()
    perfect = FORMS[form]({key: p.detach().clone() for key, p in teacher.named_parameters()})
    for key in keys:
        perfect = {key: perfect}
    run = [{"model": noisy(teacher)} | perfect for _ in range(3)]
    result = compare(run, **objective_of(teacher)).result
    torch.testing.assert_close(dict(result.state_dict), dict(teacher.state_dict()))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("command", [compare, soup])
def test_the_result_goes_into_a_second_set(command, form):
    teacher = network()
    files = [f"{step}.pt" for step in range(4)]
    for file in files:
        second = {key: value for key, value in noisy(teacher).items() if key != "frozen"}
        save({"model": noisy(teacher), "callbacks": {"Mine": form(second)}}, file)
    command(files, output="best.pt", **objective_of(teacher))
    written = torch.load("best.pt")
    torch.testing.assert_close(tensors_in(written["callbacks"]), tensors_in(written["model"])[1:])


def test_another_network_of_the_same_shapes_keeps_its_own_weights():
    teacher, other = network(), network().state_dict()
    for step in range(4):
        save({"model": noisy(teacher), "second_critic": other}, f"run/{step}.pt")
    compare("run", output="best.pt", **objective_of(teacher))
    torch.testing.assert_close(torch.load("best.pt")["second_critic"], other)


def test_an_ema_in_a_file_of_its_own_is_a_set_too():
    teacher = network()
    for step in (1, 2):
        save(noisy(teacher), f"run/checkpoint-{step}/model.safetensors")
        save(teacher.state_dict(), f"run/checkpoint-{step}/ema.pt")
    mean = average("run", "latest", 1, ema=True).state_dict
    torch.testing.assert_close(dict(mean), dict(teacher.state_dict()))

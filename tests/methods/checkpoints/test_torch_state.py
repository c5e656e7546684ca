"""Everything that torch's own layers and utilities put in a state dict."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from sewa.methods import average
from sewa.methods.core.batchnorm import recompute_batchnorm

pytestmark = pytest.mark.filterwarnings("ignore")


def train(model, loss, batch, steps=6, lr=0.05):
    optimizer, states = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
        states.append({key: value.clone() for key, value in model.state_dict().items()})
    return states


def off_one(model, batch):
    return (model(batch) - 1).abs().square().mean()


@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_a_spectral_norm_stays_one(normalise, kind):
    layer, batch = normalise(kind(6, 6, 2)), torch.randn(4, 6, 3)
    states = train(layer, off_one, batch, steps=10, lr=0.3)
    layer.load_state_dict(average(states, "all").state_dict)
    layer.eval()(batch)
    matrix = layer.weight.movedim(int(kind is nn.ConvTranspose1d), 0).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=1e-3)


def test_pruning_masks_and_observers_come_from_the_newest():
    states = []
    for amount in (0.2, 0.5):
        layer = prune.l1_unstructured(nn.Linear(4, 4), "weight", amount)
        layer.weight_fake_quant = torch.ao.quantization.FakeQuantize()
        layer.weight_fake_quant(layer.weight)
        layer.activation_post_process = torch.ao.quantization.MinMaxObserver()  # still infinite
        states.append(layer.state_dict())
    result = average(states, "all").state_dict
    for key, value in result.items():
        mean = (states[0][key] + states[1][key]) / 2
        torch.testing.assert_close(
            value, mean if key in ("weight_orig", "bias") else states[1][key]
        )


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors_keep_their_layout_through_a_file(layout):
    dense = [torch.eye(3), 3 * torch.eye(3).flip(0)]
    for step, matrix in enumerate(dense):
        sparse = {"w": matrix.to_sparse(layout=layout), "fixed": dense[0].to_sparse(layout=layout)}
        torch.save(sparse, f"{step}.pt")
    average(["0.pt", "1.pt"], "all").save("mean.pt")
    mean = torch.load("mean.pt")
    assert mean["w"].layout == layout
    assert torch.equal(mean["w"].to_dense(), (dense[0] + dense[1]) / 2)
    assert torch.equal(mean["fixed"].to_dense(), dense[0])


MODELS = {
    "complex": lambda: nn.Linear(3, 2, dtype=torch.complex64),
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(3, 2)),
    "parametrized": lambda: parametrizations.weight_norm(nn.Linear(3, 2)),
    "pruned": lambda: prune.l1_unstructured(nn.Linear(3, 2), "weight", 0.5),
    "orthogonal": lambda: parametrizations.orthogonal(nn.Linear(3, 3)),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("method", "settings"), [("best", {}), ("twa", {"max_iteration": 9, "lr": 0.1})]
)
def test_selectors_work_on_any_parameters(kind, method, settings):
    model = nn.Sequential(MODELS[kind]())
    batch = torch.randn(8, 3, dtype=next(model.parameters()).dtype)
    states = train(model, off_one, batch)
    compiled = [{key.replace("0.", "0._orig_mod.", 1): v for key, v in s.items()} for s in states]
    result = average(compiled, method, model=model, batches=[batch], loss=off_one, **settings)
    model.load_state_dict(dict(zip(states[0], result.state_dict.values(), strict=True)))
    assert off_one(model, batch).item() == pytest.approx(result.losses["result"])
    if method == "best":
        assert result.indices == [5]
    else:
        assert result.losses["result"] < result.losses["last"]


@pytest.mark.parametrize(
    ("method", "settings"), [("all", {}), ("twa", {"max_iteration": 3, "lr": 0.01})]
)
def test_what_is_frozen_stays_as_it_is(method, settings):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    model(torch.randn(32, 3))
    model[0].eval().requires_grad_(False)
    shifted = torch.randn(32, 3) + 5
    states = train(model, off_one, shifted)
    result = average(states, method, model=model, batches=[shifted], loss=off_one, **settings)
    for key, value in model[0].state_dict().items():
        assert torch.equal(result.state_dict[f"0.{key}"], value)
    model.load_state_dict(result.state_dict)
    torch.testing.assert_close(model[2].running_mean, model[:2](shifted).mean(0))


@pytest.mark.parametrize("sizes", [(64, 2), (64, 1), (1, 64, 3)])
def test_batchnorm_counts_examples_and_not_batches(sizes):
    batches = [torch.randn(size, 2) + 5 * (size < 64) for size in sizes]
    recompute_batchnorm(layer := nn.BatchNorm1d(2), batches, nn.Module.__call__)
    torch.testing.assert_close(layer.running_mean, torch.cat(batches).mean(0))


def test_losses_count_examples_and_not_batches():
    states = [{"weight": torch.full((1, 1), value)} for value in (1.0, 0.1)]
    model, batches = nn.Linear(1, 1, bias=False), [torch.ones(200, 1), torch.full((1, 1), 10.0)]
    result = average(states, "best", model=model, batches=batches, loss=off_one)
    assert result.indices == [0]
    assert result.losses["result"] == pytest.approx(81 / 201)


def test_a_selector_survives_a_batch_of_one_with_batchnorm():
    model, batch = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.randn(9, 2)
    states = train(model, off_one, batch)
    assert average(states, "best", model=model, batches=batch.split(8), loss=off_one).indices == [5]

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from torch import nn

from sewa.methods import Selection, Selector, average, compare
from sewa.methods.checkpoints import comparing, saved_run
from sewa.methods.checkpoints.batches import paired_interval
from sewa.methods.checkpoints.stored import InFile
from sewa.methods.settle import SettleSaved


def error(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


def problem(weights, target=0.0, batches=16):
    """Checkpoints of a linear model, whose best weights are all `target`."""
    inputs = torch.randn(batches, 8, len(weights[0]))
    data = [(x, target * x.sum(1, keepdim=True)) for x in inputs]
    model = nn.Linear(len(weights[0]), 1, bias=False)
    return [{"weight": w[None].clone()} for w in weights], {
        "model": model,
        "batches": data,
        "loss": error,
    }


@pytest.mark.parametrize("n", [2, 3, 16, 200])
def test_the_interval_is_students(n):
    differences = np.random.default_rng(n).normal(size=n)
    theirs = scipy.stats.ttest_1samp(differences, 0).confidence_interval()
    np.testing.assert_allclose(paired_interval(differences, [4] * n)[1:], theirs, atol=1e-5)


def test_noise_is_averaged_away_and_the_report_is_on_batches_that_chose_nothing():
    states, objective = problem(torch.randn(10, 30))
    held_out, seen = objective["batches"][::2], []

    def watched(model, batch):
        seen.append(any(batch is one for one in held_out))
        return error(model, batch)

    comparison = compare(states, budget=100, **objective | {"loss": watched})
    assert seen == sorted(seen)  # every held-out batch comes after the last that chooses
    assert sum(seen) == 8 * len(comparison.table)
    assert comparison.verdict == "better"
    assert not [one for one in comparison.candidates if one.skipped]
    assert comparison.chosen.choosing == min(one.choosing for one in comparison.candidates)

    def losses(state):
        objective["model"].load_state_dict(state)
        return [error(objective["model"], batch).item() for batch in held_out]

    best, last = losses(comparison.best.state_dict), losses(states[-1])
    assert comparison.chosen.held_out == pytest.approx(np.mean(best))
    theirs = scipy.stats.ttest_rel(best, last).confidence_interval()
    assert comparison.chosen.interval == pytest.approx(tuple(theirs), rel=1e-4)


def test_nothing_beats_a_last_checkpoint_that_is_perfect():
    states, objective = problem(torch.cat([torch.randn(4, 30), torch.zeros(1, 30)]))
    comparison = compare(states, **objective)
    assert (comparison.verdict, comparison.chosen.method, comparison.best) == ("none", "last", None)
    with pytest.raises(ValueError, match="nothing beat"):
        comparison.save("best.pt")


def test_a_winner_that_loses_on_the_held_out_batches_is_no_winner():
    states, objective = problem(torch.tensor([[-1.0], [1.0]]))
    elsewhere = problem(torch.ones(1, 1), target=1.0)[1]["batches"]
    comparison = compare(states, ["latest"], held_out=elsewhere, **objective)
    assert (comparison.chosen.method, comparison.verdict) == ("latest", "none")


class Endless(Selector):
    def select(self, pool, objective, rng):
        while objective.validation_loss(pool.row(0)) >= 0:
            pass
        return Selection.mean_of([0], len(pool))


def test_the_budget_holds_and_what_it_cuts_is_named():
    states, objective = problem(torch.randn(10, 3))
    calls = []
    objective["loss"] = lambda model, batch: calls.append(1) or error(model, batch)
    comparison = compare(
        states, ["latest", "sewa", SettleSaved(lr=1), Endless()], budget=9, **objective
    )
    assert len(calls) == 8 * (comparison.spent + len(comparison.table)) <= 8 * (9 + 2)
    skipped = {one.method: one.skipped for one in comparison.candidates if one.skipped}
    assert skipped == {
        "sewa": "over budget: it needs 25 passes",
        "settle": "over budget: it needs 39 passes",
        "Endless": "over budget: it was stopped",
    }


def test_a_score_needs_no_gradient_and_may_be_higher_for_better():
    states, objective = problem(torch.tensor([[5.0], [1.0], [-1.0], [9.0]]))

    def hits(model, batch):
        return (model(batch[0]).abs() < 1e-3).numpy().mean()

    objective |= {"loss": None, "score": hits, "higher_is_better": True}
    comparison = compare(states, **objective, budget=60)
    assert (comparison.measure, comparison.verdict) == ("hits", "none")
    assert {one.method for one in comparison.candidates if one.skipped} == {"newton", "sewa"}
    comparison = compare(states[:3], **objective)
    assert (comparison.chosen.label, comparison.chosen.held_out) == ("latest K=2", 1)
    assert average(
        [*states, {"weight": torch.zeros(1, 1)}, states[0]], "best", **objective
    ).indices == [4]


@pytest.mark.parametrize("on_disk", [False, True])
def test_files_are_read_as_often_for_one_candidate_as_for_all(monkeypatch, on_disk):
    states, objective = problem(torch.randn(6, 30))
    paths = [Path(f"{step}.pt") for step in range(6)]
    for state, path in zip(states, paths, strict=True):
        torch.save(state, path)
    if on_disk:
        monkeypatch.setattr(comparing, "MEMORY_SHARE", 0)
        monkeypatch.setattr(saved_run, "MEMORY_BUDGET", 0)
    reads, read = [], InFile._elements
    monkeypatch.setattr(InFile, "_elements", lambda *given: reads.append(1) or read(*given))
    compare(paths, ["all"], **objective)
    for_one = len(reads)
    comparison = compare(paths, **objective)
    assert len(reads) == 2 * for_one

    comparison.save("best.pt")
    expected = torch.tensor(comparison.chosen.coefficients).float() @ torch.cat(
        [s["weight"] for s in states]
    )
    torch.testing.assert_close(torch.load("best.pt")["weight"][0], expected)
    assert (
        json.loads(Path("best.pt.manifest.json").read_text())["comparison"]["verdict"] == "better"
    )


def test_the_last_checkpoint_is_measured_with_its_own_batchnorm_statistics():
    model, batches = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1)), torch.randn(6, 16, 2) + 9
    states = []
    for batch in batches[:2]:
        model(batch)
        states.append({key: value.clone() for key, value in model.state_dict().items()})

    def size(model, batch):
        return model(batch).square().mean()

    last, recomputed = compare(states, ["latest"], model=model, batches=batches, loss=size).table[
        :2
    ]
    assert last.held_out == pytest.approx(size(model.eval(), batches[::2].flatten(0, 1)).item())
    assert (recomputed.method, recomputed.held_out) == ("last+batchnorm", pytest.approx(1, abs=0.5))

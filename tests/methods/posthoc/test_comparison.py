import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from saved import problem, save, squared_error, state
from torch import nn

from sewa.bench.report.comparison_figure import draw_comparison
from sewa.methods import Selection, Selector, average, compare
from sewa.methods.checkpoints import series
from sewa.methods.settle import SettleSaved


def losses(objective, state, batches):
    objective["model"].load_state_dict(state)
    return [squared_error(objective["model"], batch).item() for batch in batches]


@pytest.fixture
def noisy():
    """Checkpoints around the best weights, with batches that are held out."""
    states, objective = problem(torch.randn(10, 30), batches=32)
    batches = objective["batches"]
    return states, objective | {"batches": batches[:16], "held_out": batches[16:]}


def test_noise_is_averaged_away(noisy):
    states, objective = noisy
    comparison = compare(states, **objective)
    assert comparison.verdict == "better"
    assert comparison.best.state_dict["weight"].square().mean() < 0.25  # a checkpoint has 1


def test_no_held_out_batch_is_read_before_the_winner_is_fixed(noisy):
    (states, objective), seen = noisy, []

    def watched(model, batch):
        seen.append(any(batch is held for held in objective["held_out"]))
        return squared_error(model, batch)

    compare(states, **objective | {"loss": watched})
    assert seen == sorted(seen) and sum(seen) == 2 * 16


def test_the_reported_numbers_are_those_of_the_model_that_is_returned(noisy):
    states, objective = noisy
    comparison = compare(states, **objective)
    best = losses(objective, comparison.best.state_dict, objective["held_out"])
    last = losses(objective, states[-1], objective["held_out"])
    assert comparison.chosen.held_out == pytest.approx(np.mean(best))
    by_block = [np.reshape(values, (8, 2)).mean(1) for values in (best, last)]
    theirs = scipy.stats.ttest_rel(*by_block).confidence_interval()
    assert comparison.chosen.interval == pytest.approx(tuple(theirs), rel=1e-4)


@pytest.mark.parametrize("k", [3, 10, 300])
def test_by_default_it_takes_at_most_12_passes_and_about_40_candidates(k):
    states, objective = problem(torch.randn(k, 3), batches=64)
    calls = []
    objective["loss"] = lambda model, batch: calls.append(1) or squared_error(model, batch)
    comparison = compare(states, **objective)
    assert len(calls) <= 12 * 32 and len(comparison.candidates) <= 45


def test_a_perfect_last_checkpoint_is_recommended_and_saved():
    states, objective = problem(torch.cat([torch.randn(4, 30), torch.zeros(1, 30)]))
    comparison = compare(states, **objective)
    assert (comparison.verdict, comparison.chosen.method, comparison.best) == ("none", "last", None)
    comparison.save("best.pt")
    torch.testing.assert_close(torch.load("best.pt"), states[-1], rtol=0, atol=0)


def test_a_run_that_has_passed_its_best_gives_an_earlier_checkpoint():
    states, objective = problem(torch.tensor([[3.0], [1.0], [0.0], [2.0], [4.0]]))
    assert compare(states, **objective).best.indices == [2]


def test_a_winner_that_loses_on_the_held_out_batches_is_no_winner():
    states, objective = problem(torch.tensor([[-1.0], [1.0]]))
    elsewhere = problem(torch.ones(1, 1), target=1.0)[1]["batches"]
    comparison = compare(states, ["latest"], held_out=elsewhere, **objective)
    assert (comparison.chosen.method, comparison.verdict) == ("latest", "none")


@pytest.mark.parametrize(("accepts", "weight"), [(False, 1), (True, 0)])
def test_a_lead_within_the_noise_is_written_unless_the_test_has_a_veto(accepts, weight):
    states, objective = problem(torch.tensor([[-1.0], [1.0]]))
    mixed = [(torch.ones(1, 1), torch.full((1, 1), target)) for target in (0.0, 0.9, 0.0, 0.9)]
    comparison = compare(states, ["latest"], held_out=mixed, accept_unclear=accepts, **objective)
    assert (comparison.verdict, comparison.result.state_dict) == ("unclear", state(weight))


def test_a_stored_ema_that_nothing_beats_is_recommended():
    states, objective = problem(torch.randn(6, 30))
    ema = {"weight": torch.zeros(1, 30)}
    for step, raw in enumerate(states):
        save({"state_dict": raw, "state_dict_ema": ema}, f"run/{step}.pt")
    comparison = compare("run", output="best.pt", **objective)
    assert (comparison.baseline.method, comparison.best) == ("stored-ema", None)
    torch.testing.assert_close(torch.load("best.pt"), {"state_dict": ema, "state_dict_ema": ema})


@pytest.mark.parametrize("way", ["a copy", "its own name", "transformers", "Lightning"])
def test_the_trainers_best_checkpoint_is_never_given_up_for_a_worse_model(way):
    weights = 1 + torch.randn(30, 30, generator=torch.Generator().manual_seed(0)) / 10
    weights[13] *= 0.8  # of so many checkpoints, it would be no candidate by itself
    states, objective = problem(weights)
    for step, one in enumerate(states, 1):
        if way == "transformers":
            best = "C:\\run\\checkpoint-14" if step >= 14 else None
            log = {"global_step": step, "best_model_checkpoint": best}
            save(one, f"run/checkpoint-{step}/model.safetensors")
            save(json.dumps(log), f"run/checkpoint-{step}/trainer_state.json")
        elif way == "Lightning":
            saver = {"monitor": "loss", "best_model_path": f"/run/{min(step, 14)}.ckpt"}
            about = {"pytorch-lightning_version": "2", "callbacks": {"ModelCheckpoint": saver}}
            save({"state_dict": one, "global_step": step} | about, f"run/{step}.ckpt")
        else:
            name = "best" if (way, step) == ("its own name", 14) else step
            save({"model": one, "step": step}, f"run/{name}.pt")
    if way == "a copy":
        save({"model": states[13], "step": 14}, "run/model_best.pt")
    comparison = compare("run", **objective)
    assert comparison.recommended.method == "trainer-best"
    assert comparison.summary.startswith("Use the checkpoint (step 14) that the trainer kept as")
    torch.testing.assert_close(comparison.result.state_dict, states[13])


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("way", ["it has no step", "it is older than the last k"])
def test_a_best_checkpoint_that_no_average_takes_in_is_still_a_baseline(way):
    weights = 1 + torch.randn(8, 30, generator=torch.Generator().manual_seed(0)) / 10
    weights[1] = 0
    states, objective = problem(weights)
    for step, one in enumerate(states, 1):
        if step != 2 or way != "it has no step":
            save(one, f"run/epoch_{step}.pt")
    save(states[1], "run/bestmodel.pt")
    comparison = compare("run", k=None if way == "it has no step" else 4, **objective)
    comparison.save("out.pt")

    assert comparison.summary.startswith("Use the checkpoint that the trainer kept as its best (")
    torch.testing.assert_close(torch.load("out.pt"), states[1])
    draw_comparison(comparison.as_json(), Path("figure.svg"))
    assert "recommended: the checkpoint that the trainer" in Path("figure.svg").read_text()


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    ("stem", "best", "worse"),
    [
        ("epoch", "best_acc", "best_loss"),
        ("asbestos", "best", None),
        ("best_rq", "best", None),
        ("best_rq", "model_best", None),
    ],
)
def test_other_names_with_the_word_do_not_hide_the_best_checkpoint(stem, best, worse):
    weights = 1 + torch.randn(8, 30, generator=torch.Generator().manual_seed(0)) / 10
    weights[0] = 0
    states, objective = problem(weights)
    for step, one in enumerate(states[2:] if worse else states, 1):
        save(one, f"run/{stem}_{step}.pt")
    save(states[0], f"run/{best}.pt")
    if worse:
        save(states[1], f"run/{worse}.pt")
    torch.testing.assert_close(compare("run", k=3, **objective).result.state_dict, states[0])


def test_an_earlier_checkpoint_by_itself_keeps_its_own_masks_and_counters():
    states, objective = problem(torch.arange(4.0)[:, None].expand(4, 30))
    objective["model"].register_buffer("mask", torch.ones(4, dtype=torch.bool))
    for step, one in enumerate(states):
        one["mask"] = torch.arange(4) >= step
        save(one, f"run/{step}.pt")
    save(states[0], "run/best.pt")
    torch.testing.assert_close(compare("run", **objective).result.state_dict, states[0])


def test_a_damaged_best_checkpoint_beyond_the_last_k_stops_nothing(noisy):
    states, objective = noisy
    for step, one in enumerate(states, 2):
        save(one, f"run/epoch_{step}.pt")
    Path("run/epoch_1_best.pt").write_bytes(Path("run/epoch_2.pt").read_bytes()[:200])
    with pytest.warns(UserWarning, match="no baseline, as .*epoch_1_best"):
        assert compare("run", k=5, **objective).verdict == "better"


def test_a_best_checkpoint_aside_is_measured_with_its_own_frozen_tensors():
    def loss(model, batch):
        return (model(batch) - 1).square().mean()

    for step in (1, 2, 3):
        save({"weight": torch.full((1, 1), step / 10), "bias": torch.zeros(1)}, f"run/{step}.pt")
    save({"weight": torch.ones(1, 1), "bias": torch.full((1,), 5.0)}, "run/best.pt")
    with pytest.warns(UserWarning, match="only a baseline"):
        found = compare("run", model=nn.Linear(1, 1), loss=loss, batches=[torch.ones(1, 1)] * 8)
    held_out = {candidate.method: candidate.held_out for candidate in found.table}
    assert (held_out["last"], held_out["trainer-best"]) == pytest.approx((0.49, 25))
    assert found.leader.held_out < 1


def test_stored_emas_are_candidates_for_averaging_too():
    emas, objective = problem(torch.randn(6, 30))
    saved = [{"model": {"weight": ema["weight"] + 5}, "ema": ema} for ema in emas]
    assert compare(saved, **objective).best.settings["ema"]


def test_recomputed_batchnorm_is_a_baseline_and_its_part_is_told():
    model, batches = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1)), torch.randn(12, 16, 2) + 9
    states = []
    for batch in batches[:2]:
        model(batch)
        states.append({key: value.clone() for key, value in model.state_dict().items()})

    def size(model, batch):
        return model(batch).square().mean()

    comparison = compare(states, model=model, batches=batches[:6], held_out=batches[6:], loss=size)
    last, baseline = comparison.candidates[0], comparison.baseline
    assert last.held_out == pytest.approx(size(model.eval(), batches[6:].flatten(0, 1)).item())
    assert (baseline.method, baseline.held_out) == ("last+batchnorm", pytest.approx(1, abs=0.5))
    assert f"recomputing BatchNorm alone takes it from {last.held_out:.5g}" in comparison.summary


def test_a_loss_that_ignores_its_model_is_an_error():
    states, objective = problem(torch.randn(10, 3))
    objective["loss"] = lambda model, batch: squared_error(objective["model"], batch)
    with pytest.raises(ValueError, match="must use the model that it is given"):
        compare(states, **objective)


def test_it_is_an_error_if_no_candidate_could_be_tried():
    states, objective = problem(torch.randn(10, 3))
    with pytest.raises(ValueError, match=r"no candidate could be tried .*over budget"):
        compare(states, ["sewa"], budget=4, **objective)


class Endless(Selector):
    def select(self, pool, objective, rng):
        while objective.validation_loss(pool.row(0)) >= 0:
            pass
        return Selection.mean_of([0], len(pool))


def test_the_budget_holds_and_what_it_cuts_is_named():
    states, objective = problem(torch.randn(10, 3))
    calls = []
    objective["loss"] = lambda model, batch: calls.append(1) or squared_error(model, batch)
    methods = ["latest", "sewa", SettleSaved(lr=1), Endless()]
    comparison = compare(states, methods, budget=9, **objective)
    assert len(calls) == 8 * comparison.spent <= 8 * 9
    skipped = {c.method: c.skipped for c in comparison.candidates if c.method != "latest"}
    assert skipped.pop("last") is None and skipped.pop("Endless") == "over budget: it was stopped"
    assert all(reason.startswith("over budget: it needs --budget") for reason in skipped.values())


def hits(model, batch):
    return (model(batch[0]).abs() < 1e-3).numpy().mean()


def test_a_score_needs_no_gradient_and_may_be_higher_for_better():
    states, objective = problem(torch.tensor([[5.0], [1.0], [-1.0]]))
    objective |= {"loss": None, "score": hits, "higher_is_better": True}
    comparison = compare(states, **objective)
    assert (comparison.measure, comparison.chosen.label) == ("hits", "latest K=2")
    assert average([*states, state(0), states[0]], "best", **objective).indices == [3]


def test_methods_that_need_a_gradient_are_skipped_for_a_score():
    states, objective = problem(torch.tensor([[5.0], [1.0], [-1.0]]))
    objective |= {"loss": None, "score": hits, "higher_is_better": True}
    comparison = compare(states, ["latest", "twa:max_iteration=2", "newton"], **objective)
    skipped = {c.method for c in comparison.candidates if "gradient" in (c.skipped or "")}
    assert skipped == {"twa", "newton"}


@pytest.mark.parametrize("in_memory", [0, 2**20])
def test_the_file_is_the_recommended_mix_whether_or_not_the_pool_fits(monkeypatch, in_memory):
    monkeypatch.setattr(series, "SMALL_POOL", in_memory)
    weights = torch.randn(6, 30)
    states, objective = problem(weights)
    for step, saved in enumerate(states):
        save(saved, f"run/{step}.pt")
    comparison = compare("run", output="best.pt", **objective)
    expected = torch.tensor(comparison.recommended.coefficients).float() @ weights
    torch.testing.assert_close(torch.load("best.pt")["weight"][0], expected)
    manifest = json.loads(Path("best.pt.manifest.json").read_text())
    assert manifest["comparison"]["verdict"] == "better"


def test_it_stops_at_once_when_the_trainer_rotates_a_checkpoint_away():
    states, objective = problem(torch.randn(6, 30))
    for step, saved in enumerate(states):
        save(saved, f"run/{step}.pt")
    calls = []

    def rotating(model, batch):
        calls.append(Path("run/0.pt").unlink(missing_ok=True))
        return squared_error(model, batch)

    with pytest.raises(ValueError, match=r"run/0\.pt.*(removed|changed)"):
        compare("run", output="best.pt", **objective | {"loss": rotating})
    assert len(calls) <= 8


def test_a_mistyped_keyword_is_named():
    states, objective = problem(torch.randn(3, 3))
    with pytest.raises(ValueError, match="no setting 'validaton'; did you mean validation"):
        compare(states, validaton=[], **objective)


def test_by_default_a_lead_on_both_halves_is_taken_and_called_likely():
    states, objective = problem(torch.tensor([[-1.0], [1.0]]))
    mixed = [(torch.ones(1, 1), torch.full((1, 1), target)) for target in (0.0, 0.9, 0.0, 0.9)]
    comparison = compare(states, ["latest"], held_out=mixed, **objective)
    assert comparison.best.state_dict == state(0) and "is likely" in comparison.summary


@pytest.mark.parametrize("size", [4, 64, 128])
def test_the_test_has_eight_samples_whatever_the_batch_size(size):
    states, objective = problem(torch.randn(6, 30))
    inputs = torch.randn(256, 30)
    objective["batches"] = [(x, torch.zeros(size, 1)) for x in inputs.split(size)]
    assert len(set(compare(states, **objective)._race.evaluator.blocks)) == 8


def test_a_batch_whose_loss_depends_on_its_size_stays_whole():
    states, objective = problem(torch.randn(6, 30), batches=4)
    objective["loss"] = lambda model, batch: model(batch[0]).square().sum()
    assert compare(states, **objective).batches == {"choosing": 2, "held_out": 2}


def test_neighbouring_rows_go_to_the_same_half():
    states, objective = problem(torch.randn(6, 1))
    objective["batches"] = [
        (torch.full((1, 1), row // 4 + 1.0), torch.zeros(1, 1)) for row in range(64)
    ]
    evaluator = compare(states, **objective)._race.evaluator
    choosing, held_out = (
        {x.item() for x, _ in half} for half in (evaluator.validation, evaluator.held_out)
    )
    assert (len(choosing), len(held_out), choosing & held_out) == (8, 8, set())


def test_recomputed_batchnorm_that_is_behind_on_the_held_out_half_is_not_recommended():
    model = nn.BatchNorm1d(1)
    states = [nn.BatchNorm1d(1).state_dict() for _ in range(2)]
    states[0]["running_mean"] += 1
    states[0]["bias"] += 100
    comparison = compare(
        states,
        model=model,
        loss=lambda model, batch: model(batch).square().mean(),
        batches=list(torch.randn(16, 32, 1) + 9),
        held_out=list(torch.randn(16, 32, 1) + 4),
    )
    assert comparison.recommended.method == "last"


def test_the_last_sentence_names_a_measure_of_the_trainers_that_was_not_used():
    states, objective = problem(torch.randn(3, 30))
    for step, one in enumerate(states, 1):
        about = {
            "pytorch-lightning_version": "2",
            "callbacks": {"ModelCheckpoint": {"monitor": "wer"}},
        }
        save({"state_dict": one, "global_step": step} | about, f"run/{step}.ckpt")
    assert "by the loss, whereas your trainer went by wer" in compare("run", **objective).summary


def test_an_output_that_cannot_be_written_is_refused_before_any_measuring():
    states, objective = problem(torch.randn(3, 30))
    Path("results").write_text("a file")
    with pytest.raises(ValueError, match="can't write results/best"):
        compare(states, output="results/best.pt", **objective | {"loss": lambda *_: 1 / 0})

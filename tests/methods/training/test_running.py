import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from sewa.methods import RunningAverage, average, compare

PATH = torch.randn(401, 3, generator=torch.Generator().manual_seed(0))  # the weights at each step
GAMMA = 16.972  # of a power EMA of width 0.05 (Karras et al., 2024)


def at(step, model):
    model.weight.data.copy_(PATH[step])
    return model


def run(steps, saves=(), folder="means", model=None, **settings):
    model = model or nn.Linear(3, 1, bias=False)
    running = RunningAverage(folder, **{"every": 1} | settings)
    for step in steps:
        running.update(at(step, model), step)
        if step in saves:
            running.save(model)
    return running, model


def means_in(folder="means"):
    found = {}
    for path in sorted(Path(folder).glob("mean-*.pt")):
        first, last = map(int, path.stem.split("-")[1:])
        found[first, last] = torch.load(path)["weight"].flatten().tolist()
    return found


@pytest.mark.parametrize("files", [2, 8])
def test_each_file_is_the_mean_of_the_steps_in_its_name(files):
    run(range(1, 204), saves=[203], files=files)
    assert len(means_in()) == files
    for (first, last), mean in means_in().items():
        assert mean == pytest.approx(PATH[first : last + 1].mean(0).tolist(), abs=1e-6)


def test_the_intervals_follow_each_other_up_to_the_last_step():
    run(range(1, 204), saves=[203])
    starts, ends = zip(*means_in(), strict=True)
    assert [start - 1 for start in starts[1:]] + [203] == list(ends)


def test_only_every_nth_step_counts():
    run(range(1, 101), saves=[100], every=4)
    for (first, last), mean in means_in().items():
        assert mean == pytest.approx(PATH[first + 3 : last + 1 : 4].mean(0).tolist(), abs=1e-6)


def test_a_save_leaves_the_means_the_last_iterate_and_at_most_two_more():
    run(range(1, 204), saves=[50, 100, 203], files=4)
    assert torch.equal(torch.load("means/step-000000203.pt")["weight"][0], PATH[203])
    assert len(list(Path("means").glob("*.pt"))) == 4 + 1
    assert len(list(Path("means/.resume").glob("*.pt"))) <= 2


def run_with_best(steps, best_steps):
    running, model = run([])
    for step in steps:
        running.update(at(step, model), step)
        if step % 50 == 0:
            running.save(model, max(best for best in best_steps if best <= step))
    running.close()
    return [path.name for path in Path("means/trainer-best").iterdir()]


@pytest.mark.parametrize("given", ["the folder", "a glob", "what a shell makes of a glob"])
def test_compare_keeps_a_best_checkpoint_that_is_older_than_every_mean(given):
    assert run_with_best(range(1, 401), [50, 100]) == ["step-000000100.pt"]
    assert min(means_in())[0] > 100
    batches = list(torch.randn(8, 4, 3, generator=torch.Generator().manual_seed(0)))

    def loss(model, batch):
        return (model(batch)[:, 0] - batch @ PATH[100]).square().mean()

    model = nn.Linear(3, 1, bias=False)
    listed = sorted(Path("means").glob("[!.]*"))
    inputs = {"the folder": "means", "a glob": "means/*.pt"}.get(given, listed)
    found = compare(inputs, model=model, loss=loss, batches=batches, output="best.pt")
    assert (found.unit, found.recommended.method) == ("step", "trainer-best")
    assert torch.equal(torch.load("best.pt")["weight"][0], PATH[100])
    with pytest.raises(ValueError, match="input"):
        average("means", output="means/trainer-best/step-000000100.pt", force=True)


@pytest.mark.filterwarnings("ignore:moved earlier files")
@pytest.mark.parametrize(("start", "kept"), [(351, [100]), (101, [100]), (51, []), (1, [])])
def test_a_run_that_goes_back_keeps_only_a_best_from_before(start, kept):
    run_with_best(range(1, 401), [50, 100])
    run([start])
    assert [int(path.stem[5:]) for path in Path("means").glob("trainer-best/*")] == kept
    assert Path("means/superseded/1/trainer-best/step-000000100.pt").exists()


def test_the_folder_keeps_the_latest_ema_and_both_sets_of_the_best():
    running, model = run([])
    ema = torch.optim.swa_utils.AveragedModel(model)
    for step in range(1, 111):
        running.update(at(step, model), step)
        ema.update_parameters(model)
        if step % 25 == 0:
            running.save(model, best_step=50, ema=ema)
    running.save(model)
    expected = {
        "trainer-ema/step-000000100.pt": PATH[1:101].mean(0),
        "trainer-best-ema/step-000000050.pt": PATH[1:51].mean(0),
        "trainer-best/step-000000050.pt": PATH[50],
    }
    kept = Path("means").glob("trainer-*/*")
    found = {"/".join(path.parts[1:]): torch.load(path)["weight"][0] for path in kept}
    torch.testing.assert_close(found, expected)

    batches = list(torch.randn(8, 4, 3, generator=torch.Generator().manual_seed(0)))
    for weights in expected.values():

        def loss(model, batch, weights=weights):
            return (model(batch)[:, 0] - batch @ weights).square().mean()

        comparison = compare("means", model=model, loss=loss, batches=batches)
        torch.testing.assert_close(comparison.result.state_dict["weight"][0], weights)
    assert comparison.budget == 12 + 2  # for the fourth baseline


def test_an_ema_of_another_model_is_refused():
    running, model = run(range(1, 11))
    with pytest.raises(ValueError, match=r"weights of ema .* another model"):
        running.save(model, ema=nn.Linear(3, 1))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(None, "doesn't exist"), ({"other": torch.ones(3)}, "lacks the model's weight")],
)
def test_a_best_that_is_not_of_the_model_is_refused(saved, cause):
    if saved:
        torch.save(saved, "best.pt")
    running, model = run([51])
    with pytest.raises(ValueError, match=cause):
        running.add_best(model, "best.pt")


@pytest.mark.filterwarnings("ignore:moved earlier files")
def test_an_added_best_is_copied_once_and_stays_until_another_run_starts():
    torch.save({"model": {"weight": PATH[:1]}, "step": 900}, "best.pt")
    for start in (1, 101, 51):
        running, model = run(range(start, 101 + start), saves=[50, 100])
        running.add_best(model, "best.pt")
        running.close()
        assert [path.name for path in Path("means/other-best").iterdir()] == ["1-best.pt"]
    assert not list(Path("means").glob("superseded/*/other-best"))
    run([1])
    assert not list(Path("means/other-best").iterdir())


def test_a_shell_glob_of_the_folder_passes_over_its_side_folders():
    run(range(1, 51), saves=[50])
    with pytest.warns(UserWarning, match="started again"):
        run(range(1, 101), saves=[100])
    expected = average("means").state_dict
    torch.testing.assert_close(average(sorted(Path("means").glob("[!.]*"))).state_dict, expected)


def test_saving_does_not_change_the_means():
    run(range(1, 101), saves=range(101), files=3, folder="often")
    run(range(1, 101), saves=[100], files=3)
    assert means_in("often") == means_in()


def test_bfloat16_weights_are_averaged_in_float32():
    run(range(1, 9), saves=[8], model=nn.Linear(3, 1, bias=False).bfloat16())
    assert means_in()[1, 8] == pytest.approx(
        PATH[1:9].bfloat16().float().mean(0).tolist(), abs=1e-6
    )


def test_only_what_trains_is_held_in_memory():
    model = nn.Linear(3, 1)
    model.bias.requires_grad_(False)
    assert list(run([1], model=model)[0]._means.accumulator.means) == ["weight"]


def test_a_layer_that_is_unfrozen_later_is_averaged_from_then_on():
    model = nn.Linear(3, 1).requires_grad_(False)
    model.bias.requires_grad_()
    running = RunningAverage("means", every=1)
    for step in range(1, 17):
        model.weight.requires_grad_(step > 8)
        running.update(at(max(step, 8), model), step)
    running.save(model)
    assert means_in()[9, 16] == pytest.approx(PATH[9:17].mean(0).tolist(), abs=1e-6)


def test_a_mask_with_infinities_stays_as_it_is():
    model = nn.Linear(3, 1)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    run(range(1, 9), saves=[8], model=model)
    assert torch.equal(torch.load("means/mean-000000001-000000008.pt")["mask"], model.mask)


@pytest.mark.parametrize(("steps", "every"), [(400, 1), (397, 1), (399, 4)])
def test_applied_gives_each_interval_the_weight_that_a_power_ema_gives_its_steps(steps, every):
    running, model = run(range(1, steps + 1), every=every, files=100)
    running.save(model)
    expected, before = np.zeros(3), 0
    for (_, last), mean in [*means_in().items(), ((None, steps), PATH[steps].tolist())]:
        expected += ((last / steps) ** (GAMMA + 1) - before) * np.array(mean)
        before = (last / steps) ** (GAMMA + 1)
    with running.applied(model):
        assert model.weight[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore:the average has a higher loss")
def test_the_uniform_loss_is_that_of_the_mean_over_steps_and_not_over_files():
    _, model = run(range(1, 204), saves=[203], files=4)
    (first, _), *_ = means_in()
    batches = list(torch.ones(4, 1, 3))
    result = average(
        "means", "latest", 2, model=model, batches=batches, loss=lambda m, b: m(b).sum()
    )
    assert result.losses["uniform"] == pytest.approx(PATH[first:204].mean(0).sum().item(), abs=1e-5)


def test_the_average_is_never_taken_for_the_live_weights():
    running, model = run(range(1, 21))
    with running.applied(model):
        with pytest.raises(ValueError, match=r"save\(\) needs the live weights"):
            running.save(model)
        with pytest.raises(ValueError, match=r"update\(\) needs the live weights"):
            running.update(model, 21)
        with pytest.raises(ValueError, match=r"applied\(\) needs the live"), running.applied(model):
            pass
    running.save(model)
    assert torch.equal(torch.load("means/step-000000020.pt")["weight"][0], PATH[20])


@pytest.mark.filterwarnings("ignore:.*first half of the run")
@pytest.mark.parametrize("name", ["module", "_orig_mod"])
def test_the_output_loads_into_a_model_with_a_part_that_is_named_like_a_wrapper(name):
    model = nn.ModuleDict({name: nn.Linear(3, 1), "net": nn.ModuleDict({name: nn.Linear(3, 1)})})
    for steps in (range(1, 21), range(21, 41)):  # the second is a resumed run
        running = RunningAverage("means", every=1)
        for step in steps:
            at(step, model[name])
            running.update(model, step)
        running.save(model)
    model.load_state_dict(average("means", "all").state_dict)
    assert model[name].weight[0].tolist() == pytest.approx(PATH[1:41].mean(0).tolist(), abs=1e-6)


def test_names_that_differ_only_by_a_wrappers_prefix_are_refused():
    model = nn.Linear(3, 1)
    model.module, model.other = nn.Linear(3, 1), nn.Identity()
    with pytest.raises(ValueError, match=r"module\.weight can't be told from weight"):
        run([1], model=model)


def test_a_run_that_never_saved_is_told_where_its_means_are():
    run(range(1, 21))[0].close()
    with pytest.raises(ValueError, match=r"never been saved.*sewa average means/.resume"):
        average("means")
    found = average("means/.resume", "all").state_dict["weight"][0]
    assert found.tolist() == pytest.approx(PATH[1:17].mean(0).tolist(), abs=1e-6)


def test_the_live_weights_come_back_even_after_an_error():
    running, model = run(range(1, 21))
    with pytest.raises(KeyError), running.applied(model):
        raise KeyError
    assert torch.equal(model.weight[0], PATH[20])


@pytest.fixture
def with_batchnorm():
    model, running = nn.BatchNorm1d(1, momentum=1), RunningAverage("means", every=1)
    for step in (1, 2, 3):
        model(torch.tensor([[step - 1.0], [step + 1.0]]))
        running.update(model, step)
    return running, model.eval()


def test_batchnorms_statistics_are_averaged_without_batches(with_batchnorm):
    running, model = with_batchnorm
    with running.applied(model):
        assert model.running_mean.item() == pytest.approx(2)


def test_batchnorms_statistics_are_recomputed_on_batches_and_then_restored(with_batchnorm):
    running, model = with_batchnorm
    with running.applied(model, batches=[torch.tensor([[6.0], [8.0]])], loss=lambda m, b: m(b)):
        assert model.running_mean.item() == pytest.approx(7)
    assert model.running_mean.item() == 3


class Killed(BaseException):
    pass


@pytest.mark.filterwarnings("ignore:moved earlier files")
def test_a_run_that_is_killed_at_any_change_to_its_folder_ends_with_the_same_means(monkeypatch):
    def train(folder, checkpoints):
        model, running = nn.Linear(3, 1, bias=False), RunningAverage(folder, files=2, every=2)
        for step in range(checkpoints[-1] + 1, 46):
            running.update(at(step, model), step)
            if step % 15 == 0:
                running.save(model)
                Path("nothing").replace("nothing")  # the trainer has yet to save
                checkpoints.append(step)

    def failing(function):
        def call(*arguments, **keywords):
            if next(changes) == moment:
                raise Killed
            return function(*arguments, **keywords)

        return call

    Path("nothing").touch()
    train("unbroken", [0])
    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for moment in itertools.count():
        changes, checkpoints = itertools.count(), [0]
        try:
            train(f"{moment}", checkpoints)
        except Killed:
            train(f"{moment}", checkpoints)
        else:
            break
        assert means_in(f"{moment}") == means_in("unbroken"), moment
    assert moment > 20


def test_a_loop_that_calls_every_other_step_resumes_exactly():
    run(range(2, 61, 2), saves=[60], folder="unbroken")
    run(range(2, 41, 2), saves=[30])
    run(range(32, 61, 2), saves=[60])
    assert means_in() == means_in("unbroken")


def test_going_back_to_train_otherwise_keeps_the_two_attempts_apart():
    run(range(1, 41), saves=[40])
    abandoned, model, running = (
        means_in(),
        nn.Linear(3, 1, bias=False),
        RunningAverage("means", 8, 1),
    )
    with pytest.warns(match="gone back to step 17"):
        for step in range(17, 41):
            running.update(at(step + 100, model), step)
    running.save(model)
    assert means_in("means/superseded/1") == abandoned
    assert means_in()[9, 16] == abandoned[9, 16]
    assert means_in()[33, 40] == pytest.approx(PATH[133:141].mean(0).tolist(), abs=1e-6)


def test_resuming_without_a_save_keeps_the_closed_means_and_says_what_is_missing():
    run(range(1, 21))
    with pytest.warns(match="lack the steps from 17"):
        run(range(21, 29), saves=[28])
    assert list(means_in()) == [(1, 8), (9, 16), (21, 28)]


def test_a_newer_format_is_refused():
    run([1, 2], saves=[2])
    note = Path("means/.resume/saved.json")
    note.write_text(note.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(ValueError, match="needs a newer sewa-bench"):
        run([3])


@pytest.mark.parametrize("setting", [{"files": 1}, {"files": 2.5}, {"every": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        RunningAverage("means", **setting)


def test_there_is_nothing_to_apply_before_the_first_update():
    with (
        pytest.raises(ValueError, match="call update"),
        RunningAverage("m").applied(nn.Linear(1, 1)),
    ):
        pass


def test_another_model_is_not_saved_as_the_last_iterate():
    with pytest.raises(ValueError, match="not the model"):
        run([1])[0].save(nn.Linear(3, 1, bias=False))


def test_the_plain_mean_of_the_files_is_that_of_their_steps():
    run(range(1, 204), saves=[203], files=4)
    first = min(means_in())[0]
    torch.testing.assert_close(
        average("means", "all").state_dict["weight"][0], PATH[first:204].mean(0)
    )


def test_a_blend_gives_the_last_iterate_its_share():
    run(range(1, 204), saves=[203], files=4)
    first = sorted(means_in())[-2][0]
    blend = average("means", "blend", K=3, weight=0.25).state_dict["weight"][0]
    torch.testing.assert_close(blend, 0.75 * PATH[203] + 0.25 * PATH[first:204].mean(0))


@pytest.mark.parametrize("steps", [200, 203])
def test_average_gives_what_applied_gave(steps):
    running, model = run(range(1, steps + 1), saves=[steps], every=4)
    with running.applied(model):
        torch.testing.assert_close(average("means").state_dict["weight"], model.weight.detach())


def test_a_power_ema_weighs_the_oldest_mean_by_its_own_steps():
    run(range(1, 401), saves=[400], files=2)
    weights = [last ** (GAMMA + 1) - (first - 1) ** (GAMMA + 1) for first, last in means_in()]
    expected = [weight / sum(weights) for weight in weights]
    assert average("means").coefficients.tolist() == pytest.approx([*expected, 0], abs=1e-4)


def compared(steps):
    _, model = run(range(1, steps + 1), saves=[steps])
    batches = list(torch.randn(20, 16, 3))
    comparison = compare(
        "means", model=model, batches=batches, loss=lambda m, b: m(b).square().mean()
    )
    return comparison, model


@pytest.mark.parametrize("steps", [5, 203])
def test_compare_takes_the_last_iterate_as_its_baseline(steps):
    comparison, _ = compared(steps)
    assert comparison.baseline.description == f"the last checkpoint (step {steps})"


def test_compare_names_a_window_by_its_steps():
    comparison, _ = compared(203)
    descriptions = [candidate.description for candidate in comparison.candidates]
    assert f"mean of steps {min(means_in())[0]} to 203" in descriptions

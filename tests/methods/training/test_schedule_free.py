import pytest
import pytorch_optimizer
import schedulefree
import torch
from torch import nn

from sewa.methods import Recorder, RunningAverage

OPTIMIZERS = {
    "schedulefree": lambda p: schedulefree.AdamWScheduleFree(p, 0.1),
    "its wrapper": lambda p: schedulefree.ScheduleFreeWrapper(torch.optim.SGD(p, 0.1)),
    "pytorch_optimizer": lambda p: pytorch_optimizer.ScheduleFreeAdamW(p, 0.1),
}


@pytest.fixture(params=OPTIMIZERS)
def train(request):
    def run(steps, after_step=lambda model, optimizer, step: None):
        torch.manual_seed(0)
        model = nn.Linear(3, 2, bias=False)
        optimizer = OPTIMIZERS[request.param](model.parameters())
        optimizer.train()
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            model(torch.randn(4, 3)).square().mean().backward()
            optimizer.step()
            after_step(model, optimizer, step)
        return model, optimizer

    return run


def evaluated(train, steps):
    model, optimizer = train(steps)
    optimizer.eval()
    return model.weight.detach()


def test_the_evaluated_point_is_recorded(train):
    recorder = Recorder("recorded")
    model, _ = train(5, lambda model, _, step: recorder.record(model, step))
    recorded = torch.load(recorder.paths[-1])["weight"]
    assert torch.equal(recorded, evaluated(train, 5))
    assert not torch.equal(recorded, model.weight)


def test_recording_leaves_training_as_it_is(train):
    recorder = Recorder("recorded")
    model, _ = train(5, lambda model, _, step: recorder.record(model, step))
    assert torch.equal(model.weight, train(5)[0].weight)


def test_the_evaluated_points_are_averaged(train):
    running = RunningAverage("means", every=1)
    running.save(train(4, lambda model, _, step: running.update(model, step))[0])
    expected = torch.stack([evaluated(train, steps) for steps in (1, 2, 3, 4)]).mean(0)
    torch.testing.assert_close(torch.load("means/mean-000000001-000000004.pt")["weight"], expected)


def test_switching_the_optimizers_mode_around_an_average_leaves_training_as_it_is(train):
    running = RunningAverage("means", every=1)

    def evaluate(model, optimizer, step):
        running.update(model, step)
        with running.applied(model):
            optimizer.eval()

    assert torch.equal(train(5, evaluate)[0].weight, train(5)[0].weight)


def test_a_schedule_free_optimizer_that_has_been_replaced_is_ignored(train):
    recorder = Recorder("recorded")
    model, _still_alive = train(5)
    successor = torch.optim.SGD(model.parameters(), 0.1)
    successor.step()
    recorder.record(model, 6)
    assert torch.equal(torch.load(recorder.paths[0])["weight"], model.weight)


def test_an_optimizer_that_is_given_needs_no_hook(train, monkeypatch):
    model, optimizer = train(5)
    monkeypatch.setattr("sewa.methods.training.schedule_free._stepped", {})
    Recorder("recorded", optimizer=optimizer).record(model, 5)
    assert torch.equal(torch.load("recorded/step-000000005.pt")["weight"], evaluated(train, 5))

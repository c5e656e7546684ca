import numpy as np
import pytest
import torch

from sewa.methods import RunningAverage
from sewa.methods.checkpoints.series import open_series
from sewa.methods.posthoc.candidates import describe


@pytest.mark.parametrize(
    ("coefficients", "words"),
    [
        ([0, 0, 0, 1], "the last checkpoint (step 400)"),
        ([0, 1, 0, 0], "the checkpoint (step 200)"),
        ([0, 0, 0.5, 0.5], "mean of the last 2 (steps 300 to 400)"),
        ([0.5, 0.5, 0, 0], "mean of 2 (steps 100 to 200)"),
        ([0, 0.5, 0, 0.5], "mean of 2 (steps 200 to 400)"),
        ([0, 0.1, 0.1, 0.8], "blend of 70% last and 30% mean of the last 3 (steps 200 to 400)"),
        ([0.1, 0.2, 0.3, 0.4], "weighted mean of the last 4 (steps 100 to 400)"),
        ([0, 0, 0.001, 0.999], "weighted mean of the last 2 (steps 300 to 400)"),
    ],
)
def test_a_mix_of_checkpoints_is_called_what_it_is(coefficients, words):
    states = [{"weight": torch.full((2,), float(i))} for i in range(4)]
    series = open_series(states, at_steps=[100, 200, 300, 400])
    assert describe(np.array(coefficients, float), series) == words


def test_a_mix_of_interval_means_is_called_by_its_steps():
    model = torch.nn.Linear(2, 1)
    running = RunningAverage("means", every=1)
    for step in range(1, 21):
        model.bias.data.fill_(step)
        running.update(model, step)
    running.save(model)
    series = open_series("means")
    assert series.steps.tolist() == [8, 16, 20, 20]

    by_length = np.array([0, 8, 4, 0]) / 12
    last = np.array([0, 0, 0, 1])
    assert describe(by_length, series) == "mean of steps 9 to 20"
    blend = "blend of 75% last and 25% mean of steps 9 to 20"
    assert describe(0.25 * by_length + 0.75 * last, series) == blend
    assert describe(np.array([0, 0.5, 0.5, 0]), series) == "weighted mean of steps 9 to 20"

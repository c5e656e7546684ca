from dataclasses import replace

from made_up import view

from sewa.bench.records.resampling import resampled
from sewa.bench.spec.experiment import Lookalike, Published


def test_resampling_goes_through_every_study_of_three_seeds():
    printed = [Published({"method": m}, "return", v) for m, v in {"x": 2, "y": 1, "z": 0}.items()]
    data = view({"x": [0, 0, 0, 9], "y": [1] * 4, "z": [0, 0, 6, 0]}, published=printed)
    asked = replace(data.experiment, lookalike=Lookalike("return", "x", ("y", "z")))
    ours, paper = resampled(replace(data, experiment=asked))
    assert (ours.overall.tolist(), ours.tasks_won.tolist()) == ([-2, 2, 1, 1], [0, 1, 1, 1])
    assert (paper.overall.tolist(), paper.tasks_won.tolist()) == ([1], [1])

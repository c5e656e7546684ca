from dataclasses import dataclass, replace
from pathlib import Path

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.records.loading import load_views
from sewa.bench.spec.claims import Beats, Claim


def test_a_folder_opens_without_the_code_that_declared_it(sewa, inline, no_figures, monkeypatch):
    @dataclass(frozen=True)
    class Crushes(Beats):
        pass

    claims = (*EXPERIMENTS["table2"].claims, Claim("Mine", "ours", (Crushes({}, {}, "loss"),)))
    mine = replace(EXPERIMENTS["table2"], name="mine", title="My study", claims=claims)
    with monkeypatch.context() as patch:
        patch.setitem(EXPERIMENTS, "mine", mine)
        sewa("reproduce mine --scale smoke --seeds 1 --tasks hopper-medium --methods sgd")
    (view,) = load_views(Path("results/local/mine"))
    assert (view.experiment.title, view.experiment.claims) == ("My study", claims[:-1])
    assert view.experiment.notes[-1] == "Not judged, as its comparison is a plug-in: Mine."

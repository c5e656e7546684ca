"""A newcomer's method beside committed rivals, and the studies that a researcher starts with."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import view

from sewa.bench import Experiment, Tuning, load_results
from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import checked_variants, sketch
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.plan.tuning import development
from sewa.bench.records.loading import load_views
from sewa.bench.report.figures.lines import lines
from sewa.bench.report.ranking import ranking
from sewa.bench.report.sheet import latex_text
from sewa.bench.report.summaries import cost
from sewa.bench.run import rivals
from sewa.bench.spec.metrics import METRICS

BOARD = Experiment(
    "leaderboard-d4rl",
    "A small leaderboard",
    ("hopper-medium",),
    ("sgd", "lawa", "decay"),
    default_scale="smoke",
    tuning=Tuning({"lawa.K": (5, 10)}, seeds=1, budget=4),
    ranked_by=("loss", "score"),
)
MINE = """
from dataclasses import dataclass
from sewa.methods.lawa import LAWA

@dataclass(frozen=True)
class Mine(LAWA):
    paper = "Mine, 2027"
    grid = {"K": (5, 10)}
"""


@pytest.fixture
def committed(sewa, inline, no_figures, monkeypatch):
    monkeypatch.setitem(EXPERIMENTS, BOARD.name, BOARD)
    monkeypatch.setattr(rivals, "COMMITTED", Path("committed").resolve())
    sewa("reproduce leaderboard-d4rl --out committed")
    monkeypatch.setenv("SEWA_CACHE", str(Path("another-machine").resolve()))
    Path("my.py").write_text(MINE)
    inline.clear()


def computed(jobs):
    return {item.method for job in jobs for item in job.items}


def test_a_copy_of_a_rival_runs_alone_and_shares_its_place(sewa, committed, inline):
    assert "Ranking" in sewa("reproduce leaderboard-d4rl --methods my.py:Mine").out
    assert computed(inline) == {"sgd", "my.py:Mine"}
    (table,) = Path("results/local").rglob("*-ranking.csv")
    rows = {row.pop("method"): row for row in csv.DictReader(table.read_text().splitlines())}
    assert rows["Mine"] == rows["LAWA"] | {"paper": "Mine, 2027"}
    assert [row["group"] for row in rows.values()][-1] == "changes training"
    assert "Mine, 2027" in table.with_suffix(".tex").read_text()


def test_a_dry_run_counts_only_the_newcomer(sewa, committed):
    out = sewa("reproduce leaderboard-d4rl --methods my.py:Mine --dry-run").out
    sizes = re.findall(r"hopper-medium +[\d,]+ +(\d+) +(\d+) ", out)
    assert sizes == [("1", "2"), ("3", "3")]  # jobs and evaluations: of its tuning, and of its run


def test_a_machine_with_other_numbers_says_so_and_runs_the_rivals(sewa, committed, inline):
    file = Path("committed/leaderboard-d4rl/records.jsonl")
    records = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(one | {"episodes": [0.0]}) + "\n" for one in records))
    assert "the rivals run here too" in sewa("reproduce leaderboard-d4rl --methods my.py:Mine").err
    assert computed(inline) == {"sgd", "lawa", "decay", "my.py:Mine"}


def test_a_newcomer_gets_no_more_settings_than_the_rivals(sewa, committed):
    Path("more.py").write_text(MINE.replace("(5, 10)", "(1, 2, 3, 4, 5)"))
    error = sewa("reproduce leaderboard-d4rl --methods more.py:Mine", fails=True).err
    assert "would try 5 settings; each gets 4" in error


@pytest.mark.parametrize("grid", [{}, {"lawa.K": (2, 4)}])
def test_a_study_tunes_a_method_on_its_own_grid(sewa, inline, no_figures, records, grid):
    study = f"""
from sewa.bench import Experiment, Tuning, named
STUDY = Experiment("mine", "Mine", ("hopper-medium",), ("sgd", "lawa", named(Mine)), seeds=1,
                   default_scale="smoke", tuning=Tuning({grid}, seeds=1))
"""
    Path("my.py").write_text(MINE + study)
    sewa("reproduce my.py:STUDY")
    tried = [one for one in records() if one["seed"] == 100 and one["method"] == "my.py:Mine"]
    assert {record["params"]["K"] for record in tried} == {5, 10}


def test_a_small_difference_is_not_printed_as_zero():
    assert METRICS["return"].format_difference(-0.24, 0.41) == "-0.24 ± 0.41"
    assert METRICS["return"].format_difference(-0.24, 12.3) == "-0 ± 12"


def test_greek_letters_become_commands_that_pdflatex_knows():
    assert latex_text("β = λ_1") == r"$\beta$ = $\lambda$\_1"


def test_methods_that_the_data_cannot_tell_apart_share_a_place():
    noise = np.array([0, 1, -1, 0.5, -0.5])
    made = view({"sgd": 0 * noise, "a": 10 + noise, "b": 10.1 - noise, "c": 5 + noise})
    made = replace(made, experiment=replace(made.experiment, ranked_by=("return",)))
    places = {row["method"]: (row["place"], row["behind"]) for row in ranking(made).numbers}
    assert places == {"b": (1, ""), "a": (1, ""), "c": (3, "a; b"), "SGD": (4, "a; b; c")}


def test_each_rival_with_settings_tries_four_and_names_its_paper():
    board = EXPERIMENTS["leaderboard-d4rl"]
    (request,) = Options(tasks="hopper-medium").requests(board)
    methods = [method for _, method, _ in checked_variants(development(request))]
    untuned = {method for method in methods if methods.count(method) != 4}
    assert untuned == {"sgd", "best", "search-single"}
    assert set(board.methods) - board.papers.keys() == {"sgd"}


def test_a_sweep_shows_every_axis_and_each_difference_from_the_default(sewa, inline, no_figures):
    grid = "--grid t=0.5,1.0 --grid M=1,2 --grid k=50,100 --grid max_iteration=2,10"
    out = sewa("sweep hopper-medium --scale smoke --seeds 2", grid).out
    assert out.count("Each method minus SeWA, t = 1.0, M = 1, k = 100, max_iteration = 10") == 2
    (swept,) = load_views(Path("results/local/sweep-hopper-medium-t-M-k-max_iteration"))
    assert [figure.metric for figure in swept.experiment.figures] == ["return", "loss"]
    panels = lines(swept, swept.experiment.figures[1]).axes
    assert (len(panels), len({axes.get_ylim() for axes in panels})) == (16, 2)


def test_behaviour_cloning_joins_other_tasks_at_medium_scale():
    (request,) = Options(scale="medium", methods="sgd").requests(ad_hoc("hopper-medium,agnews"))
    (paper,) = Options(scale="paper", methods="sgd").requests(ad_hoc("hopper-medium"))
    assert sketch(request)[0].item.key == sketch(paper)[0].item.key


def test_a_dry_run_plans_only_what_is_missing(sewa, inline, no_figures):
    run = "run hopper-medium --scale smoke --methods sgd --seeds"
    sewa(run, "2")
    assert "everything is recorded" in sewa(run, "2 --dry-run").out
    assert "In all 1 jobs" in sewa(run, "3 --dry-run").out


def test_a_method_that_lacks_a_task_has_no_mean_cost(sewa, inline, no_figures):
    tasks = "hopper-medium,walker2d-medium"
    sewa(f"run {tasks} --scale smoke --seeds 1 --methods sgd,lawa")
    (made,) = load_views(next(Path("results/local").iterdir()))
    records = [r for r in made.records if (r["method"], r["task"]) != ("lawa", "hopper-medium")]
    sgd, lawa = cost(replace(made, records=records)).rows
    assert all(entry.text for entry in sgd) and not any(entry.text for entry in lawa[1:])


def test_the_documented_entry_treats_layers_differently(sewa, follow, inline, no_figures):
    follow(Path(__file__).parents[2] / "docs/leaderboard.md", run=False)
    same = "per_layer.py:LayerEMA:decay=0.9:last_decay=0.9"
    methods = f"ema:K=1,{same},per_layer.py:LayerEMA:decay=0.9"
    sewa("run hopper-medium --scale smoke --seeds 1 --methods", methods)
    losses = load_results("results/local").set_index("method").loss
    assert losses[same] == pytest.approx(losses["ema:K=1"], rel=1e-4)
    assert losses["per_layer.py:LayerEMA:decay=0.9"] != losses[same]

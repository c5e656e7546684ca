"""A researcher's own study, from its file to a table for a paper."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from sewa.bench import load_export, load_results
from sewa.tasks.storage import cache_folder

pytestmark = pytest.mark.usefixtures("inline")
EXAMPLE = Path(__file__).parents[2] / "examples/recency.py"
STUDY = """
from sewa.bench import Experiment, Tuning
STUDY = Experiment("mine", "My 100% study_1", ("gpt",), ("sgd", "lawa"), seeds=2,
                   default_scale="smoke", tuning=Tuning({"K": (1, 5, 30), "lr": (0.003, 0.03)}))
"""


def table(pattern):
    (path,) = Path("results/local").glob(f"*/*-{pattern}.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_example_ends_in_a_table_a_figure_and_a_report_of_its_own(sewa):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    shutil.copy(EXAMPLE, "recency.py")
    quick = "--scale smoke --seeds 3 --set newton.rank=4 --set newton.gradient_batches=1"
    out = sewa("reproduce recency.py:STUDY", quick, "--set rounds=1 --set episodes=1").out
    assert "Recency has the lowest loss" in out.split("\n\n")[-2]
    tried = {row["method"]: row["settings tried"] for row in table("tuning")}
    assert tried == dict.fromkeys(("LAWA", "Power EMA", "Newton (ours)", "Recency"), "3")
    assert {".tex", ".pdf", ".png"} <= {path.suffix for path in Path().glob("results/*/recency/*")}
    Path("recency.py").unlink()
    sewa("report")
    front = Path("results/local/README.md").read_text()
    assert "Recency has the lowest loss" in front
    assert "not run" not in front
    assert "table2" not in front


def test_tuning_picks_on_validation_data_and_other_seeds(sewa, no_figures):
    Path("mine.py").write_text(STUDY)
    sewa("reproduce mine.py:STUDY")
    results = load_results()
    tried = results[results.development]
    reported = results[~results.development]
    assert (set(tried.seed), set(reported.seed), len(reported)) == ({100, 101}, {0, 1}, 4)
    best = tried[tried.method == "lawa"].groupby(["K", "lr"]).validation_loss.mean().idxmin()
    lawa = reported[reported.method == "lawa"]
    assert set(zip(lawa.K, lawa.lr, strict=True)) == {best}
    assert [row["settings tried"] for row in table("tuning")] == ["2", "6"]


def test_a_study_refuses_the_seeds_that_it_tunes_on(sewa):
    Path("mine.py").write_text(STUDY)
    assert "it tunes on them" in sewa("reproduce mine.py:STUDY --seeds 99-100", fails=True).err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('("gpt",)', '("gpt")', "tasks must be a tuple"),
        ('"mine"', '"table2"', "is taken"),
        ('"mine"', '"../up"', "names a folder"),
        ("0.03)}", '0.03)}, metric="loss"', "may use test data"),
        ('"K"', '"Kay"', "unknown setting"),
        ("STUDY =", "STUDY = 1; _ =", "not a sewa.bench.Experiment"),
    ],
)
def test_a_slip_in_a_study_is_named_before_any_training(sewa, inline, old, new, cause):
    Path("mine.py").write_text(STUDY.replace(old, new))
    assert cause in sewa("reproduce mine.py:STUDY", fails=True).err
    assert not inline


def test_one_run_takes_several_tasks(sewa, no_figures):
    sewa("run gpt,twins-convex --scale smoke --seeds 1 --methods sgd,lawa")
    assert load_results().groupby("task").size().to_dict() == {"gpt": 2, "twins-convex": 2}


@pytest.mark.parametrize(
    ("task", "method", "name"),
    [("gpt", "settle", "a.safetensors"), ("cifar10-vgg", "sewa", "a.pt")],
)
def test_exported_weights_give_the_recorded_score(sewa, records, no_figures, task, method, name):
    sewa(f"run {task} --scale smoke --seeds 3-3 --methods {method}")
    shutil.rmtree(cache_folder())
    command = f"export results/local --task {task} --method {method} -o {name} --seed"
    assert "no current record" in sewa(command, "4", fails=True).err
    sewa(command, "3")
    loaded, model = load_export(name)
    assert loaded.evaluate(model, 3).metrics == pytest.approx(records()[0]["metrics"], rel=1e-6)
    assert "--force" in sewa(command, "3", fails=True).err


def test_export_asks_which_point_of_a_sweep(sewa, no_figures):
    sewa("sweep gpt --scale smoke --seeds 1 --methods lawa --grid K=2,5")
    command = "export results/local --task gpt --method lawa -o a.pt"
    assert "--at K=2|5" in sewa(command, fails=True).err
    loss = load_results().set_index("K").loss[5]
    assert f"loss: {loss:g}, recorded as {loss:g}" in sewa(command, "--at K=5").out


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_each_table_is_a_latex_file_that_compiles(sewa, no_figures):
    Path("mine.py").write_text(STUDY)
    sewa("reproduce mine.py:STUDY --set weight_decay=0")
    sewa("reproduce table2 --scale smoke --seeds 2 --tasks hopper-medium")
    files = [path.with_suffix(".tex") for path in Path().glob("results/*/*/*.csv")]
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + r"\ref{tab:table2-return} \ref{tab:mine-tuning}"
        + "".join(rf"\input{{{path}}}\clearpage" for path in files)
        + r"\end{document}"
    )
    for _ in range(2):
        log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert not [word for word in ("undefined", "multiply", "Overfull") if word in log]
    assert all(path.read_text().count(r"\label") == 1 for path in files)
    assert not any("-set-" in path.read_text() for path in files)

import csv
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report import drawing, trial_figures
from sewa.bench.report.findings import Findings
from sewa.bench.report.sheet import Entry, Sheet
from sewa.bench.report.style import RC
from sewa.bench.report.tracking import choose_mode
from sewa.tasks.base import DataInfo
from sewa.tasks.storage import cache_folder

TABLE = "reproduce table2 --scale smoke --seeds 3 --tasks hopper-medium --out out"
FOLDER = Path("out/table2")
RESULTS = Path(__file__).parents[2] / "results"


def table(name):
    with (FOLDER / f"smoke-builtin-v1-{name}.csv").open() as file:
        return list(csv.DictReader(file))


def test_tables_are_a_function_of_the_records(sewa, inline, records):
    sewa(TABLE)
    ours, lawa = (
        [r["metrics"]["return"] for r in records("out") if r["method"] == m]
        for m in ("sewa", "lawa")
    )
    (means,), (paired,) = table("return"), table("return-paired")
    assert float(means["SeWA"]) == pytest.approx(np.mean(ours))
    assert float(means["SeWA (paper)"]) == pytest.approx(1361, abs=1)
    low, high = stats.ttest_rel(ours, lawa).confidence_interval()
    assert float(paired["LAWA (95% half-width)"]) == pytest.approx((high - low) / 2, rel=1e-3)

    made = {path: path.read_bytes() for path in FOLDER.glob("smoke*")}
    assert {path.suffix for path in made} == {".md", ".csv", ".tex", ".png", ".pdf"}
    for path in made:
        path.unlink()
    shutil.rmtree(cache_folder())
    sewa("report out")
    assert {path: path.read_bytes() for path in made} == made
    assert (
        "http" not in Path("out/report.html").read_text().replace("base64,", " ").split("<img")[0]
    )

    written = {path: path.stat().st_mtime_ns for path in made}
    sewa("report out")
    assert {path: path.stat().st_mtime_ns for path in made} == written
    sewa("report out --check")
    page = FOLDER / "smoke-builtin-v1.md"
    without_records = shutil.copy(page, FOLDER / "smoke-builtin-v0.md")
    assert without_records.name in sewa("report out --check", fails=True).err
    without_records.unlink()
    page.write_text(page.read_text().replace("not run", "supported"))
    assert page.name in sewa("report out --check", fails=True).err
    edited = FOLDER / "records.jsonl"
    edited.write_text(edited.read_text().replace('"return":', '"return":1', 1))
    assert "differences-return.png" in sewa("report out --check", fails=True).err


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("sweep twins-convex --grid t=0.5,1 --grid rank=2,full", 1),
        ("reproduce table1", 2),
        ("reproduce figure1 --tasks hopper-medium", 1),
        ("reproduce leaderboard --tasks agnews --methods sgd,sewa", 1),
    ],
)
def test_each_kind_of_figure_is_drawn(sewa, inline, command, figures):
    sewa(command, "--scale smoke --seeds 2")
    assert len([path for path in Path().rglob("*.png") if path.stat().st_size > 4000]) == figures


def test_a_png_file_shows_what_was_drawn():
    def paint():
        canvas = Figure(figsize=(4, 3))
        axes = canvas.subplots()
        for slope in range(8):
            axes.plot([0, 1], [0, slope])
            axes.fill_between([0, 1], [0, slope - 1], [0, slope + 1], alpha=0.15)
        return drawn.setdefault("canvas", canvas)

    drawn = {}
    drawing.save(paint, "", png := Path("figure.png"), "a-mark")
    with matplotlib.rc_context(RC):
        drawn["canvas"].savefig("exact.png", dpi=drawn["canvas"].dpi)
    ours, exact = (np.asarray(Image.open(p).convert("RGB"), int) for p in (png, "exact.png"))
    assert np.abs(ours - exact).max() < 24
    assert ours[0, 0].tolist() == [255, 255, 255]
    assert png.stat().st_size < Path("exact.png").stat().st_size / 2
    assert drawing.carries(png, "a-mark")


def test_records_saved_on_windows_open_and_damaged_ones_are_named(sewa, inline, no_figures):
    sewa(TABLE, "--methods sgd")
    before, path = table("return"), FOLDER / "records.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    sewa(TABLE, "--methods sgd")
    assert table("return") == before
    path.write_bytes(damaged := path.read_bytes()[:-20])
    assert "line 3" in sewa(TABLE, fails=True).err
    assert path.read_bytes() == damaged


def test_users_text_stays_text():
    text = r"=<b>a_b|50%&\x"
    sheet = Sheet("", text, text, [text], [[Entry(text)]], numbers=[{"name": text, "x": -1.0}])
    assert "<b>" not in sheet.html() + sheet.markdown()
    assert r"\|" in sheet.markdown()
    assert r"a\_b\textbar{}50\%\&\textbackslash{}x" in sheet.latex()
    assert sheet.csv().splitlines()[1] == f"'{text},-1.0"


@pytest.fixture
def wandb_home(monkeypatch):
    """W&B's settings, login and server all lie in this test's folder or on loopback."""
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(Path("wandb-home").resolve()))
    monkeypatch.setenv("NETRC", "netrc")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("WANDB_BASE_URL", f"http://{host}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield lambda: Path("netrc").write_text(f"machine {host} login user password {'0' * 40}")


def set_mode(folder, mode):
    """As `wandb offline` and `wandb disabled` do."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "settings").write_text(f"[default]\nmode = {mode}\n")


def test_wandb_is_online_only_if_logged_in_and_not_opted_out(wandb_home, monkeypatch):
    assert choose_mode() == "offline"
    wandb_home()
    assert choose_mode() == "online"
    for folder, mode in {"wandb-home": "disabled", "wandb": "offline"}.items():
        set_mode(folder, mode)
        assert choose_mode() == mode
    monkeypatch.setenv("WANDB_MODE", "online")
    assert choose_mode() == "online"


@pytest.mark.parametrize("name", [".netrc", "_netrc"])
def test_wandb_finds_a_login_that_others_can_read(wandb_home, monkeypatch, name):
    wandb_home()
    monkeypatch.delenv("NETRC")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("netrc").rename(name).chmod(0o644)
    assert choose_mode() == "online"


def test_a_wandb_that_never_finishes_is_given_up_on(
    sewa, inline, no_figures, wandb_home, monkeypatch
):
    Path("stuck").mkdir()
    Path("stuck/sitecustomize.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", "stuck")
    monkeypatch.setenv("SEWA_WANDB_SECONDS", "0.2")
    assert "W&B failed (not done in 0.2 s" in sewa(TABLE, "--methods sgd").err


def test_the_offline_wandb_run_holds_the_tables_and_curves(sewa, inline, no_figures, wandb_home):
    wandb_home()
    set_mode("wandb", "offline")
    assert "W&B: offline" in sewa(TABLE).out
    (run,) = FOLDER.glob("wandb/offline-run-*")
    (stored,) = run.glob("files/media/table/tables/return_*.json")
    stored = json.loads(stored.read_text())
    assert stored["data"][0][stored["columns"].index("SeWA")] == float(table("return")[0]["SeWA"])

    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", run]
    logged = subprocess.check_output(command, text=True)
    assert logged.count("curves/hopper-medium/sgd/training_loss") >= 40


def test_the_findings_count_the_tasks_as_a_paired_t_test_does():
    committed = RESULTS / "table2"
    (view,) = (one for one in load_views(committed) if "builtin-v1" in one.data)
    returns = load_results(committed).query("data == 'builtin-v1'")
    returns = returns.pivot(index="seed", columns=["method", "task"], values="return")
    answers = list(Findings([view]).answers().values())
    for answer, (own, base) in zip(answers, [("lawa", "sgd"), ("sewa", "lawa")], strict=False):
        low, high = stats.ttest_rel(returns[own], returns[base]).confidence_interval()
        gains = 100 * (returns[own].mean() / returns[base].mean() - 1)
        assert f"better on {sum(low > 0)} of 6 tasks" in answer
        assert f"worse on {sum(high < 0)}" in answer
        assert f"median gain is {gains.median():+.1f}%" in answer
    assert answers[2].startswith("Not measured")


def test_a_control_shows_unsteadiness_only_where_it_changes_training():
    def ticks(name):
        (view,) = load_views(RESULTS / name)
        (axes,) = trial_figures.gains(view, view.experiment.figures[0]).axes
        return [tick.get_text() for tick in axes.get_xticklabels()]

    loss = load_results(RESULTS / "trial-rates").pivot_table("loss", "lr", "method")
    factors = loss["sgd"] / loss["lawa"]
    assert ticks("trial-rates") == [f"{lr:g}\n×{factor:.2f}" for lr, factor in factors.items()]
    assert ticks("trial-planted") == ["0", "0.1", "0.3"]


def test_a_run_that_adds_a_data_set_leaves_no_page_under_the_old_name(sewa, inline, monkeypatch):
    def named(task):
        return DataInfo(task.corpus.name, task.corpus.name, "generated", "made up")

    monkeypatch.setattr("sewa.tasks.supervised.Supervised.describe_data", named)
    quick = "reproduce slrla --scale smoke --seeds 1 --methods sgd --out out --tasks"
    sewa(quick, "cifar10-wrn")
    (page,) = Path("out/slrla").glob("*.md")
    notes = page.with_name(f"{page.stem}-notes.txt")
    notes.write_text("mine")
    sewa(quick, "cifar100-wrn")
    assert list(page.parent.glob("*.md")) == [page.with_stem("smoke-cifar10-cifar100")]
    left = {path for path in page.parent.glob("smoke*") if "cifar100" not in path.name}
    assert left == {notes}

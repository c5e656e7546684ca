import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sewa.bench.report.sheet import Entry, Sheet
from sewa.bench.report.tracking import choose_mode
from sewa.tasks.storage import cache_folder

TABLE = "reproduce table2 --scale smoke --seeds 3 --tasks hopper-medium --out out"
FOLDER = Path("out/table2")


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

    sewa("report out --check")
    page = FOLDER / "smoke-builtin-v1.md"
    without_records = shutil.copy(page, FOLDER / "smoke-builtin-v0.md")
    assert without_records.name in sewa("report out --check", fails=True).err
    without_records.unlink()
    page.write_text(page.read_text().replace("not run", "supported"))
    assert page.name in sewa("report out --check", fails=True).err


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


def test_wandb_is_offline_unless_logged_in(monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", "netrc")
    assert choose_mode() == "offline"
    Path("netrc").write_text("machine api.wandb.ai login user password none")
    assert choose_mode() == "online"


def test_the_offline_wandb_run_holds_the_tables_and_curves(sewa, inline, records, monkeypatch):
    sewa(TABLE)
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(Path("wandb-home").resolve()))
    subprocess.run([sys.executable, "-m", "sewa.bench", "publish", "out"], check=True)
    (run,) = FOLDER.glob("wandb/offline-run-*")
    (stored,) = run.glob("files/media/table/tables/return_*.json")
    stored = json.loads(stored.read_text())
    assert stored["data"][0][stored["columns"].index("SeWA")] == float(table("return")[0]["SeWA"])

    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", run]
    logged = subprocess.check_output(command, text=True)
    assert logged.count("curves/hopper-medium/sgd/training_loss") >= 40

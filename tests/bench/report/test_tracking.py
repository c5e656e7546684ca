import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sewa.bench.report.tracking import choose_mode

TABLE = "reproduce table2 --scale smoke --seeds 3 --tasks hopper-medium --out out"
FOLDER = Path("out/table2")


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


def test_wandb_is_offline_without_a_login(wandb_home):
    assert choose_mode() == "offline"


def test_wandb_is_online_with_a_login(wandb_home):
    wandb_home()
    assert choose_mode() == "online"


def test_wandb_follows_the_folders_setting_before_the_users(wandb_home):
    wandb_home()
    set_mode("wandb-home", "disabled")
    assert choose_mode() == "disabled"
    set_mode("wandb", "offline")
    assert choose_mode() == "offline"


def test_wandb_follows_the_environment_before_any_setting(wandb_home, monkeypatch):
    wandb_home()
    set_mode("wandb-home", "disabled")
    set_mode("wandb", "offline")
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
    (means,) = csv.DictReader((FOLDER / "smoke-builtin-v2-return.csv").read_text().splitlines())
    assert stored["data"][0][stored["columns"].index("SeWA")] == float(means["SeWA"])

    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", run]
    logged = subprocess.check_output(command, text=True)
    assert logged.count("curves/hopper-medium/sgd/training_loss") >= 40


def test_publishing_gives_each_cell_a_run_and_a_second_time_adds_none(
    sewa, inline, no_figures, wandb_home, monkeypatch
):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    sewa("sweep hopper-medium --scale smoke --seeds 1 --grid t=0.5 --out out")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for _ in range(2):
        sewa("publish out")
    runs = list(Path("out").glob("*/wandb/offline-run-*"))
    assert len(runs) == 4  # the page, the setting, the default and the last checkpoint

    (table,) = Path("out").rglob("media/table/tables/records_*.json")
    stored = json.loads(table.read_text())
    rows = [dict(zip(stored["columns"], row, strict=True)) for row in stored["data"]]
    (swept,) = [row for row in rows if row["method"] == "sewa"]
    assert (len(rows), swept["t"], swept["seed"]) == (3, 0.5, 0)

    inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json"]
    logs = [subprocess.check_output([*inspect, run], text=True) for run in runs]
    (cell,) = [" ".join(log.split()) for log in logs if "hopper-medium sewa t=0.5 seed 0" in log]
    for key in ("task", "method", "seed", "t", "M", "scale", "data", "commit", "return"):
        assert f'"{key}"' in cell
    assert '"training_loss"' in cell and "sweep-hopper-medium-t" in cell

"""Mirrors records in Weights & Biases: a run per view, in the mode that W&B's own settings give."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..records.views import View
from .pages import Page

DEFAULT_SECONDS = 120


def choose_mode() -> str:
    """The mode that W&B would run in, or "offline" if nobody is logged in.

    `wandb offline`, `wandb disabled` and WANDB_MODE all count.
    """
    import wandb
    from wandb.sdk.lib import wbauth

    # As wandb.init reads them, but without starting W&B's service.
    settings = wandb.Settings()
    folder = os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb"
    settings.settings_system = str(Path(folder).expanduser() / "settings")
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    if settings.mode != "online" or settings.api_key or settings.identity_token_file:
        return settings.mode
    return "online" if wbauth.read_netrc_auth(host=settings.base_url) else "offline"


def publish(page: Page) -> str:
    """Upload a page as one run, and return where it went.

    W&B retries for ever, so it gets a process of its own and a time limit.
    """
    if os.environ.get("WANDB_MODE") == "disabled":
        return "disabled"
    seconds = float(os.environ.get("SEWA_WANDB_SECONDS", DEFAULT_SECONDS))
    with tempfile.TemporaryDirectory() as scratch:
        page_file = Path(scratch, "page")
        page_file.write_bytes(pickle.dumps(page))
        _upload_in_a_process(page_file, Path(scratch, "log"), seconds)
        return page_file.with_suffix(".place").read_text("utf-8")


def _upload_in_a_process(page_file: Path, log: Path, seconds: float) -> None:
    environment = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"} | dict(os.environ)
    with log.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, page_file],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"not done in {seconds:g} s; see SEWA_WANDB_SECONDS") from None
    finally:
        if child.poll() is None:
            _kill(child)
    if child.returncode:
        lines = log.read_text(errors="replace").splitlines() or ["no answer"]
        raise OSError(lines[-1])


def _kill(child: subprocess.Popen[bytes]) -> None:
    if os.name == "posix":
        os.killpg(child.pid, signal.SIGKILL)  # with W&B's service, which it started
    else:
        child.kill()
    child.wait()


def _upload(page: Page) -> str:
    mode: Any = choose_mode()
    if mode == "disabled":
        return "disabled"
    import wandb

    view = page.view
    quiet = wandb.Settings(
        silent=True, console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True
    )
    with wandb.init(
        project=wandb.setup().settings.project or "sewa-bench",
        name=f"{view.experiment.name}-{view.name}",
        group=view.experiment.name,
        config={"scale": view.scale, "data": view.data, "overrides": view.overrides},
        dir=page.folder,
        mode=mode,
        settings=quiet,
    ) as run:
        run.define_metric("curves/*", step_metric="training_step")
        for step, values in sorted(_curves(view).items()):
            run.log({"training_step": step, **values})
        run.log(_tables_and_figures(page))
        return run.url or f"offline, in {page.folder / 'wandb'}"


def _tables_and_figures(page: Page) -> dict[str, Any]:
    import wandb

    media: dict[str, Any] = {}
    for sheet in [*page.tables, *page.claims]:
        columns: list[Any] = sheet.number_columns
        rows: Any = [[row.get(name) for name in columns] for row in sheet.numbers]
        media[f"tables/{sheet.name}"] = wandb.Table(columns, rows)
    for name in page.figures:
        if (page.folder / name).exists():
            short = name.removeprefix(f"{page.view.name}-").removesuffix(".png")
            media[f"figures/{short}"] = wandb.Image(str(page.folder / name))
    return media


def _curves(view: View) -> dict[int, dict[str, float]]:
    """By step, the mean over seeds of each training loss and of each reported metric."""
    samples = defaultdict(list)
    for run in view.curves:
        for step, loss in run["curve"]:
            samples[step, f"curves/{run['task']}/{run['trajectory']}/training_loss"].append(loss)
    for record in view.records:
        point = "".join(f",{axis}={value}" for axis, value in record["point"].items())
        for metric, value in record["metrics"].items():
            name = f"curves/{record['task']}/{record['method']}{point}/{metric}"
            samples[record["step"], name].append(value)
    curves = defaultdict(dict)
    for (step, name), values in samples.items():
        curves[step][name] = float(np.mean(values))
    return curves


if __name__ == "__main__":
    handed_over = Path(sys.argv[1])
    place = _upload(pickle.loads(handed_over.read_bytes()))
    handed_over.with_suffix(".place").write_text(place, "utf-8")

"""Mirrors records in Weights & Biases: a run for each page, and one for each of its cells."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...tasks.storage import digest
from ..records.record import Record
from ..records.views import View
from ..spec.values import assignments_text
from .pages import Page

DEFAULT_SECONDS = 120  # for each run
LONGEST_NAME = 128  # W&B's limit
MOST_CELLS = 300  # a page with more gets only its own run

ByCell = Literal["always", "if online", "never"]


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


def publish(page: Page, by_cell: ByCell) -> str:
    """Upload a page, and return where it went. `by_cell` says when each cell gets a run too.

    A cell is one task, method, setting and seed. W&B retries for ever, so it gets a process of its
    own, which is ended when it has made no progress for a while.
    """
    if os.environ.get("WANDB_MODE") == "disabled":
        return "disabled"
    seconds = float(os.environ.get("SEWA_WANDB_SECONDS", DEFAULT_SECONDS))
    with tempfile.TemporaryDirectory() as scratch:
        page_file = Path(scratch, "page")
        page_file.write_bytes(pickle.dumps((page, by_cell)))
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
        progress = page_file.with_suffix(".place")  # it is written again after each run
        while not _ends_within(child, min(seconds, 1)):
            latest = (progress if progress.exists() else page_file).stat().st_mtime
            if time.time() - latest > seconds:
                raise TimeoutError(f"not done in {seconds:g} s; see SEWA_WANDB_SECONDS")
    finally:
        if child.poll() is None:
            _kill(child)
    if child.returncode:
        lines = log.read_text(errors="replace").splitlines() or ["no answer"]
        raise OSError(lines[-1])


def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _kill(child: subprocess.Popen[bytes]) -> None:
    if os.name == "posix":
        os.killpg(child.pid, signal.SIGKILL)  # with W&B's service, which it started
    else:
        child.kill()
    child.wait()


def _upload(page: Page, by_cell: ByCell, report: Path) -> None:
    mode = choose_mode()
    if mode == "disabled":
        report.write_text("disabled", "utf-8")
        return
    view = page.view
    config = {"scale": view.scale, "data": view.data, "overrides": view.overrides}
    with _run(page, mode, view.name, "page", config, view.records) as run:
        place = (run.url if run else None) or f"offline, in {page.folder / 'wandb'}"
        if run and not run.resumed:
            run.define_metric("curves/*", step_metric="training_step")
            for step, values in sorted(_curves(view).items()):
                run.log({"training_step": step, **values})
            run.log(_tables_and_figures(page))

    is_wanted = by_cell == "always" or (by_cell == "if online" and mode == "online")
    cells = _cells(view) if is_wanted else []
    if len(cells) > MOST_CELLS:
        place += f" (one run, since its {len(cells):,} cells are more than {MOST_CELLS})"
        cells = []
    curves = {curve["run"]: curve for curve in view.curves}
    report.write_text(place, "utf-8")
    for records in cells:
        _upload_cell(page, mode, records, curves.get(records[-1]["run"], {}))
        report.write_text(place, "utf-8")


@contextmanager
def _run(
    page: Page, mode: Any, name: str, kind: str, config: dict[str, Any], records: Sequence[Record]
) -> Iterator[Any]:
    """Open the run whose id follows from its records. It is None if it is there offline."""
    import wandb

    experiment = page.view.experiment.name
    identifier = digest(experiment, kind, name, sorted(record["key"] for record in records))
    if mode != "online" and any(page.folder.glob(f"wandb/offline-run-*-{identifier}/done")):
        yield None
        return
    quiet = wandb.Settings(
        silent=True, console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True
    )
    with wandb.init(
        project=wandb.setup().settings.project or "sewa-bench",
        id=identifier,
        resume="allow" if mode == "online" else None,
        name=f"{experiment}-{name}"[:LONGEST_NAME],
        group=experiment[:LONGEST_NAME],
        job_type=kind,
        config=config,
        dir=page.folder,
        mode=mode,
        settings=quiet,
    ) as run:
        yield run
    if mode != "online":
        Path(run.dir).with_name("done").touch()


def _cells(view: View) -> list[list[Record]]:
    """The records of each task, method, setting and seed, along training."""
    cells = defaultdict(list)
    for record in sorted(view.records, key=lambda record: record["step"]):
        cells[record["task"], record["method"], str(record["point"]), record["seed"]].append(record)
    return list(cells.values())


def _config(record: Record, task_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting by its own name. One that the task has too is the method's, as `method_lr`."""
    config = dict(task_settings)
    for key, value in record["params"].items():
        name = key.replace(".", "_")  # W&B reads a dot as nesting
        config[f"method_{name}" if name in task_settings else name] = value
    about = ("task", "method", "seed", "scale", "data", "commit")
    return config | {name: record.get(name) for name in about}


def _upload_cell(page: Page, mode: str, records: list[Record], curve: Mapping[str, Any]) -> None:
    last = records[-1]
    parts = [last["task"], last["method"], assignments_text(last["point"]), f"seed {last['seed']}"]
    config = _config(last, curve.get("settings", {}))
    with _run(page, mode, " ".join(filter(None, parts)), "cell", config, records) as run:
        if run is None or run.resumed:
            return
        logged = {int(step): {"training_loss": loss} for step, loss in curve.get("curve", ())}
        for record in records:
            logged[record["step"]] = logged.get(record["step"], {}) | record["metrics"]
        for step, values in sorted(logged.items()):
            run.log(values, step=step)
        run.summary.update(last["metrics"] | last["cost"])


def _tables_and_figures(page: Page) -> dict[str, Any]:
    import wandb

    media: dict[str, Any] = {}
    for sheet in [*page.tables, *page.claims]:
        columns: list[Any] = sheet.number_columns
        rows: Any = [[row.get(name) for name in columns] for row in sheet.numbers]
        media[f"tables/{sheet.name}"] = wandb.Table(columns, rows)
    media["tables/records"] = _long_table(page.view)
    for name in page.figures:
        if (page.folder / name).exists():
            short = name.removeprefix(f"{page.view.name}-").removesuffix(".png")
            media[f"figures/{short}"] = wandb.Image(str(page.folder / name))
    return media


def _long_table(view: View) -> Any:
    """A row for each record, with its settings, its results and its costs."""
    import wandb

    rows = []
    for record in view.records[: wandb.Table.MAX_ARTIFACT_ROWS]:
        rows.append(
            _config(record, {}) | {"step": record["step"]} | record["metrics"] | record["cost"]
        )
    columns: list[Any] = list(dict.fromkeys(name for row in rows for name in row))
    data: Any = [[row.get(name) for name in columns] for row in rows]
    return wandb.Table(columns, data, allow_mixed_types=True)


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
    page, by_cell = pickle.loads(handed_over.read_bytes())
    _upload(page, by_cell, report=handed_over.with_suffix(".place"))

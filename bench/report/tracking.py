"""Mirrors records in Weights & Biases: a run per view, online only if the user is logged in."""

import netrc
import os
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import urlparse

import numpy as np

from ..records.views import View
from .pages import Page


def choose_mode() -> str:
    if mode := os.environ.get("WANDB_MODE"):
        return mode
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if host in netrc.netrc(os.environ.get("NETRC")).hosts:
            return "online"
    return "online" if os.environ.get("WANDB_API_KEY") else "offline"


def publish(page: Page) -> str:
    """Returns where the run went."""
    mode: Any = choose_mode()
    if mode == "disabled":
        return "disabled"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    view = page.view
    quiet = wandb.Settings(
        silent=True, console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True
    )
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", "sewa-bench"),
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
        media: dict[str, Any] = {}
        for sheet in [*page.tables, *page.claims]:
            columns: list[Any] = sheet.number_columns
            rows: Any = [[row.get(name) for name in columns] for row in sheet.numbers]
            media[f"tables/{sheet.name}"] = wandb.Table(columns, rows)
        for name in page.figures:
            if (page.folder / name).exists():
                short = name.removeprefix(f"{view.name}-").removesuffix(".png")
                media[f"figures/{short}"] = wandb.Image(str(page.folder / name))
        run.log(media)
        return run.url if mode == "online" and run.url else f"offline, in {page.folder / 'wandb'}"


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

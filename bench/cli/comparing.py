"""`sewa compare`: a table, a verdict, a plot, and the best checkpoint if there is one."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...methods.checkpoints.averaging import build_method
from ...methods.checkpoints.comparing import Contest
from ...methods.checkpoints.comparison import Comparison
from ...methods.checkpoints.progress import shown_by
from ...methods.checkpoints.saved_run import SavedRun
from ...methods.checkpoints.saving import check_output
from ...methods.checkpoints.series import Series
from ...methods.core.assignments import read_assignments
from ...methods.core.kinds import Method
from ..spec.values import names
from . import users_files as files
from .checkpoint_options import Measuring
from .progress_display import progress_display

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Outputs:
    checkpoint: Path | None
    json: Path | None
    plot: Path | None
    force: bool

    def plot_file(self) -> Path | None:
        beside = self.checkpoint and Path(f"{self.checkpoint}.compare.png")
        return self.plot or beside

    def check(self, series: Series, measuring: Measuring) -> None:
        """Before the work, so that none of it is lost."""
        if self.checkpoint:
            check_output(self.checkpoint, series.paths, self.force)
        if self.plot and self.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise ValueError(f"name the plot *{', *'.join(PLOT_SUFFIXES)}")
        taken = [*series.paths, measuring.text, measuring.images, self.checkpoint]
        for path in filter(None, (self.json, self.plot_file())):
            inside = [one for one in taken if one and path.resolve().is_relative_to(one.resolve())]
            if inside or path.is_dir():
                raise ValueError(
                    f"{path} would replace or alter {inside[0] if inside else 'a folder'}"
                )
            path.parent.mkdir(parents=True, exist_ok=True)


def compare_files(
    series: Series,
    measuring: Measuring,
    methods: str | None,
    budget: float,
    settings: dict[str, Any],
    lora_rank: int | None,
    outputs: Outputs,
) -> None:
    if not files.source_of(measuring):
        raise ValueError(
            "say what to measure on: --text FILE, --images FOLDER or --objective MODULE:NAME"
        )
    others, shared = files.split_settings(settings)
    if others:
        raise ValueError(
            f"--set takes {', '.join(files.RUN_SETTINGS)}; "
            f"a method's own settings go after its name, as in --methods lawa:K=5"
        )
    wanted = [_method(text, len(series)) for text in names(methods)]
    outputs.check(series, measuring)

    with shown_by(progress_display):
        seed = shared.get("seed", 0)
        run = SavedRun(
            series, **files.objective_parts(measuring, series, seed), **shared, lora_rank=lora_rank
        )
        contest = Contest(run, wanted, budget)
        choosing, held_out = len(contest.judge.validation), len(contest.judge.held_out)
        print(
            f"{len(series)} checkpoints. Choosing on {choosing} batches, with at most {budget:g} "
            f"passes over them, and reporting on {held_out} others.",
            flush=True,
        )
        comparison = contest.run()
        print("", *table(comparison), "", verdict(comparison), sep="\n")
        if outputs.json:
            outputs.json.write_text(json.dumps(comparison.as_json(), indent=1) + "\n", "utf-8")
        if recipe := comparison.recipe:
            files.show_weights(series, recipe.coefficients)
        if recipe and outputs.checkpoint:
            about = {"settings": files.for_manifest(measuring), "comparison": comparison.as_json()}
            manifest = recipe.save(outputs.checkpoint, outputs.force, **about)
            files.show_written(outputs.checkpoint, manifest)
        elif outputs.checkpoint:
            stale = ", and is still from an earlier run" if outputs.checkpoint.exists() else ""
            print(f"{outputs.checkpoint} was not written{stale}")
    if plot := outputs.plot_file():
        from ..report.comparison_figure import draw_comparison

        draw_comparison(comparison.as_json(), plot)
        print(f"drew {plot}")


def _method(text: str, k: int) -> str | Method:
    name, *assignments = re.split(r":(?=\w+=)", text)
    method = build_method(name, k, files.typed(name, read_assignments(assignments)))
    return method if assignments else name


def table(comparison: Comparison) -> list[str]:
    rows = [("each method's best", "choosing", "held out", "minus the last, 95% interval")]
    for one in comparison.table:
        change = (
            one.interval
            and f"{one.difference:+.4f}  [{one.interval[0]:+.4f}, {one.interval[1]:+.4f}]"
        )
        label = ("* " if one is comparison.chosen else "  ") + one.label
        rows.append((label, f"{one.choosing:#.5g}", f"{one.held_out:#.5g}", change or ""))
    rows[0] = (f"  {comparison.measure} of {rows[0][0]}", *rows[0][1:])
    width = max(len(row[0]) for row in rows)
    lines = [f"{a:{width}}  {b:>8}  {c:>8}  {d}".rstrip() for a, b, c, d in rows]
    lines += [f"  {one.label}: {one.skipped}" for one in comparison.candidates if one.skipped]
    tried, seconds = sum(not one.skipped for one in comparison.candidates), comparison.seconds
    cost = f"{comparison.spent:.0f} of {comparison.budget:g} passes"
    time = f"{seconds['all']:.0f} s, {seconds['model'] / seconds['all']:.0%} of it in the model"
    return [*lines, f"  {tried} candidates took {cost} and {time}."]


def verdict(comparison: Comparison) -> str:
    chosen, last = comparison.chosen, comparison.candidates[0]
    numbers = f"held-out {comparison.measure} {chosen.held_out:.5g} against {last.held_out:.5g}"
    if comparison.verdict == "better":
        return f"{chosen.label} beats the last checkpoint: {numbers}."
    if comparison.verdict == "unclear":
        return f"{chosen.label} is ahead of the last checkpoint, but within the noise: {numbers}."
    why = "" if chosen is last else f" {chosen.label} was chosen, but isn't ahead: {numbers}."
    return f"Nothing beat the last checkpoint, so keep {comparison.checkpoints[-1]}.{why}"

"""Measure how many cells of behaviour cloning repeat with another CPU's kernels, at paper scale.

python scripts/repeatability.py WORK_FOLDER [STUDY..]  # adds to results/repeatability/measured.json

Each study runs twice: with this CPU's kernels, and with those of one that has AVX but no FMA. The
second run has a cache of its own, so it generates its own data too. Both carry on if stopped.
"""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from other_cpus import KERNELS

from sewa.bench import Experiment
from sewa.bench.experiments import EXPERIMENTS, leaderboard
from sewa.bench.experiments.ablations import HOPPERS
from sewa.bench.experiments.d4rl import METHODS, TASKS
from sewa.bench.experiments.trial import TUNED
from sewa.bench.records.folder import RecordFolder
from sewa.bench.records.repeats import differences
from sewa.bench.report.studies import load, save
from sewa.methods.core.assignments import split_method

RECORD = Path(__file__).parents[1] / "results" / "repeatability" / "measured.json"

TABLES = Experiment(
    name="repeat-tables",
    title="The methods of the confirmation, of Tables 2 and 3 and of `newton`",
    tasks=TASKS,
    methods=(*METHODS, TUNED, "sewa:K=10", "sewa:K=100", "newton:K=10"),
    seeds=4,
    default_scale="paper",
)
ABLATIONS = replace(
    TABLES,
    name="repeat-ablations",
    title="The extreme settings of Tables 6 to 11",
    tasks=HOPPERS,
    methods=(
        *("sewa:t=0.1", "sewa:M=20", "sewa:max_iteration=1500", "sewa:k=100", "sewa:k=1500"),
        *("all", "topk", "sgd-extended"),
    ),
    settings={"K": 50},
    seeds=10,
)
LANDSCAPE = replace(
    ABLATIONS,
    name="repeat-landscape",
    title="The measures of Figure 1",
    methods=("sgd", "lawa"),
    settings=EXPERIMENTS["figure1"].settings,
)


def leaderboard_extremes() -> tuple[str, ...]:
    """Each method of the leaderboard, at both ends of the values that its tuning tries."""
    entries = []
    for method in leaderboard.d4rl.methods:
        name, _ = split_method(method)
        keys = [key for key in leaderboard.FOUR_SETTINGS if key.startswith(f"{name}.")]
        if not keys:
            entries.append(method)
        for key in keys:
            values = leaderboard.FOUR_SETTINGS[key]
            setting = key.removeprefix(f"{name}.")
            entries += [f"{method}:{setting}={value}" for value in (values[0], values[-1])]
    return tuple(entries)


LEADERBOARD = replace(
    ABLATIONS,
    name="repeat-leaderboard",
    title="The extreme settings of the leaderboard",
    methods=leaderboard_extremes(),
    settings=leaderboard.d4rl.at("paper").settings,
)
STUDIES = {
    "tables": TABLES,
    "ablations": ABLATIONS,
    "landscape": LANDSCAPE,
    "leaderboard": LEADERBOARD,
}


def run(study: str, out: Path, environment: dict[str, str]) -> None:
    command = [sys.executable, "-m", "sewa.bench", "reproduce", f"{__file__}:{study.upper()}"]
    environment = os.environ | {"WANDB_MODE": "disabled"} | environment
    subprocess.run([*command, "--out", str(out)], env=environment, check=True)


def tally(ours: Path, theirs: Path) -> dict[str, object]:
    """By method, how many cells there are, and how many are the same in both folders."""
    others = {record["key"]: record for record in RecordFolder(theirs).records()}
    cells = Counter()
    same = Counter()
    commits = set()
    for record in RecordFolder(ours).records():
        other = others[record["key"]]
        cells[record["method"]] += 1
        same[record["method"]] += not differences(record, other)
        commits |= {record.get("commit"), other.get("commit")}
    methods = {method: {"cells": cells[method], "same": same[method]} for method in cells}
    return {"commits": sorted(commits), "methods": methods}


def main(work: Path, studies: list[str]) -> None:
    for study in studies:
        run(study, work / "native", {})
        run(study, work / "avx", KERNELS["avx"] | {"SEWA_CACHE": str(work / "cache")})
        name = STUDIES[study].name
        measured = load(RECORD) if RECORD.exists() else {}
        measured[study] = tally(work / "native" / name, work / "avx" / name)
        RECORD.parent.mkdir(exist_ok=True)
        save(RECORD, measured)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(STUDIES))

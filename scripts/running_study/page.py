"""The page of results, from the records alone."""

from pathlib import Path
from typing import Any

import numpy as np
import protocol

from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import interval_text, load, made_at
from sewa.bench.spec.intervals import mean_interval

Record = dict[str, Any]

STUDY = (
    "`scripts/running_study/protocol.py` fixed this study before it ran. All rows of a table come "
    "from the same runs. Those with checkpoints or means are what `compare` recommends by default, "
    "given the validation set. The checkpoints are evenly spaced, and the means are those of a "
    "`RunningAverage` with that many `files`. An EMA is updated at every step, and starts at the "
    "initial weights with no correction for that, which ruins the slowest ones in so short a run. "
    "The best EMA in hindsight is, for each seed, the one of "
    f"{len({*protocol.USUAL_DECAYS, *protocol.HINDSIGHT_DECAYS})} decays with the lowest loss on "
    "the test set itself, so no user could have it."
)
ACROSS = (
    "This comparison was not planned. It gives each test loss minus that of the last iterate under "
    "the linear decay, so lower is better. All three schedules have the recipe's peak rate, which "
    "was not tuned for any of them."
)


def page(out: Path) -> str:
    """All that has been measured so far."""
    heading = (
        "# Running averages\n\nWritten by `python scripts/running_study`. A gain is the last "
        "iterate's test loss minus the model's, in nats per token. It is the mean over seeds, with "
        "its paired 95% interval. The text is from AG News (Zhang, Zhao and LeCun). "
        f"{made_at(out.rglob('*.json'))}"
    )
    return "\n\n".join([heading, *_study(out), *_every(out), *_lora(out)]) + "\n"


def _by_scale_and_schedule(folder: Path) -> dict[tuple[str, str], list[Record]]:
    groups = {}
    for path in sorted(folder.glob("*.json")):
        record = load(path)
        groups.setdefault((record["scale"], record["schedule"]), []).append(record)
    return groups


def _gains(records: list[Record], name: str) -> np.ndarray:
    return np.array([record["losses"]["last"] - record["losses"][name] for record in records])


def _shown(values: np.ndarray) -> str:
    return interval_text(values, 5)


def _is_clear(gains: np.ndarray) -> bool:
    return mean_interval(gains).low > 0


def _share(gains: np.ndarray, reference: np.ndarray) -> str:
    """There is no share of a gain that may be zero."""
    if not _is_clear(reference):
        return "no clear gain to share"
    return f"{gains.mean() / reference.mean():.1%}" if gains.mean() >= 0 else "none"


def _setting(records: list[Record]) -> str:
    first, seeds = records[0], ", ".join(str(record["seed"]) for record in records)
    return (
        f"### {first['schedule']}\n\n`gpt` at scale `{first['scale']}`, "
        f"{first['recipe']['steps']:,} steps, seeds {seeds}. Data: {first['data']}."
    )


def _study(out: Path) -> list[str]:
    parts = ["## Interval means against checkpoints and EMAs", STUDY]
    groups = list(_by_scale_and_schedule(out / "study").values())
    for records in groups:
        parts += [_setting(records), _study_table(records)]
        if not _is_whole(records):
            parts.append(
                "These are not the study's seeds and scale in full, so there is no verdict."
            )
    whole = {records[0]["schedule"]: records for records in groups if _is_whole(records)}
    if whole.keys() == protocol.SCHEDULES.keys():
        parts += ["### Across the schedules", ACROSS, _across_table(whole)]
    return parts


def _across_table(by_schedule: dict[str, list[Record]]) -> str:
    def losses(schedule: str, name: str) -> np.ndarray:
        return np.array([record["losses"][name] for record in by_schedule[schedule]])

    names, decayed = ("last", f"{max(protocol.FILES)} means"), losses("linear-to-zero", "last")
    rows = []
    for schedule in by_schedule:
        rows.append([schedule, *(_shown(losses(schedule, name) - decayed) for name in names)])
    return markdown_table(["schedule", "the last iterate", names[1]], rows)


def _is_whole(records: list[Record]) -> bool:
    seeds = [record["seed"] for record in records]
    return records[0]["scale"] == protocol.SCALE and seeds == list(protocol.SEEDS)


def _study_table(records: list[Record]) -> str:
    emas = [name for name in records[0]["losses"] if name.startswith("EMA")]
    hindsight = np.max([_gains(records, name) for name in emas], axis=0)
    has_verdict = _is_whole(records) and _is_clear(hindsight)
    others = [f"{count} checkpoints" for count in protocol.CHECKPOINTS]
    others += [f"EMA {decay}" for decay in protocol.USUAL_DECAYS]
    ours = [f"{count} means" for count in protocol.FILES]

    rows = [["the best EMA in hindsight", _shown(hindsight), "", "", ""]]
    for name in others + ours:
        gains, verdict = _gains(records, name), ""
        if has_verdict and name in ours:
            verdict = "met" if gains.mean() >= protocol.TARGET * hindsight.mean() else "missed"
        cells = [_shown(gains), _shown(gains - hindsight), _share(gains, hindsight)]
        rows.append([name, *cells, verdict])
    target = f"target of {protocol.TARGET:.0%}"
    return markdown_table(
        ["model", "gain", "minus hindsight's", "share of hindsight's", target], rows
    )


def _every(out: Path) -> list[str]:
    parts = []
    for records in _by_scale_and_schedule(out / "every").values():
        rows = []
        for every in protocol.EVERY_VALUES:
            rows.append([str(every)])
            for way in ("applied", "compare"):
                gains = _gains(records, f"{way} {every}")
                rows[-1] += [_shown(gains), _share(gains, _gains(records, f"{way} 1"))]
        header = ["every", "gain of `applied()`", "share", "gain of `compare`", "share"]
        parts += [_setting(records), markdown_table(header, rows)]
    return (
        ["## What `every` costs", "A share is of the gain at `every=1`.", *parts] if parts else []
    )


def _lora(out: Path) -> list[str]:
    if not (out / "lora.json").exists():
        return []
    record = load(out / "lora.json")
    held_out, trainer = record["held_out"], record["trainer"]
    rows = [
        [row["what"], f"{row['means']:.2%}", f"{row['last iterate']:.2%}"]
        for row in record["distances"]
    ]
    return [
        "## A LoRA fine-tune through the callback",
        record["about"],
        f"`{record['command']}` gave the verdict `{record['verdict']}`, and wrote the "
        f"{record['recommended'].removeprefix('the ')}. Its held-out loss was "
        f"{held_out['best']:.4f}, and the last iterate's {held_out['last']:.4f}. The Trainer's own "
        f"evaluation, on the start of the same file, gave {trainer['best']:.4f} for that output as "
        f"peft loads it, {trainer['applied']:.4f} for `applied()` and {trainer['last']:.4f} for "
        "the last iterate.",
        "The table gives distances from the exact mean of the updates B A over the same steps, "
        "relative to the size of that mean.",
        markdown_table(["window", "mean of the factors", "the window's last iterate"], rows),
    ]

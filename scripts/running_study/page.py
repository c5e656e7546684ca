"""The page of results, from the records alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import protocol
from scipy import stats

Record = dict[str, Any]


def page(out: Path) -> str:
    """All that has been measured so far."""
    heading = (
        "# Running averages\n\nWritten by `python scripts/running_study`. A gain is the last "
        "iterate's test loss minus the model's, in nats per token. It is the mean over seeds, with "
        "its paired 95% interval. The text is from AG News (Zhang, Zhao and LeCun)."
    )
    return "\n\n".join([heading, *_study(out), *_every(out), *_lora(out)]) + "\n"


def _by_scale_and_schedule(folder: Path) -> dict[tuple[str, str], list[Record]]:
    groups = {}
    for path in sorted(folder.glob("*.json")):
        record = json.loads(path.read_text())
        groups.setdefault((record["scale"], record["schedule"]), []).append(record)
    return groups


def _gains(records: list[Record], name: str) -> np.ndarray:
    return np.array([record["losses"]["last"] - record["losses"][name] for record in records])


def _half_width(values: np.ndarray) -> float:
    if len(values) < 2:
        return float("inf")
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def _shown(values: np.ndarray) -> str:
    return f"{values.mean():.4f} ± {_half_width(values):.4f}"


def _share(gains: np.ndarray, reference: np.ndarray) -> str:
    """There is no share of a gain that may be zero."""
    is_clear = reference.mean() > _half_width(reference)
    return f"{gains.mean() / reference.mean():.1%}" if is_clear else "no clear gain to share"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _setting(records: list[Record]) -> str:
    first, seeds = records[0], ", ".join(str(record["seed"]) for record in records)
    return (
        f"### {first['schedule']}\n\n`gpt` at scale `{first['scale']}`, "
        f"{first['recipe']['steps']:,} steps, seeds {seeds}. Data: {first['data']}."
    )


def _study(out: Path) -> list[str]:
    parts = ["## Interval means against checkpoints and EMAs"]
    groups = _by_scale_and_schedule(out / "study")
    if not groups:
        return [
            *parts,
            "This study is fixed in `scripts/running_study/protocol.py`. It hasn't run.",
        ]
    for (scale, _), records in groups.items():
        emas = [name for name in records[0]["losses"] if name.startswith("EMA")]
        hindsight = np.max([_gains(records, name) for name in emas], axis=0)
        names = [f"{count} checkpoints" for count in protocol.CHECKPOINTS]
        names += [f"EMA {decay}" for decay in protocol.USUAL_DECAYS]
        ours = [f"{count} means" for count in protocol.FILES]
        is_whole = (scale, [r["seed"] for r in records]) == (protocol.SCALE, [*protocol.SEEDS])
        rows = [["the best EMA in hindsight", _shown(hindsight), "", ""]]
        for name in names + ours:
            gains, verdict = _gains(records, name), ""
            if is_whole and name in ours and hindsight.mean() > _half_width(hindsight):
                verdict = "met" if gains.mean() >= protocol.TARGET * hindsight.mean() else "missed"
            rows.append([name, _shown(gains), _share(gains, hindsight), verdict])
        header = ["model", "gain", "share of hindsight's", f"target of {protocol.TARGET:.0%}"]
        parts += [_setting(records), _table(header, rows)]
        if not is_whole:
            parts.append(
                "These are not the study's seeds and scale in full, so there is no verdict."
            )
    return parts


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
        parts += [_setting(records), _table(header, rows)]
    return (
        ["## What `every` costs", "A share is of the gain at `every=1`.", *parts] if parts else []
    )


def _lora(out: Path) -> list[str]:
    if not (out / "lora.json").exists():
        return []
    record = json.loads((out / "lora.json").read_text())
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
        _table(["window", "mean of the factors", "the window's last iterate"], rows),
    ]

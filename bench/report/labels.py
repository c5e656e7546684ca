"""The words that tables and figures share."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ...tasks.storage import digest
from ..records.migration import FORMAT_1_LABELS
from ..records.record import Failure
from ..records.views import View
from ..spec.experiment import ALL, Where
from ..spec.values import assignments_text

DATA_TITLES = {
    **{"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "imagenet": "ImageNet", "nyuv2": "NYUv2"},
    **{"ag_news": "AG News", "ptb": "the Penn Treebank", "fineweb-edu": "FineWeb-Edu"},
    **{"d4rl-v2": "D4RL's v2 files", "hdf5": "files in D4RL's format", "minari": "Minari's sets"},
    "builtin-v1": "rollouts of the built-in policies",
    "policies": "rollouts of a folder of policies",
    "synthetic-sphere": "synthetic points",
    # Behind the committed results, and not what the plain name would promise.
    "policies-2cf7c6": "rollouts of D4RL's medium policies and stand-in experts",
    "imagenet-local-761188": "1,700 images of ten ImageNet classes",
    "cifar10-local-2644bb": "a tenth of CIFAR-10",
    "ag_news-local-8ecd84": "a third of AG News",
}


def label(view: View, axis: str, value: Any) -> str:
    if axis == "method":
        return view.experiment.labels.get(value) or FORMAT_1_LABELS.get(value) or value
    if axis == "window":
        steps = {cell["step"] for cell in view.cells if cell["window"] == value}
        return f"step {steps.pop():,}" if len(steps) == 1 else f"window {value}"
    return str(value) if axis == "task" else f"{axis} = {value}"


def describe(view: View, where: Where) -> str:
    shown = {axis: value for axis, value in where.items() if (axis, value) != ("window", ALL)}
    return ", ".join(label(view, axis, value) for axis, value in shown.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seed_counts(view: View) -> list[int]:
    """The numbers of seeds that the evaluations have, from the least."""
    seeds = defaultdict(int)
    for record in view.records:
        seeds[record["task"], record["method"], str(record["point"]), record["step"]] += 1
    return sorted(set(seeds.values())) or [0]


def seed_count(view: View) -> str:
    least, most = seed_counts(view)[0], seed_counts(view)[-1]
    return f"{least} to " * (least < most) + counted(most, "seed")


def failures_text(view: View) -> str:
    """By method, its seeds that failed on any task or at any point."""
    seeds = defaultdict(set)
    for failure in view.failures:
        seeds[failure["method"]].add(failure["seed"])
    return ", ".join(
        f"{counted(len(seeds[method]), 'seed')} of {label(view, 'method', method)}"
        for method in view.values("method")
        if method in seeds
    )


def failure_text(failure: Failure) -> str:
    place = [failure["task"], failure["method"], assignments_text(failure["point"])]
    return f"{', '.join(filter(None, place))}, seed {failure['seed']}: {failure['error']}"


def shortfall(n: int, failed: Collection[int], usual: int) -> str:
    """What a cell adds to its number if it has fewer seeds than others, or lost some."""
    if failed:
        return f" (n = {n}, {len(failed)} failed)"
    return f" (n = {n})" if n < usual else ""


def file_name(text: str) -> str:
    """Texts that differ give names that differ, and none leads out of its folder."""
    safe = re.sub(r"[^\w.-]+", "_", text)[:80]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"


def scale_text(view: View) -> str:
    changed = assignments_text(view.overrides)
    return view.scale + (f" with {changed}" if changed else "")


def data_in_words(name: str, note: str = "") -> str:
    """A data source's name, without its digest."""
    plain = re.sub(r"-[0-9a-f]{6}$", "", name)
    stem, text, place = re.fullmatch(r"(.*?)(-text)?(-local|-hub)?", plain, re.DOTALL).groups()  # pyright: ignore[reportOptionalMemberAccess]
    words = DATA_TITLES.get(name) or DATA_TITLES.get(stem, stem)
    words = f"the text of {words}" if text else words
    if note:
        return f"{words} ({re.sub(r'^rollouts of [^,]*, ', '', note)})"
    return f"{words} (a local copy)" if place == "-local" else words


def data_text(view: View, notes: bool = False) -> str:
    return ", ".join(data_in_words(name, note * notes) for name, note in view.data.items())


def provenance(view: View, notes: bool = True) -> str:
    text = f"Scale: {scale_text(view)}; {seed_count(view)}. Data: {data_text(view, notes)}."
    if devices := {f"{r['device']} in {r['precision']}" for r in view.records} - {"cpu in float32"}:
        text += f" Trained on {' and '.join(sorted(devices))}."
    if view.failures:
        text += f" Failed, and left out: {failures_text(view)}."
    if view.stale:
        text += f" {counted(len(view.stale), 'stale record')} left out."
    online = {r["method"] for r in view.records if r["episodes"] and r["cost"].get("trials")}
    if names := [label(view, "method", m) for m in view.values("method") if m in online]:
        text += f" Chosen with the simulator, so not offline learning: {', '.join(names)}."
    return text

"""The words that tables and figures have in common."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from ...tasks.storage import digest
from ..records.migration import FORMAT_1_LABELS
from ..records.record import Failure
from ..records.views import View
from ..spec.claims import ALL, Where
from ..spec.intervals import Interval
from ..spec.values import assignments_text

DATA_TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "imagenet": "ImageNet",
    "nyuv2": "NYUv2",
    "ag_news": "AG News",
    "ptb": "the Penn Treebank",
    "fineweb-edu": "FineWeb-Edu",
    "d4rl-v2": "D4RL's v2 files",
    "hdf5": "files in D4RL's format",
    "minari": "Minari's sets",
    "builtin-v2": "rollouts of the built-in policies",
    "d4rl-policies-v2": "rollouts of D4RL's medium policies and stand-in experts",
    "rollouts": "rollouts of a folder of policies",
    "builtin-v1": "float32 rollouts of the built-in policies",
    "policies": "float32 rollouts of a folder of policies",
    "synthetic-sphere": "synthetic points",
    # Behind the committed results, and not what the plain name would promise.
    "policies-2cf7c6": "float32 rollouts of D4RL's medium policies and stand-in experts",
    "imagenet-local-761188": "1,700 images of ten ImageNet classes",
    "cifar10-local-2644bb": "a tenth of CIFAR-10",
    "ag_news-local-8ecd84": "a third of AG News",
}


def label(view: View, axis: str, value: Any) -> str:
    """One value of an axis as a heading, such as "SeWA" or "K = 10"."""
    if axis == "method":
        return view.experiment.labels.get(value) or FORMAT_1_LABELS.get(value) or value
    if axis == "window":
        steps = {cell["step"] for cell in view.cells if cell["window"] == value}
        return f"step {steps.pop():,}" if len(steps) == 1 else f"window {value}"
    return str(value) if axis == "task" else f"{axis} = {value}"


def describe(view: View, where: Where) -> str:
    """A cell in words, such as "SeWA, K = 10"."""
    shown = {axis: value for axis, value in where.items() if (axis, value) != ("window", ALL)}
    return ", ".join(label(view, axis, value) for axis, value in shown.items())


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 seed" or "3 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], last_joint: str = " and ") -> str:
    """One or more items in a sentence, such as "SWA, EMA and LAWA"."""
    *first, last = items
    return f"{', '.join(first)}{last_joint}{last}" if first else last


def seed_counts(view: View) -> list[int]:
    """The numbers of seeds that the evaluations have, from the least."""
    seeds = defaultdict(int)
    for record in view.records:
        seeds[record["task"], record["method"], str(record["point"]), record["step"]] += 1
    return sorted(set(seeds.values())) or [0]


def seed_count(view: View) -> str:
    """How many seeds a view has, such as "3 seeds" or "2 to 3 seeds"."""
    counts = seed_counts(view)
    most = counted(counts[-1], "seed")
    return f"{counts[0]} to {most}" if len(counts) > 1 else most


def failures_text(view: View) -> str:
    """How many seeds of each method failed, on any task or at any point."""
    seeds = defaultdict(set)
    for failure in view.failures:
        seeds[failure["method"]].add(failure["seed"])
    return ", ".join(
        f"{counted(len(seeds[method]), 'seed')} of {label(view, 'method', method)}"
        for method in view.values("method")
        if method in seeds
    )


def failure_text(failure: Failure) -> str:
    """Which evaluation failed, and why."""
    place = [failure["task"], failure["method"], assignments_text(failure["point"])]
    return f"{', '.join(filter(None, place))}, seed {failure['seed']}: {failure['error']}"


def shortfall(n: int, failed: Collection[int], usual: int) -> str:
    """What a cell adds to its number if it has fewer seeds than others, or lost some."""
    if failed:
        return f" (n = {n}, {len(failed)} failed)"
    return f" (n = {n})" if n < usual else ""


def share_text(share: Interval) -> str:
    """A share in percent, with its interval."""
    return f"{share.estimate:.0f}% [{share.low:.0f}, {share.high:.0f}]"


def file_name(text: str) -> str:
    """A name that can't lead out of its folder. Texts that differ give names that differ."""
    safe = re.sub(r"[^\w.-]+", "_", text)[:80]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"


def scale_text(view: View) -> str:
    """A view's scale, with any settings that were changed."""
    changed = assignments_text(view.overrides)
    return f"{view.scale} with {changed}" if changed else view.scale


def _data_in_words(name: str, note: str) -> str:
    """From a source's name, which has the form STEM[-text][-local|-hub][-DIGEST]."""
    stem = re.sub(r"-[0-9a-f]{6}$", "", name)
    is_local = stem.endswith("-local")
    stem = stem.removesuffix("-local" if is_local else "-hub")
    is_text = stem.endswith("-text")
    stem = stem.removesuffix("-text")

    words = DATA_TITLES.get(name) or DATA_TITLES.get(stem, stem)
    if is_text:
        words = f"the text of {words}"
    if note:
        return f"{words} ({re.sub(r'^rollouts of [^,]*, ', '', note)})"
    return f"{words} (a local copy)" if is_local else words


def data_text(view: View, notes: bool = False) -> str:
    """A view's sources of data in words, and with `notes` what each says of itself."""
    sources = [_data_in_words(name, note if notes else "") for name, note in view.data.items()]
    return ", ".join(sources)


def provenance(view: View, notes: bool = True) -> str:
    """The sentences that go with each table and figure: its scale, seeds, data and omissions."""
    text = f"Scale: {scale_text(view)}; {seed_count(view)}. Data: {data_text(view, notes)}."
    devices = {f"{record['device']} in {record['precision']}" for record in view.records}
    devices.discard("cpu in float32")
    if devices:
        text += f" Trained on {' and '.join(sorted(devices))}."
    if view.failures:
        text += f" Failed, and left out: {failures_text(view)}."
    if view.stale:
        text += f" {counted(len(view.stale), 'stale record')} left out."
    online = _labels_of_online_methods(view)
    if online:
        text += f" Chosen with the simulator, so not offline learning: {', '.join(online)}."
    return text


def _labels_of_online_methods(view: View) -> list[str]:
    online = set()
    for record in view.records:
        if record["episodes"] and record["cost"].get("trials"):
            online.add(record["method"])
    return [label(view, "method", method) for method in view.values("method") if method in online]

"""Reads checkpoints' order, steps and scores from their names, for files that don't hold them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

# A fraction is a score if a word says so, or if it stands alone, unless it counts epochs or steps.
SCORE = re.compile(
    r"(?<!epoch)(?<!epoch[=_-])(=|loss|acc|accuracy|score|ppl|bleu|wer|f1|[_ (-]|^)[=_-]*"
    r"\d+\.\d+(?![\dkmb]|e\d)",
    re.IGNORECASE,
)
DATE = r"(?<!\d)20\d\d[._-]?[01]\d[._-]?[0-3]\d(?:[._+t -]?\d\d){0,3}(?!\d)"  # the year first
NUMBER = re.compile(
    rf"({DATE}|\d+(?:\.\d+)?(?:[kmb](?![a-z])|e\d(?!\w*\d))|(?<=epoch[=_-])\d+\.\d+|\d+)"
)
# What a number counts, by the word before it.
UNITS = {
    "stage": r"(stage|phase)[=_ -]?$",
    "epoch": r"(epochs?|(?<![a-z])ep)[=_ -]?$",
    "step": r"(step|iter|iteration|update)s?[=_ -]?$",
    "run": r"(?<![a-z])(seed|run|fold|trial|split|member|ingredient|exp)[=_ -]?$",
}
COUNTERS = ("stage", "epoch", "step")  # from the slowest
MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
LARGEST_BARE_STEP = 1e7  # beyond that, a number with no word before it is a time
ADVICE = "leave one out, or list the checkpoints oldest first and pass --keep-order"


@dataclass(frozen=True)
class Number:
    """A number in a name."""

    text: str  # what stands before it, back to the previous number
    unit: str  # a key of `UNITS`, "date", or empty if nothing says what it counts
    value: float


def numbers_in(paths: Sequence[Path]) -> list[list[Number]]:
    """The numbers of each name, without scores. Where names repeat, those of the whole paths."""
    are_distinct = len({path.name for path in paths}) == len(paths)
    found = []
    for path in paths:
        name = path.name if are_distinct else path.as_posix()
        name = re.sub(r"-v\d+\.ckpt$", "", name)  # Lightning adds this to avoid a clash
        parts = NUMBER.split(SCORE.sub("", name).lower())
        found.append([_number(*pair) for pair in zip(parts[::2], parts[1::2], strict=False)])
    return found


def _number(text: str, digits: str) -> Number:
    unit = next((unit for unit, word in UNITS.items() if re.search(word, text)), "")
    if not unit and re.fullmatch(DATE, digits):
        return Number(text, "date", float(re.sub(r"\D", "", digits).ljust(14, "0")))
    if digits[-1] in MULTIPLES:
        return Number(text, unit, float(digits[:-1]) * MULTIPLES[digits[-1]])
    return Number(text, unit, float(digits))


def in_order(paths: Sequence[Path]) -> list[Path] | None:
    """Sort paths from the oldest. It returns None if no number in their names counts time.

    A stage, an epoch and a step decide, in that order. Any number before them, or every number if
    there are none, must rise or stay along the order. Otherwise it raises ValueError.
    """
    names = dict(zip(paths, numbers_in(paths), strict=True))
    times = {tuple(n.value for n in numbers if n.unit != "run") for numbers in names.values()}
    if len(times) == 1:
        return None
    forms = {path: [(n.text, n.unit) for n in numbers] for path, numbers in names.items()}
    for path in paths:
        if forms[path] != forms[paths[0]]:
            raise _open_order(paths[0], path, paths)

    units = [unit for _, unit in forms[paths[0]]]
    counters = [i for counter in COUNTERS for i, unit in enumerate(units) if unit == counter]
    others = range(min(counters, default=len(units)))
    moments = {path: [names[path][i].value for i in (*counters, *others)] for path in paths}
    ordered = sorted(paths, key=moments.__getitem__)
    for older, newer in pairwise(ordered):
        falls = any(names[older][i].value > names[newer][i].value for i in others)
        if falls or moments[older] == moments[newer]:
            raise _open_order(older, newer, paths)
    return ordered


def _open_order(first: Path, second: Path, paths: Sequence[Path]) -> ValueError:
    """Make the error. If the names fall into families, it shows how to pick one."""
    families = [path.parent / re.sub(r"\d+", "[0-9]*", path.name) for path in paths]
    patterns = [f"'{family}'" for family in dict.fromkeys(families) if families.count(family) > 1]
    advice = ""
    if len(patterns) > 1:
        advice = f"pass one series, as in {' or '.join(patterns[:3])}; or "
    return ValueError(f"the names don't say whether {first} or {second} is older; {advice}{ADVICE}")


def steps_of(paths: Sequence[Path]) -> tuple[list[float], str] | None:
    """Read a step or else an epoch that rises along `paths`, and return it with its unit."""
    columns = [list(column) for column in zip(*numbers_in(paths), strict=False)]
    varying = [column for column in columns if len({number.value for number in column}) > 1]
    by_unit = {column[0].unit: [number.value for number in column] for column in varying}
    if "step" in by_unit and "stage" in by_unit:
        by_unit["step"] = _counted_from_the_start(by_unit["step"])
    if len(varying) == 1 and max(by_unit.get("", [LARGEST_BARE_STEP])) < LARGEST_BARE_STEP:
        by_unit["step"] = by_unit[""]
    for unit in ("step", "epoch"):
        if unit in by_unit and rises(by_unit[unit]):
            return by_unit[unit], unit
    return None


def _counted_from_the_start(steps: Sequence[float]) -> list[float]:
    """Add up steps that start again with each stage."""
    totals = [steps[0]]
    for before, step in pairwise(steps):
        totals.append(totals[-1] + (step - before if step > before else step))
    return totals


def rises(values: Sequence[float]) -> bool:
    """Whether each value is larger than the one before."""
    return all(earlier < later for earlier, later in pairwise(values))


def scores_in(name: str) -> dict[str, float]:
    """Read the scores in a name such as `epoch=3-val_loss=0.31.ckpt` or `acc0.91.pt`."""
    found = re.findall(r"([a-z][a-z\d]*?(?:_[a-z][a-z\d]*?)*)[=_-]?(\d+\.\d+)", name, re.IGNORECASE)
    return {word: float(v) for word, v in found if not re.search(UNITS["epoch"], word.lower())}

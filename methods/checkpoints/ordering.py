"""Which checkpoint is the oldest, and how far apart they are, from the names alone.

This is the last resort, for files that don't hold their step.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

# A fraction is a score if a word says so, or if it stands alone, unless it counts epochs or steps.
SCORE = re.compile(
    r"(?<!epoch)(?<!epoch[=_-])(=|loss|acc|accuracy|score|ppl|bleu|wer|f1|[_ (-]|^)[=_-]*"
    r"\d+\.\d+(?![\dkmb]|e\d)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:[kmb](?![a-z])|e\d(?!\w*\d))|(?<=epoch[=_-])\d+\.\d+|\d+)")
# The words that may stand before a number.
STEP = r"(step|iter|iteration|update)s?[=_ -]?$"
EPOCH = r"(epochs?|(?<![a-z])ep)[=_ -]?$"
PHASE = r"(stage|phase)[=_ -]?$"
SIBLING = r"(?<![a-z])(seed|run|fold|trial|split|member|ingredient|exp)[=_ -]?$"
DATE = re.compile(r"(19|20)\d\d[._-]?[01]\d[._-]?[0-3]\d")
STAGES = ("init|initial|start|first", "early", "mid|middle", "late", "final|last|latest|end")
MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
LARGEST_BARE_STEP = 1e7  # beyond that, a number with no word before it is a date or a time
ADVICE = "leave one out, or list the checkpoints oldest first and pass --keep-order"


def telling_names(paths: list[Path]) -> dict[Path, str]:
    """What tells each path from the others, less any score, which says nothing of its age."""
    distinct = len({path.name for path in paths}) == len(paths)
    names = {path: path.name if distinct else path.as_posix() for path in paths}
    return {path: SCORE.sub("", name).lower() for path, name in names.items()}


def is_numbered(name: str) -> bool:
    """Whether a name has a number that may count. Lightning's `-v1` only avoids a clash."""
    return bool(re.search(r"\d", re.sub(r"-v\d+\.ckpt$", "", name)))


def says_order(paths: list[Path]) -> bool:
    """Whether the names tell which is the newest. Those of seeds or folds don't."""
    names = list(telling_names(paths).values())
    if len(paths) < 2 or None not in map(_stage, names):
        return True
    counters = {tuple(_numbers(name, unless_after=SIBLING)) for name in names}
    return len(counters) > 1 and any(map(is_numbered, names))


def in_order(paths: list[Path]) -> list[Path]:
    """By stage, epoch and step, else by the numbers or words in the names, else as given."""
    names = telling_names(paths)
    unnumbered = [path for path in paths if not is_numbered(names[path])]
    if len({tuple(_numbers(name)) for name in names.values()}) == 1 or unnumbered == paths:
        if len({tuple(score[0] for score in SCORE.finditer(path.name)) for path in paths}) > 1:
            raise ValueError(f"{paths[0]} has no step or epoch to be ordered by; {ADVICE}")
        return _by_stage(paths, names)
    if unnumbered:
        raise ValueError(f"{unnumbered[0]} has no step or epoch to be ordered by; {ADVICE}")

    parts = {path: _text_and_numbers(name) for path, name in names.items()}
    counters = [found for word in (PHASE, EPOCH, STEP) if (found := _counted(paths, word))]
    moments = dict(zip(paths, zip(*counters, strict=True), strict=False))
    if len(set(moments.values())) == len(names):
        ordered = sorted(paths, key=moments.__getitem__)
        _require_no_other_reading(ordered, parts)
        return ordered

    ordered = sorted(paths, key=parts.__getitem__)
    for older, newer in pairwise(ordered):
        deciding = next((a for a, b in zip(parts[older], parts[newer], strict=False) if a != b), "")
        if isinstance(deciding, str) and older != newer:
            raise _open_order(older, newer, paths)
    if not all(DATE.search(name) for name in names.values()):
        for column in zip(*(_numbers(names[path]) for path in ordered), strict=False):
            falls = [i for i, (a, b) in enumerate(pairwise(column)) if a > b]
            if falls and len(set(column)) == len(column):  # it might as well be the counter
                raise _open_order(ordered[falls[0]], ordered[falls[0] + 1], paths)
    return ordered


def _require_no_other_reading(ordered: list[Path], parts: dict[Path, list[str | float]]) -> None:
    """In `v1_step900` and `v2_step100`, the first number may count as well as the step."""
    for older, newer in pairwise(ordered):
        if parts[older][::2] != parts[newer][::2] or parts[older] <= parts[newer]:
            continue
        first = next(i for i, part in enumerate(parts[older]) if part != parts[newer][i])
        if not re.search(f"{STEP}|{EPOCH}", str(parts[older][first - 1])):
            raise _open_order(older, newer, ordered)


def steps_of(paths: list[Path]) -> list[float] | None:
    """The step, or else the epoch, of each of `paths`, if their names have one that rises."""
    columns = list(zip(*map(_numbers, telling_names(paths).values()), strict=False))
    varying = [column for column in columns if len(set(column)) > 1]
    bare = varying[0] if len(varying) == 1 and max(varying[0]) < LARGEST_BARE_STEP else ()
    steps = _counted(paths, STEP)
    if steps and (stages := _counted(paths, PHASE)):
        steps = _carried_on(steps, stages)
    for found in (steps, _counted(paths, EPOCH), bare):
        if len(found) == len(paths) > 1 and rises(found):
            return list(found)
    return None


def rises(values: Sequence[float]) -> bool:
    """Whether each value is larger than the one before."""
    return all(earlier < later for earlier, later in pairwise(values))


def _carried_on(steps: Sequence[float], stages: Sequence[float]) -> list[float]:
    """Steps that start again with each stage, counted from the start of the first."""
    totals, before = [steps[0]], 0.0
    for i in range(1, len(steps)):
        if stages[i] != stages[i - 1] and steps[i] <= steps[i - 1]:
            before = totals[-1]
        totals.append(before + steps[i])
    return totals


def scores_in(name: str) -> dict[str, float]:
    """The scores in a name such as `epoch=3-val_loss=0.31.ckpt` or `acc0.91.pt`."""
    found = re.findall(r"([a-z][a-z\d]*?(?:_[a-z][a-z\d]*?)*)[=_-]?(\d+\.\d+)", name, re.IGNORECASE)
    return {word: float(value) for word, value in found if not re.search(EPOCH, word.lower())}


def _text_and_numbers(name: str) -> list[str | float]:
    return [_value(part) if i % 2 else part for i, part in enumerate(NUMBER.split(name))]


def _numbers(name: str, unless_after: str = "") -> list[float]:
    parts = NUMBER.split(name)
    pairs = zip(parts[::2], parts[1::2], strict=False)
    return [_value(n) for text, n in pairs if not (unless_after and re.search(unless_after, text))]


def _value(text: str) -> float:
    return float(text[:-1]) * MULTIPLES[text[-1]] if text[-1] in MULTIPLES else float(text)


def _counted(paths: list[Path], word: str) -> Sequence[float]:
    """The number that follows `word` in each name; empty unless all have one."""
    names, counts = telling_names(paths), []
    for path in paths:
        parts = NUMBER.split(names[path])
        found = [
            n for text, n in zip(parts[::2], parts[1::2], strict=False) if re.search(word, text)
        ]
        if not found:
            return ()
        counts.append(_value(found[-1]))
    return counts


def _stage(name: str) -> int | None:
    words = re.findall("[a-z]+", name)
    found = [i for i, stage in enumerate(STAGES) if set(stage.split("|")) & set(words)]
    return found[0] if len(found) == 1 else None


def _by_stage(paths: list[Path], names: dict[Path, str]) -> list[Path]:
    stages = {path: _stage(names[path]) for path in paths}
    if None not in stages.values() and len(set(stages.values())) == len(stages):
        return sorted(paths, key=lambda path: stages[path] or 0)
    for older, newer in pairwise(paths):
        ends_early, starts_late = stages[older] == len(STAGES) - 1, stages[newer] == 0
        if stages[older] != stages[newer] and (ends_early or starts_late):
            raise _open_order(older, newer, paths)
    return paths


def _open_order(first: Path, second: Path, paths: list[Path]) -> ValueError:
    """If the names fall into families, such as `model_*` and `ema_*`, it shows how to pick one."""
    families = [path.parent / re.sub(r"\d+", "[0-9]*", path.name) for path in paths]
    patterns = [f"'{family}'" for family in dict.fromkeys(families) if families.count(family) > 1]
    advice = ""
    if len(patterns) > 1:
        advice = f"pass one series, as in {' or '.join(patterns[:3])}; or "
    return ValueError(f"the names don't say whether {first} or {second} is older; {advice}{ADVICE}")

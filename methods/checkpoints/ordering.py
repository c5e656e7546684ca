"""Which checkpoint is the oldest, from the names alone."""

import re
from itertools import pairwise
from pathlib import Path

SCORE = re.compile(r"(=|loss|acc|accuracy|score|ppl|bleu|wer|f1)[=_-]*\d+\.\d+", re.IGNORECASE)
ADVICE = "leave one out, or list the checkpoints oldest first and pass --keep-order"


def own_names(paths: list[Path]) -> dict[Path, str]:
    """What tells each path from the others, less any score, which says nothing of its age."""
    distinct = len({path.name for path in paths}) == len(paths)
    return {path: SCORE.sub("", path.name if distinct else path.as_posix()) for path in paths}


def is_numbered(name: str) -> bool:
    return bool(re.search(r"\d", name)) and not re.fullmatch(r"last-v\d+\.ckpt", name)


def in_order(paths: list[Path]) -> list[Path]:
    """By step, else by epoch, else by all the numbers in the name. Without numbers, as given."""
    names = own_names(paths)
    parts = {path: _text_and_numbers(name) for path, name in names.items()}
    same_numbers = len({tuple(parts[path][1::2]) for path in paths}) == 1
    unnumbered = [path for path in paths if not is_numbered(names[path])]
    scored = any(SCORE.search(path.name) for path in paths)
    if not scored and (same_numbers or unnumbered == paths):
        return paths
    if unnumbered and len(paths) > 1:
        raise ValueError(f"{unnumbered[0]} has no step or epoch to be ordered by; {ADVICE}")

    for counter in ("step", "iter", "epoch"):
        found = {path: re.findall(rf"{counter}s?[=_-]?(\d+)", name) for path, name in names.items()}
        counts = {path: int(numbers[-1]) for path, numbers in found.items() if numbers}
        if len(set(counts.values())) == len(names):
            return sorted(paths, key=lambda path: counts[path])

    ordered = sorted(paths, key=lambda path: parts[path])
    for older, newer in pairwise(ordered):
        deciding = next((a for a, b in zip(parts[older], parts[newer], strict=False) if a != b), "")
        if isinstance(deciding, str) and older != newer:
            raise ValueError(f"the names don't say whether {older} or {newer} is older; {ADVICE}")
    return ordered


def _text_and_numbers(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]

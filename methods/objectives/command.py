"""Any program as the measure: it is given a model's path, and prints a score."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PLACE = "{}"
NUMBER = re.compile(r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)", re.I)
LINES_SHOWN = 20


@dataclass(frozen=True)
class Reading:
    """What a command printed."""

    scores: list[float]  # one, or one for each example or episode
    name: str  # what it called them; empty if it didn't say
    line: str


@dataclass(frozen=True)
class Command:
    """A command line with `{}` for the path. No shell runs it, so the path stays one word."""

    text: str

    def __post_init__(self) -> None:
        if not any(PLACE in word for word in self.words()):
            raise ValueError(
                f"the command {self.text!r} needs {PLACE} in place of the model's path"
            )

    def words(self) -> list[str]:
        """Its words, split as a shell would."""
        try:
            return shlex.split(self.text)
        except ValueError as error:
            raise ValueError(f"can't read the command {self.text!r}: {error}") from None

    def score(self, model: Path, name: str | None) -> Reading:
        """Run it on a model, and read its last line. `name` picks one of several scores."""
        words = [word.replace(PLACE, str(model)) for word in self.words()]
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise ValueError(f"can't run {words[0]}: {error.strerror}") from None
        printed = done.stdout.replace(str(model), PLACE).replace(str(model.parent), PLACE)
        line = printed.strip().rpartition("\n")[2].strip()
        if done.returncode or not NUMBER.search(line):
            cause = f"exited with {done.returncode}"
            cause = cause if done.returncode else "ended with a line that has no number"
            output = (done.stdout + done.stderr).strip().splitlines()[-LINES_SHOWN:]
            raise ValueError("\n".join([f"`{self.text}` {cause}", *output]))
        return read_line(line, name)


def read_line(line: str, name: str | None) -> Reading:
    """Take the one score in a line, or the one of that name. Any doubt raises ValueError."""
    try:
        content = json.loads(line)
    except (ValueError, RecursionError):
        found = _numbers_in_text(line)
    else:
        found = list(content.items()) if isinstance(content, dict) else [(name or "", content)]
    found = [(label, scores) for label, value in found if (scores := _as_scores(value))]
    if name:
        ending = re.compile(rf"(?<![\w-]){re.escape(name)}$", re.IGNORECASE)
        found = [(name, scores) for label, scores in found if ending.search(label)]
    if len(found) != 1:
        amount = f"{len(found)} scores" if found else "no score"
        advice = f" called {name}" if name else "; name one with --score, or print it alone"
        raise ValueError(f"the command's last line, {line[:200]!r}, has {amount}{advice}")
    label, scores = found[0]
    return Reading(scores, label, line)


def _numbers_in_text(line: str) -> list[tuple[str, float]]:
    """Each number, with the words between it and the number before."""
    labels = [re.sub(r"^\W+|\W+$", "", text) for text in NUMBER.split(line)]
    return list(zip(labels, map(float, NUMBER.findall(line)), strict=False))


def _as_scores(value: Any) -> list[float]:
    values = value if isinstance(value, list) else [value]
    are_numbers = all(isinstance(one, int | float) for one in values)
    return [float(one) for one in values] if are_numbers and not isinstance(value, bool) else []

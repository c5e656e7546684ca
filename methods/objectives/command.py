"""Any program as the measure: it is given a model's path, and prints a score."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

PLACE = "{}"
NUMBER = re.compile(r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)", re.I)
LINES_SHOWN = 20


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

    def score(self, model: Path) -> tuple[float, str]:
        """The last number that it prints for a model, and the line which holds that."""
        words = [word.replace(PLACE, str(model)) for word in self.words()]
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise ValueError(f"can't run {words[0]}: {error.strerror}") from None
        lines = [line for line in done.stdout.splitlines() if NUMBER.search(line)]
        if done.returncode or not lines:
            cause = f"exited with {done.returncode}" if done.returncode else "printed no number"
            output = (done.stdout + done.stderr).strip().splitlines()[-LINES_SHOWN:]
            raise ValueError("\n".join([f"`{self.text}` {cause}", *output]))
        return float(NUMBER.findall(lines[-1])[-1]), lines[-1]

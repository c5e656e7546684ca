"""What a row holds: a text, a pair of texts, a prompt with its answer, or a conversation.

Each row is read by itself, so the rows of one file may differ in form.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Turn = dict[str, Any]
Form = tuple[str, ...]  # the columns that make a row, in their order

TEXTS: list[Form] = [("text",), ("sentence",), ("content",)]
PAIRS: list[Form] = [
    ("text", "text_pair"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
]
CONVERSATIONS: list[Form] = [("messages",), ("conversations",), ("conversation",)]
ANSWERS: list[Form] = [
    ("prompt", "completion"),
    ("instruction", "input", "output"),
    ("instruction", "context", "response"),
    ("prompt", "response"),
    ("context", "question", "answer"),
    ("question", "answer"),
    ("source", "target"),
    ("input", "output"),
    ("input", "target"),
]
SUMMARIES: list[Form] = [
    ("text", "summary"),
    ("document", "summary"),
    ("dialogue", "summary"),
    ("article", "highlights"),
]
LABELS = ("label", "labels", "class")
ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}


class Skipped(Exception):
    """A row has nothing to score. The message says why, as in "without a label"."""


@dataclass(frozen=True)
class Row:
    """One row of a file.

    Attributes:
        cells: Its values, by their columns' names in lower case. The parts of an object are
            there too, under names such as `translation.de`.
    """

    cells: dict[str, Any]

    @classmethod
    def of(cls, content: Any) -> "Row":
        """Make a row of an object, of a bare text, or of a bare list of turns."""
        if not isinstance(content, dict):
            return cls({"messages" if isinstance(content, list) else "text": content})
        cells = {}
        for column, value in content.items():
            cells[column.strip().lower()] = value
            if isinstance(value, dict):
                cells |= {f"{column}.{key}".lower(): part for key, part in value.items()}
        return cls(cells)

    def has(self, column: str) -> bool:
        """Whether a column is there, and not blank or NaN."""
        value = self.cells.get(column)
        if isinstance(value, float) and math.isnan(value):
            return False
        return value not in (None, [], {}) and bool(str(value).strip())

    def form(self, forms: Sequence[Form]) -> Form:
        """Return the filled columns of the first form whose first and last are filled.

        A row with blank cells raises `Skipped`, and one with other columns raises ValueError.
        """
        for form in forms:
            if self.has(form[0]) and self.has(form[-1]):
                return tuple(column for column in form if self.has(column))
        if not self.cells or any(self.cells.keys() >= {form[0], form[-1]} for form in forms):
            raise Skipped("with a blank cell")
        known = ", ".join(" + ".join(form) for form in forms)
        raise ValueError(
            f"its columns are {list(self.cells)!r:.200}; name those to read with --column. "
            f"It was searched for: {known}"
        )

    def text(self, column: str) -> str:
        """A cell that must be a text."""
        value = self.cells[column]
        if isinstance(value, list | dict):
            raise ValueError(f"{column} holds {value!r:.80}, which is no text")
        return str(value)

    def is_conversation(self, column: str) -> bool:
        """Whether a cell is a list of turns, which a CSV file holds as JSON."""
        value = self.cells[column]
        if isinstance(value, str):
            start = value.lstrip().lstrip("[{ \n")
            is_usual = (column,) in CONVERSATIONS and value.lstrip().startswith("[")
            return is_usual or (value.startswith("[") and start.startswith(('"role"', '"from"')))
        return isinstance(value, list)

    def decoded(self, column: str) -> Any:
        """A cell that is a list or an object, or their JSON. It is None if it is blank."""
        value = self.cells[column] if self.has(column) else None
        try:
            return json.loads(value) if isinstance(value, str) else value
        except ValueError as error:
            raise ValueError(f"{column} is not JSON: {error}") from None

    def turns(self, column: str, role: str = "user") -> list[Turn]:
        """A cell as turns with `role` and `content`. A bare text is one turn of that `role`."""
        if not self.is_conversation(column):
            return [{"role": role, "content": self.text(column)}]
        return [_turn(turn, column) for turn in self.decoded(column)]

    def with_system(self, turns: list[Turn]) -> list[Turn]:
        """Put the row's `system` column before turns that lack such a prompt."""
        if self.has("system") and turns[0]["role"] != "system":
            return self.turns("system", "system") + turns
        return turns


def _turn(given: Any, column: str) -> Turn:
    """A turn as chat templates want it, also from ShareGPT's `from` and `value`."""
    if not isinstance(given, dict):
        raise ValueError(f"{column} holds {given!r:.80}, which is no turn of a conversation")
    spelling = {"from": "role", "value": "content"}
    turn = {spelling.get(key, str(key)): value for key, value in given.items() if value is not None}
    if "role" not in turn or not turn.keys() & {"content", "tool_calls"}:
        raise ValueError(
            f"a turn in {column} has {list(turn)}, where role and content, or from and value, "
            "were expected"
        )
    role = str(turn["role"]).strip().lower()
    content = turn.get("content", "")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise ValueError(f"a turn in {column} holds more than text; write an --objective")
        content = "".join(part.get("text") or "" for part in content)
    return turn | {"role": ROLES.get(role, role), "content": str(content)}

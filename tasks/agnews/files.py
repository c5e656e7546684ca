"""AG News as CSV files: as first published, as on Kaggle, or with the hub's two columns."""

import csv
from pathlib import Path
from typing import Any

CLASSES = 4
PUBLISHED_COLUMNS = ["class index", "title", "description"]  # Kaggle's header; at first, none
HUB_COLUMNS = ["label", "text"]

NumberedRow = tuple[int, list[str]]  # its line in the file, and its cells


def read_csv(path: Path) -> dict[str, list[Any]]:
    """Read a file into the hub's columns: title and description as one text, and labels from 0."""
    rows = _numbered_rows(path)
    header = [name.strip().lower() for name in rows[0][1]] if rows else []
    if set(HUB_COLUMNS) <= set(header):
        return _table(path, rows[1:], header, wanted=HUB_COLUMNS, first_class=0)
    if set(PUBLISHED_COLUMNS) <= set(header):
        return _table(path, rows[1:], header, wanted=PUBLISHED_COLUMNS, first_class=1)
    return _table(path, rows, PUBLISHED_COLUMNS, wanted=PUBLISHED_COLUMNS, first_class=1)


def _numbered_rows(path: Path) -> list[NumberedRow]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            return [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path.name} is not a CSV file in UTF-8: {error}") from error


def _table(
    path: Path, rows: list[NumberedRow], columns: list[str], wanted: list[str], first_class: int
) -> dict[str, list[Any]]:
    """`wanted` names the label's column, and then those that make up the text."""
    classes = [str(first_class + label) for label in range(CLASSES)]
    label_at, *text_at = [columns.index(name) for name in wanted]
    table: dict[str, list[Any]] = {"text": [], "label": []}
    for line, row in rows:
        surplus = "".join(row[len(columns) :]).strip()
        if len(row) < len(columns) or surplus or row[label_at].strip() not in classes:
            raise ValueError(
                f"{path.name}, line {line}: expected {', '.join(columns)} with commas between, "
                f"and a class from {classes[0]} to {classes[-1]}"
            )
        table["text"].append(" ".join(row[position] for position in text_at))
        table["label"].append(classes.index(row[label_at].strip()))
    if not table["text"]:
        raise ValueError(f"{path.name} holds no examples")
    return table

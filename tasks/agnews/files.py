"""AG News as CSV files: as first published, as on Kaggle, or with the hub's two columns."""

import csv
from pathlib import Path
from typing import Any

CLASSES = 4
PUBLISHED_COLUMNS = ["class index", "title", "description"]  # Kaggle's header; at first, none


def read_csv(path: Path) -> dict[str, list[Any]]:
    """The hub's columns: the title and description as one text, and labels from 0."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path.name} is not a CSV file in UTF-8: {error}") from error
    columns = [name.strip().lower() for name in rows[0][1]] if rows else []
    if {"text", "label"} <= set(columns):
        names, first_class, rows = ["label", "text"], 0, rows[1:]
    elif set(PUBLISHED_COLUMNS) <= set(columns):
        names, first_class, rows = PUBLISHED_COLUMNS, 1, rows[1:]
    else:
        names, first_class, columns = PUBLISHED_COLUMNS, 1, PUBLISHED_COLUMNS
    classes = [str(first_class + label) for label in range(CLASSES)]

    table: dict[str, list[Any]] = {"text": [], "label": []}
    for line, row in rows:
        fits = len(row) >= len(columns) and not "".join(row[len(columns) :]).strip()
        label, *parts = [row[columns.index(name)] for name in names] if fits else [""]
        if label.strip() not in classes:
            raise ValueError(
                f"{path.name}, line {line}: expected {', '.join(columns)} with commas between, "
                f"and a class from {classes[0]} to {classes[-1]}"
            )
        table["text"].append(" ".join(parts))
        table["label"].append(classes.index(label.strip()))
    if not table["text"]:
        raise ValueError(f"{path.name} holds no examples")
    return table

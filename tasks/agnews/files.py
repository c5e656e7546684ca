"""AG News as CSV files: as first published, as on Kaggle, or with the hub's two columns."""

from pathlib import Path
from typing import Any

from ..corpus import HELD_OUT_SPLITS, Splits
from ..tables import delimited_rows

CLASSES = 4
PUBLISHED_COLUMNS = ["class index", "title", "description"]  # Kaggle's header; at first, none
LABEL_COLUMNS = ("label", "class index", "class")
TEXT_COLUMNS = (["text"], ["title", "description"])

Table = dict[str, list[Any]]


def read_csv_files(folder: Path) -> Splits | None:
    """The splits in the hub's columns: one text, and a label from 0. None without train.csv."""
    tables = {}
    first_classes = set()
    for split in ("train", *HELD_OUT_SPLITS):
        for path in (folder / f"{split}.csv", folder / f"{split}.csv.gz"):
            if path.exists() and split not in tables:
                tables[split], usual_first_class = _read(path)
                first_classes.add(usual_first_class)
    if "train" not in tables:
        return None
    found = {label for table in tables.values() for label in table["label"]}
    if {0, CLASSES} <= found:
        raise ValueError(f"its classes go from 0 to {CLASSES}, and AG News has only {CLASSES}")
    first_class = 0 if 0 in found else 1 if CLASSES in found else max(first_classes)
    for table in tables.values():
        table["label"] = [label - first_class for label in table["label"]]
    return tables


def _read(path: Path) -> tuple[Table, int]:
    """A file's texts and classes, and the class that files with its columns usually start at."""
    rows = list(delimited_rows(path, lambda row: bool(_places(row)) or _is_an_example(row)))
    columns = PUBLISHED_COLUMNS
    if rows and _places(rows[0][1]):
        _, columns = rows.pop(0)
    label_at, *text_at = _places(columns)
    table: Table = {"text": [], "label": []}
    for line, row in rows:
        surplus = "".join(row[len(columns) :]).strip()
        if len(row) <= max(label_at, *text_at) or surplus or _class_in(row[label_at]) is None:
            raise ValueError(
                f"{path.name}, line {line}: expected {', '.join(columns)}, with a class from 1 "
                f"to {CLASSES} or from 0 to {CLASSES - 1}"
            )
        table["text"].append(" ".join(row[position] for position in text_at))
        table["label"].append(_class_in(row[label_at]))
    if not rows:
        raise ValueError(f"{path.name} holds no examples")
    return table, 0 if len(text_at) == 1 else 1


def _places(header: list[str]) -> list[int]:
    """Where a header has the class, and then each part of the text. Empty if it is no header."""
    names = [name.strip().lower() for name in header]
    for label in LABEL_COLUMNS:
        for parts in TEXT_COLUMNS:
            if {label, *parts} <= set(names):
                return [names.index(name) for name in (label, *parts)]
    return []


def _is_an_example(row: list[str]) -> bool:
    return len(row) >= len(PUBLISHED_COLUMNS) and _class_in(row[0]) is not None


def _class_in(cell: str) -> int | None:
    """A spreadsheet may have written 3 as 3.0 or 3,0."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value in range(CLASSES + 1) else None

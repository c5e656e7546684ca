"""Records as a pandas DataFrame."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..spec.values import assignments_text
from .loading import experiment_folders, load_views
from .record import Record, identity

if TYPE_CHECKING:
    import pandas

COLUMNS = ("experiment", "task", "method", "seed", "step", "window", "scale", "data")


def load_results(folder: str | Path = "results/local") -> "pandas.DataFrame":
    """Read results into a table. Stale records and failures are left out.

    Args:
        folder: An experiment's folder, or one that holds such folders.

    Returns:
        A row for each record, and a column for each metric, cost and setting. A method's settings
        start with "params.". In a tuned study, `development` marks the seeds that chose them.
    """
    import pandas

    rows = {}  # by evaluation, since a record can be in several views
    for path in experiment_folders(Path(folder).expanduser()):
        for view in load_views(path):
            for record in view.records:
                rows[path, identity(record)] = _row(record, development=False)
            if view.development:
                for record in view.development.records:
                    rows[path, identity(record)] = _row(record, development=True)
    return pandas.DataFrame(list(rows.values()))


def _row(record: Record, development: bool) -> dict[str, Any]:
    row = {name: record[name] for name in COLUMNS}
    row["development"] = development
    row["overrides"] = assignments_text(record["overrides"])
    _add_columns(row, "metrics", record["metrics"])
    _add_columns(row, "cost", record["cost"])
    _add_columns(row, "set", record["overrides"] | record["point"])
    # A method's `lr` isn't the task's, which a grid or an override calls by that name.
    for name, value in record["params"].items():
        row[f"params.{name}"] = value
    return row


def _add_columns(row: dict[str, Any], prefix: str, values: dict[str, Any]) -> None:
    """Only a name that is taken gets the prefix."""
    row |= {f"{prefix}.{name}" if name in row else name: value for name, value in values.items()}

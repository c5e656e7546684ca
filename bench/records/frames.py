"""Records as a pandas DataFrame."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..spec.values import assignments_text
from .loading import experiment_folders, load_views
from .record import Record, identity

if TYPE_CHECKING:
    import pandas

PLACE = ("experiment", "task", "method", "seed", "step", "window", "scale", "data")


def load_results(folder: str | Path = "results/local") -> "pandas.DataFrame":
    """A row per current record, and a column per metric, cost and setting.

    `folder` is an experiment's, or holds those. Stale records and failures are left out. In a tuned
    study, `development` marks the seeds that chose the settings.
    """
    import pandas

    rows = {}
    for path in experiment_folders(Path(folder).expanduser()):
        for view in load_views(path):
            tuning = view.development.records if view.development else ()
            for records, development in ((view.records, False), (tuning, True)):
                rows |= {(path, identity(r)): _row(r, development) for r in records}
    return pandas.DataFrame(list(rows.values()))


def _row(record: Record, development: bool) -> dict[str, Any]:
    row = {name: record[name] for name in PLACE} | {"development": development}
    row["overrides"] = assignments_text(record["overrides"])
    # A method's own `lr` isn't the task's, which a grid or an override calls by that name.
    given = record["overrides"] | record["point"]
    own = {f"params.{name}": value for name, value in record["params"].items()}
    for kind, values in {
        "metrics": record["metrics"],
        "cost": record["cost"],
        "set": given,
    }.items():
        row |= {f"{kind}.{name}" if name in row else name: v for name, v in values.items()}
    return row | own

"""Check that every committed record is what today's code would compute. It needs no data.

python scripts/check_results.py            # fails if a folder would change, or holds stale records
python scripts/check_results.py --update   # after a change to an experiment's declaration
"""

import shutil
import sys
import tempfile
from pathlib import Path

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import Request
from sewa.bench.plan.review import review
from sewa.bench.records import RecordFolder
from sewa.bench.records.loading import experiment_folders, load_views

RESULTS = Path(__file__).parents[1] / "results"
FILES = ("records.jsonl", "failures.jsonl", "curves.jsonl", "experiment.json")


def contents(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


def problems(folder: Path) -> list[str]:
    before = contents(folder)
    for view in load_views(folder):
        declared = EXPERIMENTS[folder.name].at(view.scale)
        review(
            RecordFolder(folder), Request(declared, view.scale, None, view.overrides), declared, []
        )
    found = [
        f"{name} is out of date"
        for name, now in contents(folder).items()
        if now != before.get(name)
    ]
    for view in load_views(folder):
        if left_out := len(view.stale) + len(view.disputed):
            found.append(f"{view.name} leaves {left_out} records out")
    return [f"{folder.name}: {problem}" for problem in found]


def main(update: bool) -> None:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in experiment_folders(RESULTS):
            found += problems(
                folder if update else shutil.copytree(folder, Path(scratch, folder.name))
            )
    print("\n".join(found) or "every committed record is current")
    sys.exit(bool(found) and not update)


if __name__ == "__main__":
    main("--update" in sys.argv[1:])

"""Check that every committed record is what today's code would compute. It needs no data.

python scripts/check_results.py            # fails if a folder would change, or holds stale records
python scripts/check_results.py --update   # after a run, or a change to an experiment's declaration

`--update` also gzips the records, and renews the conclusions that the package quotes.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import Request
from sewa.bench.plan.review import review
from sewa.bench.records.folder import RecordFolder
from sewa.bench.records.loading import experiment_folders, load_views
from sewa.bench.report.conclusions import COMMITTED, conclusion

RESULTS = Path(__file__).parents[1] / "results"


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*.json*")}


def folder_problems(folder: Path) -> list[str]:
    before = contents(folder)
    for view in load_views(folder):
        declared = EXPERIMENTS[folder.name].at(view.scale)
        request = Request(declared, view.scale, None, view.overrides)
        review(RecordFolder(folder), request, declared, [])
    RecordFolder(folder).compress()
    after = contents(folder)
    found = [f"{name} is out of date" for name in after if after[name] != before.get(name)]
    for view in load_views(folder):
        if left_out := len(view.stale) + len(view.disputed):
            found.append(f"{view.name} leaves {left_out} records out")
    return [f"{folder.name}: {problem}" for problem in found]


def conclusions() -> str:
    names = {experiment.confirmed_by for experiment in EXPERIMENTS.values()} - {""}
    texts = {name: conclusion(load_views(RESULTS / name), brief=True) for name in sorted(names)}
    return json.dumps(texts, indent=2, ensure_ascii=False) + "\n"


def main(update: bool) -> None:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in experiment_folders(RESULTS):
            checked = folder if update else shutil.copytree(folder, Path(scratch, folder.name))
            found += folder_problems(checked)
    if update:
        COMMITTED.write_text(conclusions(), "utf-8")
    elif COMMITTED.read_text("utf-8") != conclusions():
        found.append(f"{COMMITTED.name} is out of date")
    print("\n".join(found) or "every committed record is current")
    sys.exit(bool(found) and not update)


if __name__ == "__main__":
    main("--update" in sys.argv[1:])

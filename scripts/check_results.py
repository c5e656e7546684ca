"""Check that every committed record is what today's code would compute. It needs no data.

python scripts/check_results.py            # fails if a folder would change, or holds stale records
python scripts/check_results.py --update   # after a run, or a change to an experiment's declaration

`--update` also gzips the records, and renews the conclusions and digests that the package quotes.
Records on retired data can't be computed again, so they only have to name their commit.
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
from sewa.bench.records.repeats import is_exact, numbers_digest
from sewa.bench.report.conclusions import COMMITTED, COMMITTED_NUMBERS, conclusion

RESULTS = Path(__file__).parents[1] / "results"


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*.json*")}


def folder_problems(folder: Path) -> list[str]:
    before = contents(folder)
    for view in load_views(folder):
        if view.is_retired:
            continue
        declared = EXPERIMENTS[folder.name].at(view.scale)
        request = Request(declared, view.scale, None, view.overrides)
        review(RecordFolder(folder), request, declared, [])
    RecordFolder(folder).compress()
    after = contents(folder)
    found = [f"{name} is out of date" for name in after if after[name] != before.get(name)]
    for view in load_views(folder):
        if left_out := len(view.stale) + len(view.disputed):
            found.append(f"{view.name} leaves {left_out} records out")
        if view.is_retired and not view.made_at:
            found.append(f"{view.name} names no commit")
        if any(commit.endswith("+changes") for commit in view.made_at):
            found.append(f"{view.name} has records from uncommitted code")
    return [f"{folder.name}: {problem}" for problem in found]


def conclusions() -> str:
    names = {experiment.confirmed_by for experiment in EXPERIMENTS.values()} - {""}
    texts = {}
    for name in sorted(names):
        texts[name] = conclusion(load_views(RESULTS / name))
    return json.dumps(texts, indent=2, ensure_ascii=False) + "\n"


def table2_numbers() -> str:
    records = RecordFolder(RESULTS / "table2").records()
    digests = {record["key"]: numbers_digest(record) for record in records if is_exact(record)}
    return json.dumps(digests, indent=0) + "\n"


def main(update: bool) -> None:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in experiment_folders(RESULTS):
            checked = folder if update else shutil.copytree(folder, Path(scratch, folder.name))
            found += folder_problems(checked)
    for path, text in {COMMITTED: conclusions(), COMMITTED_NUMBERS: table2_numbers()}.items():
        if update:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            found.append(f"{path.name} is out of date")
    print("\n".join(found) or "every committed record is current")
    sys.exit(bool(found) and not update)


if __name__ == "__main__":
    main("--update" in sys.argv[1:])

"""Decode the data of some experiments into a folder, for a machine without a network.

python scripts/pack_data.py FOLDER figure3 table4 [--scale paper] [--data SOURCE]

There, set SEWA_DATA_DIR to a copy of FOLDER. Its results have the same keys as they would here.
"""

import argparse
from pathlib import Path

from sewa.bench.experiments import find_experiments
from sewa.bench.plan.cells import sketch, tasks_of
from sewa.bench.plan.options import Options
from sewa.tasks.supervised import Supervised


def pack(folder: Path, names: list[str], options: Options) -> None:
    tasks = []
    for name in names:
        for experiment in find_experiments(name):
            for request in options.requests(experiment):
                tasks += tasks_of(sketch(request))
    for task in tasks:
        if not isinstance(task, Supervised):
            raise SystemExit(f"{type(task).__name__} reads its files as they are, so copy those")
    for task in {(task.corpus.name, str(task.decoded_form)): task for task in tasks}.values():
        task.pack_data(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("experiments", nargs="+")
    parser.add_argument("--scale")
    parser.add_argument("--data")
    given = parser.parse_args()
    pack(given.folder, given.experiments, Options(scale=given.scale, data=given.data))

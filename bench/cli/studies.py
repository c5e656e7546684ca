"""Runs experiments from request to tables, and publishes them."""

import sys
from collections.abc import Sequence
from functools import partial

from ..engine import ranks
from ..plan.cells import Cell, plan
from ..plan.options import Options
from ..plan.review import review
from ..records.folder import RecordFolder
from ..report import tracking
from ..report.build import load_pages, write_page
from ..report.pages import Page
from ..run import cache
from ..run.backends import Backend, local, slurm, torchrun
from ..run.runner import fill, missing_cells
from ..spec.experiment import Experiment
from ..spec.values import validated
from .overviews import dry_run


def run_experiments(experiments: Sequence[Experiment], options: Options) -> bool:
    """Returns whether every cell succeeded."""
    if options.ranks == 1:
        return _lead(experiments, options)
    with torchrun.process_group():
        if ranks.leading():
            return _lead(experiments, options)
        torchrun.follow()
        return True


def _lead(experiments: Sequence[Experiment], options: Options) -> bool:
    """All are planned first, so that mistakes show at once."""
    cache.limit_bytes()
    remote = _remote_backend(options)
    requests = [options.request(experiment) for experiment in experiments]
    succeeded = True
    if options.dry_run:
        for sheet in [dry_run(request, options.worker_count) for request in requests]:
            sheet.show()
        return True
    with cache.in_use() as keep:
        plans = [plan(request) for request in requests]
        keep({run for cells in plans for cell in cells for run in (cell.plain_run, cell.item.run)})
        for experiment, request, cells in zip(experiments, requests, plans, strict=True):
            workers = options.worker_count(max(cell.item.protocol.threads for cell in cells))
            folder = RecordFolder(options.out / experiment.name)
            review(
                folder, request, experiment.at(request.scale) if experiment.title else None, cells
            )
            succeeded &= _run(cells, folder, workers, remote or partial(local.run_jobs, workers))
    cache.trim()
    return succeeded


def _remote_backend(options: Options) -> Backend | None:
    settings = validated(slurm.SlurmSettings, options.slurm_settings, "slurm")
    if options.backend == "local":  # one settings file may serve both backends
        return torchrun.run_jobs if options.ranks > 1 else None
    if options.ranks > 1:
        raise ValueError("--backend slurm can't be used under torchrun")
    if not options.dry_run:
        slurm.require_slurm()
    return partial(slurm.run_jobs, settings)


def _run(cells: list[Cell], folder: RecordFolder, workers: int, backend: Backend) -> bool:
    first, missing = cells[0].header, missing_cells(cells, folder)
    recorded = len(cells) - len(missing)
    _say(f"{first['experiment']}: {recorded} of {len(cells)} evaluations are recorded")
    failures = fill(missing, folder, workers, backend)

    keys = {cell.item.key for cell in cells}
    for page in load_pages(folder.path):
        view = page.view
        same = (view.scale, view.overrides) == (first["scale"], first["overrides"])
        if same and keys <= {cell["key"] for cell in view.cells}:
            _present(page, publish=bool(missing))
        else:  # the run may have shown some of its records to be stale
            write_page(page)
    for line in dict.fromkeys(
        f"failed: {f['task']}, {f['method']}, seed {f['seed']}: {f['error']} "
        f"(log: {folder.path / f['log']})"
        for f in failures
    ):
        _say(line)
    return not failures


def _present(page: Page, publish: bool) -> None:
    write_page(page)
    print(f"\n{page.view.experiment.title}")
    for sheet in page.tables:
        sheet.show()
    for sheet in page.claims:
        sheet.show(wrap=True)
    for note in page.warnings:
        print(f"\n{note}")
    print(f"\nTables, figures and records: {page.folder / page.view.name}.md and beside it")
    if publish:
        try:
            print(f"W&B: {tracking.publish(page)}")
        except Exception as error:  # the records are safe, and W&B only mirrors them
            _say(f"W&B failed ({error}); `sewa publish {page.folder}` tries again")


def _say(line: str) -> None:
    print(line, file=sys.stderr)

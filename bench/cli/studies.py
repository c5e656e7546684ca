"""Runs experiments from request to tables, and publishes them."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from functools import partial

from ..engine import ranks
from ..plan.cells import Cell, plan
from ..plan.options import Options
from ..plan.review import review
from ..plan.tuning import development, development_cells, with_picks
from ..records.folder import RecordFolder, Study
from ..records.loading import load_views
from ..records.record import Failure
from ..records.views import View
from ..report import tracking
from ..report.build import load_pages, remove_renamed, write_page
from ..report.labels import failure_text
from ..report.pages import Page
from ..report.terminal import show_page
from ..run import cache
from ..run.backends import Backend, gpus, local, slurm, torchrun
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
    pairs = [(one, request) for one in experiments for request in options.requests(one)]
    experiments, requests = [one for one, _ in pairs], [request for _, request in pairs]
    succeeded = True
    if options.dry_run:
        parts = [
            one for r in requests for one in ([development(r)] if r.experiment.tuning else []) + [r]
        ]
        for sheet in [dry_run(request, options.worker_count) for request in parts]:
            sheet.show()
        return True
    with cache.in_use() as keep:
        plans = [(development_cells(request), plan(request)) for request in requests]
        runs = _runs(cell for stages in plans for cells in stages for cell in cells)
        keep(runs)
        folders = [RecordFolder(options.out / experiment.name) for experiment in experiments]
        # With tuning, what is wanted is known only after the picks.
        wanted = [
            [] if tried else missing_cells(cells, folder)
            for (tried, cells), folder in zip(plans[1:], folders[1:], strict=True)
        ]
        stages = zip(experiments, requests, plans, folders, strict=True)
        for done, (experiment, request, (tried, cells), folder) in enumerate(stages):
            workers = options.worker_count(max(cell.item.protocol.threads for cell in cells))
            if not options.workers and any(cell.header["device"] == "cuda" for cell in cells):
                workers = len(gpus.visible()) or workers
            declared = experiment.at(request.scale) if experiment.title else None
            backend = remote or partial(local.run_jobs, workers)
            if tried:  # a setting that diverges there is a finding, and no failure
                review(folder, request, declared, tried)
                _fill(tried, folder, workers, backend, stage="tuning ")
                view = next(v for v in load_views(folder.path) if _holds(v, tried))
                cells = plan(with_picks(request, tried, view))
                keep(runs := runs | _runs(cells))
            review(folder, request, declared, cells)
            if options.reference:
                folder.note(Study(reference={"method": options.reference}))
            later = [cell for own in wanted[done:] for cell in own]
            succeeded &= _run(cells, folder, workers, backend, later)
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


def _runs(cells: Iterable[Cell]) -> set[str]:
    return {run for cell in cells for run in (cell.plain_run, cell.item.run)}


def _holds(view: View, cells: list[Cell]) -> bool:
    first, keys = cells[0].header, {cell.item.key for cell in cells}
    same = (view.scale, view.overrides) == (first["scale"], first["overrides"])
    return same and keys <= {cell["key"] for cell in (*view.cells, *view.left)}


def _fill(
    cells: list[Cell],
    folder: RecordFolder,
    workers: int,
    backend: Backend,
    later: Sequence[Cell] = (),
    stage: str = "",
) -> tuple[list[Cell], list[Failure]]:
    """Returns what was missing, and what of that failed."""
    missing, name = missing_cells(cells, folder), cells[0].header["experiment"]
    _say(f"{name}: {len(cells) - len(missing)} of {len(cells)} {stage}evaluations are recorded")
    if missing:
        _say_where(missing)
    return missing, fill(missing, folder, workers, backend, later)


def _run(
    cells: list[Cell], folder: RecordFolder, workers: int, backend: Backend, later: list[Cell]
) -> bool:
    earlier = load_views(folder.path)
    missing, failures = _fill(cells, folder, workers, backend, later)
    remove_renamed(folder.path, earlier, pages := load_pages(folder.path))
    for page in pages:
        write_page(page)  # the others too: the run may have shown some of their records to be stale
        if _holds(page.view, cells):
            _present(page, publish=bool(missing))
    for line in dict.fromkeys(
        f"failed: {failure_text(one)} (log: {folder.path / one['log']})" for one in failures
    ):
        _say(line)
    return not failures


def _say_where(cells: list[Cell]) -> None:
    places = {f"{cell.header['device']} in {cell.header['precision']}" for cell in cells}
    _say(f"training on {' and '.join(sorted(places))}")
    on_cpu = [cell for cell in cells if cell.task.uses_gpu and cell.header["device"] == "cpu"]
    if on_cpu and on_cpu[0].header["scale"] == "paper":
        task = on_cpu[0].header["task"]
        warnings.warn(f"{task} at paper scale is meant for a GPU, and may take weeks", stacklevel=1)


def _present(page: Page, publish: bool) -> None:
    print(f"\nAll tables, figures and records: {page.folder / page.view.name}.md and beside it")
    if publish:
        try:
            print(f"W&B: {tracking.publish(page)}")
        except Exception as error:  # the records are safe, and W&B only mirrors them
            _say(f"W&B failed ({error}); `sewa publish {page.folder}` tries again")
    show_page(page)


def _say(line: str) -> None:
    print(line, file=sys.stderr)

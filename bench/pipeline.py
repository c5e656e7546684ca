"""The benchmark's main routine: plan, tune, run and report."""

import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .engine import ranks
from .plan.cells import Cell, Request, plan, sketch
from .plan.options import Options
from .plan.review import review
from .plan.tuning import development_cells, with_picks
from .records.folder import RecordFolder, Study
from .records.loading import load_views
from .records.views import View
from .report import tracking
from .report.build import load_pages, remove_renamed, write_page
from .report.conclusions import conclusion
from .report.labels import failure_text
from .report.pages import Page
from .report.terminal import show_page, show_text
from .run import cache, rivals
from .run.backends import Backend, gpus, local, slurm, torchrun
from .run.runner import fill, missing_cells
from .spec.experiment import Experiment
from .spec.values import validated


@dataclass(frozen=True)
class Work:
    """One experiment on one source of data. A cell is a record that is wanted."""

    request: Request  # the experiment, narrowed by the user's options
    declared: Experiment | None  # the whole one at that scale; None for `run` and `sweep`
    folder: RecordFolder
    tuning_cells: list[Cell]  # its grid of settings on the development seeds, if it tunes
    cells: list[Cell]
    workers: int
    backend: Backend


def run_experiments(experiments: Sequence[Experiment], options: Options) -> bool:
    """Compute the missing records, and write and show the tables. Return whether none failed."""
    if options.ranks == 1:
        return _run_all(experiments, options)
    with torchrun.process_group():
        if ranks.leading():
            return _run_all(experiments, options)
        torchrun.follow()
        return True


def _run_all(experiments: Sequence[Experiment], options: Options) -> bool:
    cache.limit_bytes()
    with cache.in_use() as keep:
        waiting = _tasks_with_long_downloads(experiments, options)
        if waiting:
            _run_queue(plan_all(experiments, options, leave_out=waiting), options, keep)
        # All is planned first, so that any mistake shows before any training.
        succeeded = _run_queue(plan_all(experiments, options), options, keep)
    cache.trim()
    return succeeded


def _run_queue(queue: list[Work], options: Options, keep: Callable[[set[str]], None]) -> bool:
    succeeded = True
    keep(runs := _runs(queue))
    for position, planned in enumerate(queue):
        take_rivals(planned)
        work = tune(planned)
        keep(runs := runs | _runs([work]))
        earlier_views = load_views(work.folder.path)
        computed = run(work, options.reference, later=queue[position + 1 :])
        succeeded &= report(work, earlier_views, publish=computed)
    return succeeded


def _tasks_with_long_downloads(experiments: Sequence[Experiment], options: Options) -> set[str]:
    """Planning fetches a task's data, so these are planned once the others have run."""
    names = set()
    for experiment in experiments:
        for request in options.requests(experiment):
            tasks = {cell.task: cell.header["task"] for cell in sketch(request)}
            for task, name in tasks.items():
                if sum(task.downloads().values()) > cache.COSTLY_BYTES:
                    names.add(name)
    return names


def plan_all(
    experiments: Sequence[Experiment], options: Options, leave_out: Collection[str] = ()
) -> list[Work]:
    """Step 1: from experiments and options to the cells that they want, but for some tasks'."""
    shared_backend = _shared_backend(options)
    queue = []
    for experiment in experiments:
        for whole in options.requests(experiment):
            tasks = tuple(task for task in whole.experiment.tasks if task not in leave_out)
            if not tasks:
                continue
            request = replace(whole, experiment=replace(whole.experiment, tasks=tasks))
            tuning_cells = development_cells(request)
            cells = plan(request)
            workers = gpus.local_workers(cells, options)
            work = Work(
                request=request,
                declared=options.declared(experiment) if experiment.title else None,
                folder=RecordFolder(options.out / experiment.name),
                tuning_cells=tuning_cells,
                cells=cells,
                workers=workers,
                backend=shared_backend or partial(local.run_jobs, workers),
            )
            queue.append(work)
    return queue


def take_rivals(work: Work) -> None:
    """Copy a leaderboard's committed records, if this machine repeats their reference method."""
    experiment = work.request.experiment
    committed = rivals.committed_folder(experiment)
    if not experiment.ranked_by or work.folder.path.resolve() == committed.path:
        return
    records = rivals.fitting_records(committed, work.tuning_cells + work.cells)
    checks = rivals.cells_to_check(records, work.cells, experiment.reference)
    if not checks:
        _say(f"{experiment.name}: no committed records fit this run, so all its methods run")
        return
    review(work.folder, work.request, work.declared, work.cells)
    _compute_missing(work, checks, "checks against the committed records")
    if rivals.agree(records, work.folder, checks):
        rivals.copy(records, committed, work.folder)
    else:
        _say("this machine doesn't give the committed numbers, so the rivals run here too")


def tune(work: Work) -> Work:
    """Step 2: run the development seeds, and give each method its best settings there.

    A setting that diverges on them is a finding, and no failure.
    """
    if not work.tuning_cells:
        return work
    review(work.folder, work.request, work.declared, work.tuning_cells)
    _compute_missing(work, work.tuning_cells, "tuning evaluations")
    view = next(view for view in load_views(work.folder.path) if _holds(view, work.tuning_cells))
    return replace(work, cells=plan(with_picks(work.request, work.tuning_cells, view)))


def run(work: Work, reference: str | None, later: Sequence[Work]) -> bool:
    """Step 3: compute the cells that have no record yet. Returns whether there were any.

    Cells of `later` work that share a training run with these are computed on the way.
    """
    review(work.folder, work.request, work.declared, work.cells)
    if not work.declared and work.request.experiment.reference != "sgd":
        reference = work.request.experiment.reference  # a sweep stores no declaration
    if reference:
        work.folder.note(Study(reference={"method": reference}))
    shared = []
    for other in later:
        if not other.tuning_cells:  # with tuning, its cells are known only after the picks
            shared += missing_cells(other.cells, other.folder)
    return _compute_missing(work, work.cells, "evaluations", shared)


def report(work: Work, earlier_views: list[View], publish: bool) -> bool:
    """Step 4: write the folder's pages, and show this run's. Returns whether no cell failed."""
    pages = load_pages(work.folder.path)
    remove_renamed(work.folder.path, earlier_views, pages)
    keys = {cell.item.key for cell in work.cells}
    failures = []
    for page in pages:
        write_page(page)  # the others too: the run may have shown some of their records to be stale
        if _holds(page.view, work.cells):
            _present(page, publish, by_cell=not work.declared)
            failures += [failure for failure in page.view.failures if failure["key"] in keys]
    _conclude(work, [page.view for page in pages])

    lines = []
    for failure in failures:
        log = f" (log: {work.folder.path / failure['log']})" if failure["log"] else ""
        lines.append(f"failed: {failure_text(failure)}{log}")
    for line in dict.fromkeys(lines):
        _say(line)
    return not failures


def _shared_backend(options: Options) -> Backend | None:
    """None if jobs run in local processes, whose number depends on the experiment."""
    settings = validated(slurm.SlurmSettings, options.slurm_settings, "slurm")
    if options.backend == "local":  # one settings file may serve both backends
        return torchrun.run_jobs if options.ranks > 1 else None
    if options.ranks > 1:
        raise ValueError("--backend slurm can't be used under torchrun")
    slurm.require_slurm()
    return partial(slurm.run_jobs, settings)


def _runs(queue: Iterable[Work]) -> set[str]:
    cells = [cell for work in queue for cell in work.tuning_cells + work.cells]
    return {cell.plain_run for cell in cells} | {cell.item.run for cell in cells}


def _holds(view: View, cells: list[Cell]) -> bool:
    first = cells[0].header
    keys = {cell.item.key for cell in cells}
    same = (view.scale, view.overrides) == (first["scale"], first["overrides"])
    return same and keys <= {cell["key"] for cell in (*view.cells, *view.left)}


def _compute_missing(work: Work, cells: list[Cell], what: str, later: Sequence[Cell] = ()) -> bool:
    missing = missing_cells(cells, work.folder)
    name = work.request.experiment.name
    _say(f"{name}: {len(cells) - len(missing)} of {len(cells)} {what} are recorded")
    if missing:
        _say_where(missing)
    fill(missing, work.folder, work.workers, work.backend, later)
    return bool(missing)


def _say_where(cells: list[Cell]) -> None:
    places = {f"{cell.header['device']} in {cell.header['precision']}" for cell in cells}
    _say(f"training on {' and '.join(sorted(places))}")
    on_cpu = [cell for cell in cells if cell.task.uses_gpu and cell.header["device"] == "cpu"]
    if on_cpu and on_cpu[0].header["scale"] == "paper":
        task = on_cpu[0].header["task"]
        warnings.warn(f"{task} at paper scale is meant for a GPU, and may take weeks", stacklevel=1)


def _present(page: Page, publish: bool, by_cell: bool) -> None:
    print(f"\nAll tables, figures and records: {page.folder / page.view.name}.md and beside it")
    if publish:
        try:
            print(f"W&B: {tracking.publish(page, 'if online' if by_cell else 'never')}")
        except Exception as error:  # the records are safe, and W&B only mirrors them
            _say(f"W&B failed ({error}); `sewa publish {page.folder}` tries again")
    show_page(page)


def _conclude(work: Work, views: list[View]) -> None:
    """An experiment with several sources of data ends with what holds on all that have run."""
    if work.declared and work.declared.claims and isinstance(work.declared.data, tuple):
        arms = [view for view in views if view.as_published and not view.overrides]
        arms = [arm for arm in arms if not arm.is_retired]
        if any(_holds(arm, work.cells) for arm in arms):
            show_text(conclusion(arms))


def _say(line: str) -> None:
    print(line, file=sys.stderr)

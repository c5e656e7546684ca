"""Which GPU each local worker gets, and how many share one."""

import os

import torch

from ...engine.memory import PASS_SHARE, USABLE_SHARE, activation_bytes
from ...plan.cells import Cell
from ...plan.footprint import footprints
from ...plan.options import Options

MOST_JOBS = 4  # on one GPU
CONTEXT_BYTES = 2**30  # for a process's CUDA context, its libraries' workspaces and CIFAR's images


def visible() -> list[str]:
    """The GPUs that this process may use, by the names that CUDA_VISIBLE_DEVICES takes."""
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def environment(slot: int, gpus: list[str]) -> dict[str, str]:
    """The variables that give the worker in that slot its GPU. Slots take the GPUs in turn.

    A worker without one sees none: even on the CPU, Adam would open a context on it.
    """
    return {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)] if gpus else ""}


def local_workers(cells: list[Cell], options: Options) -> int:
    """How many jobs run at a time: as many as were asked for, or as the machine has room for.

    Small networks leave a GPU idle, so it gets several jobs if its memory and the cores allow.
    """
    workers = options.worker_count(max(cell.item.protocol.threads for cell in cells))
    on_gpu = [cell for cell in cells if cell.header["device"] == "cuda"]
    is_ours_to_choose = options.backend == "local" and options.ranks == 1 and not options.workers
    count = torch.cuda.device_count() if on_gpu and is_ours_to_choose else 0
    if not count:
        return workers
    return count * max(1, min(_jobs_per_gpu(on_gpu), workers // count))


def _jobs_per_gpu(cells: list[Cell]) -> int:
    """How many of these cells' jobs fit on each GPU at once, with their pools."""
    cards = range(torch.cuda.device_count())
    memory = min(torch.cuda.get_device_properties(card).total_memory for card in cards)
    one_of_each_kind = {(job.cell.header["task"], job.parameters): job for job in footprints(cells)}
    needed = 0.0
    for job in one_of_each_kind.values():
        task = job.cell.task.stand_in() if job.cell.task.spreads else None
        if task is None:
            return 1
        examples = max(task.settings.batch_size, job.cell.item.protocol.select_batch)
        activations = examples * activation_bytes(task, task.build_model())
        held = CONTEXT_BYTES + job.state_bytes + job.pool_bytes + activations
        needed = max(needed, held, activations / PASS_SHARE)
    return max(1, min(MOST_JOBS, int(USABLE_SHARE * memory / needed)))

"""What test_simulated_gpu.py runs in a process of its own. It prints its findings as JSON."""

import json
import sys
import traceback
from types import SimpleNamespace

import gpu_check
import simulated_gpu
import torch
from torch import nn

from sewa.bench.engine import memory, worker
from sewa.bench.engine.pools import GPU_SHARE, Storage
from sewa.bench.engine.trainer import Trainer
from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import jobs_for, plan, sketch
from sewa.bench.plan.footprint import parameter_count
from sewa.bench.plan.options import Options, ad_hoc
from sewa.bench.plan.variants import resolve
from sewa.bench.run.backends import gpus
from sewa.bench.spec.job import error_file, outcome_file
from sewa.methods import RunningAverage, compare
from sewa.methods.core.pool import MemoryPool
from sewa.tasks.storage import cache_folder, fetch

KINDS = "sgd,ema,swa,sewa"  # the last weights, an averager, a rule and a selector
HOST_GB = 128
BASIS_ROWS = 30


def outcomes(task, methods, **settings):
    """Each method's outcome or error, from the real planner and worker."""
    known = resolve(task, "sgd", "smoke", [], {}).task.model_dump()
    calm = {key: value for key, value in gpu_check.CALM.items() if key in known or "." in key}
    given = [f"{key}={value}" for key, value in (gpu_check.SHORT | calm | settings).items()]
    options = Options(methods=methods, scale="smoke", seeds=1, assignments=given)
    cells = plan(options.requests(ad_hoc(task))[0])
    for job in jobs_for(cells):
        worker.run_job(job)
    found = {}
    for cell in cells:
        content = fetch(outcome_file(cell.item.key))
        error = (fetch(error_file(cell.item.key)) or b"").decode()
        found[cell.header["method"]] = json.loads(content) if content else {"error": error}
    return found


def losses(task, methods, **settings):
    found = outcomes(task, methods, **settings)
    return {name: one.get("error") or one["metrics"]["loss"] for name, one in found.items()}


def refusals(gpu):
    """Whether the simulation itself notices each kind of mistake."""
    there = torch.ones(2, device="cuda")
    noticed = []
    for mistake in (
        lambda: there + torch.ones(2),
        there.numpy,
        lambda: torch.ones(2)[there.long()],
    ):
        try:
            mistake()
            noticed.append(False)
        except (RuntimeError, TypeError):
            noticed.append(True)
    gpu.waits.clear()
    float(there.sum())
    return [*noticed, gpu.waits.total() == 1]


def tasks(gpu):
    """The losses on the GPU in float32, and on the CPU."""
    found = {}
    for task in gpu_check.gpu_tasks():
        methods = ",".join(gpu_check.METHODS) if task == "cifar100-resnet" else KINDS
        found[task] = (
            losses(task, methods, precision="float32"),
            losses(task, methods, device="cpu"),
        )
    return found


def waits(gpu):
    """The lines at which a step of training waits for the GPU."""
    lines = set()
    cases = [(task, "ema") for task in gpu_check.gpu_tasks()]
    cases += [("agnews", method) for method in ("polyak", "lookahead", "slrla", "schedule-free")]
    for name, method in cases:
        variant = resolve(name, method, "smoke", [{"steps": 200, "ema.K": 1}], {})
        task = gpu_check.loaded(name, variant.task, "cuda", None)
        averagers = {"ema": variant.method} if method == "ema" else {}
        trainer = Trainer(task, 0, "waits", averagers, variant.method.training_rule())
        trainer.seek(1)
        gpu.waits.clear()
        trainer._train_step()
        trainer._train_step()
        lines |= {f"{name}, {method}: {line}" for line in gpu.waits}
    return sorted(lines)


def places(gpu):
    """Where the pool and SeWA's basis lie at paper scale. Their memory is never touched."""
    found = {}
    for name in ("figure3", "table4", "table5"):
        cell = sketch(Options(scale="paper").requests(EXPERIMENTS[name])[0])[0]
        size = parameter_count(cell.task) // 100  # all sizes are cut to a hundredth
        for gigabytes in (12, 24, 80):
            gpu.total = gigabytes * 2**30 // 100
            usable = memory.USABLE_SHARE * gpu.total
            host = memory.HOST_SHARE * HOST_GB * 2**30 / 100
            trainer = SimpleNamespace(
                task=SimpleNamespace(device=simulated_gpu.CUDA),
                layout=SimpleNamespace(dtype=torch.float32),
                snapshots=SimpleNamespace(folder=cache_folder()),
                room=memory.Room(host, usable, activations=0.1 * usable),
            )
            pool = Storage(trainer).allocate(cell.item.protocol.k, size, GPU_SHARE)
            found[f"{name} {gigabytes}"] = [place_of(pool), place_of(pool.empty(BASIS_ROWS))]
            del pool
    return found


def place_of(pool):
    if isinstance(pool, MemoryPool):
        return pool.device.type
    return "host" if isinstance(pool.stored, MemoryPool) else "disk"


def small_card(gpu):
    """A card that holds only part of a batch, and no pool."""
    settings = {"precision": "float32", "batch_size": 64, "select_batch": 64, "length": 32}
    settings["gradient_batches"] = 2
    roomy = outcomes("agnews", "sgd,sewa:M=2,newton", **settings)
    gpu.total = gpu.used + 2_000_000
    memory.Room.free_on_gpu, free_on_gpu = lambda _: 0, memory.Room.free_on_gpu
    tight = outcomes("agnews", "sgd,sewa:M=2,newton", deterministic=True, **settings)
    memory.Room.free_on_gpu = free_on_gpu
    return roomy, tight


def old_card(gpu):
    """The precision that a plan takes without bfloat16, and with it."""
    precisions = []
    for gpu.has_bfloat16 in (False, True):
        precisions.append(sketch(Options().requests(ad_hoc("agnews"))[0])[0].header["precision"])
    return precisions


def sharing(gpu):
    """The number of Figure 3's jobs on one GPU."""
    options = Options(scale="paper")
    Options.worker_count = lambda *_: 16
    cells = sketch(options.requests(EXPERIMENTS["figure3"])[0])
    counts = []
    for gigabytes in (4, 80):
        gpu.total = gigabytes * 2**30
        counts.append(gpus.local_workers(cells, options))
    return counts


def tool(gpu):
    """The held-out loss that `compare` finds among running means, on the CPU and on the GPU."""
    found = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)).to(device)
        batches = [torch.randn(16, 4).to(device) for _ in range(20)]
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        means = RunningAverage(f"means-{device}")
        for step, batch in enumerate(batches * 2, 1):
            optimizer.zero_grad()
            regression_loss(model, batch).backward()
            optimizer.step()
            means.update(model, step)
        means.save(model, step)
        means.close()
        comparison = compare(f"means-{device}", model=model, loss=regression_loss, batches=batches)
        model.load_state_dict(comparison.result.state_dict)
        found.append(float(regression_loss(model.eval(), batches[0]).detach()))
    return found


def regression_loss(model, batch):
    return (model(batch)[:, 0] - batch.sin().sum(dim=1)).square().mean()


if __name__ == "__main__":
    torch.set_num_threads(1)
    gpu = simulated_gpu.install()
    findings = {}
    for check in (refusals, tasks, waits, places, small_card, old_card, sharing, tool):
        gpu.total = 80 * 2**30
        if check.__name__ in (sys.argv[1:] or [check.__name__]):
            try:
                findings[check.__name__] = check(gpu)
            except Exception:
                findings[check.__name__] = traceback.format_exc()
    print(json.dumps(findings))

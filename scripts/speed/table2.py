"""SeWA and a cell of Table 2, against the way one would first write them."""

import os
import tempfile
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from probe import timed
from torch import Tensor, nn
from torch.func import functional_call

from sewa.bench.engine.evaluation import build_objective
from sewa.bench.engine.worker import run_job
from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import Cell, jobs_for, plan
from sewa.bench.plan.options import Options
from sewa.methods.core.layout import Layout
from sewa.methods.core.pool import MemoryPool
from sewa.methods.sewa import SeWA, project
from sewa.tasks.d4rl import make_env
from sewa.tasks.storage import cache_folder

State = dict[str, Tensor]
DIRECT_ITERATIONS = 10


def cells() -> list[Cell]:
    """Table 2's cells for one task and one seed."""
    return plan(Options(tasks="hopper-medium", seeds=1).requests(EXPERIMENTS["table2"])[0])


def prepare() -> Any:
    """Generate the data, so that no timing includes that."""
    cells()[0].task.load()


def loaded_task(precision: str = "float32") -> Any:
    """The task of those cells, with its data. A plain script works in float32."""
    task = cells()[0].task
    task.precision = precision
    task.load()
    return task


def plain_steps(task: Any, model: nn.Module, steps: int, batch_size: int) -> Iterator[int]:
    """Train as a plain PyTorch script would, and yield each step's number."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1e-4)
    rng = np.random.default_rng(0)
    for step in range(steps):
        optimizer.zero_grad()
        task.loss(model, task.sample("train", batch_size, rng)).backward()
        optimizer.step()
        yield step


def plain_training(task: Any, states: list[State]) -> nn.Module:
    """Train for the paper's 10,000 steps, and append the last 1,000 state dicts to `states`."""
    torch.manual_seed(0)
    model = task.build_model()
    for step in plain_steps(task, model, 10_000, 64):
        if step >= 9000:
            states.append({name: t.clone() for name, t in model.state_dict().items()})
    return model.eval()


def direct_sewa(task: Any, model: nn.Module, states: list[State]) -> float:
    """Seconds for 1,000 iterations of autograd through a sum over state dicts."""
    s = torch.full((len(states),), 20 / len(states), requires_grad=True)
    adam, rng = torch.optim.Adam([s], 0.03), np.random.default_rng(0)

    def iteration() -> None:
        m = torch.sigmoid(s.logit() + torch.rand(len(states)).logit())
        shares = (m / m.sum()).unbind()
        mixed = {
            name: sum(share * state[name] for share, state in zip(shares, states, strict=True))
            for name in states[0]
        }
        adam.zero_grad()
        batch = task.sample("train", 256, rng)
        task.loss(lambda seen: functional_call(model, mixed, seen), batch).backward()
        adam.step()
        s.data = torch.from_numpy(project(s.detach().double().numpy(), 20)).float()

    return 1000 * timed(iteration, DIRECT_ITERATIONS)


def selection() -> dict[str, float]:
    """The seconds of SeWA's selection: as we run it, at full rank, naively, and its floor."""
    task = loaded_task()
    states = []
    details = {}
    model = plain_training(task, states)
    rows = [Layout(list(state.values())).read() for state in states]
    pool = MemoryPool(torch.stack(rows).double())
    exact = loaded_task("float64")

    def select(method: SeWA) -> None:
        objective = build_objective(exact, exact.build_model(), cells()[0].item.protocol, 0, 10_000)
        details.update(method.select(pool, objective, np.random.default_rng(0)).details)

    return {
        "tuned": timed(lambda: select(SeWA()), 3),
        "dense": 5 * timed(lambda: select(SeWA(rank="full", max_iteration=200))),
        "direct": direct_sewa(task, model, states),
        "floor": timed(lambda: deque(plain_steps(task, model, 1000, 256), 0), 2),
        "rank": details["rank"],
        "energy": details["energy"],
    }


def our_cell() -> dict[str, float]:
    """The seconds of the whole job, from a cache that holds only the data."""
    data = cache_folder() / "data"
    import torch._dynamo  # noqa: F401  (the runner loads it once for all jobs)

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEWA_CACHE"] = scratch
        (cache_folder() / "data").symlink_to(data)
        (job,) = jobs_for(cells())
        seconds = timed(lambda: run_job(job))
        assert len(list(cache_folder().glob("outcomes/" + "?" * 16))) == len(job.items)
    return {"seconds": seconds}


def plain_cell() -> dict[str, float]:
    """The seconds of each part of the same job, with six methods trained and tested apart."""
    task = loaded_task()
    env = make_env("hopper")
    states = []
    models = []
    torch.optim.AdamW(task.build_model().parameters())  # its imports aren't training
    training = timed(lambda: models.append(plain_training(task, states)))

    @torch.no_grad()
    def episodes() -> None:
        for seed in range(20):
            seen, _ = env.reset(seed=seed)
            ended = False
            while not ended:
                action = models[0](torch.tensor((seen - task.mean) / task.std).float()).numpy()
                seen, _, fell, timed_out, _ = env.step(action)
                ended = fell or timed_out

    return {
        "training": 6 * training,
        "selection": direct_sewa(task, models[0], states),
        "episodes": 6 * timed(episodes),
    }

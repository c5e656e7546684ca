"""What a running average adds to training, beside torch's AveragedModel and timm's ModelEmaV3."""

import statistics
import tempfile
import time
from collections import defaultdict
from functools import partial
from unittest import mock

import torch
from probe import timed
from torch import nn

from sewa.methods import RunningAverage
from sewa.methods.training.folder import RunFolder
from sewa.methods.training.running import EVERY, FILES

Row = tuple[str, float, str, str]  # what, how much, in which unit, and the target
STEPS, BATCH, LENGTH = 10_000, 8, 128
UPDATE, CLOSING, JOINING = range(3)  # the kinds of call, by the number of files that they write


def calls_by_kind(model: nn.Module, files: int, steps: int) -> dict[int, list[float]]:
    """The seconds of each call of `update` that looks at the weights."""
    seconds = defaultdict(list)
    counting = mock.patch.object(RunFolder, "write", autospec=True, side_effect=RunFolder.write)
    with tempfile.TemporaryDirectory() as folder, counting as write:
        running = RunningAverage(folder, files)
        for step in range(1, steps + 1):
            write.reset_mock()
            started = time.perf_counter()
            running.update(model, step)
            if step % EVERY == 0:
                seconds[write.call_count].append(time.perf_counter() - started)
        running.close()
    return seconds


def training_step_seconds(model: nn.Module) -> float:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(batch: int) -> None:
        tokens = torch.randint(50_000, (batch, LENGTH))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step(1)  # it allocates the optimizer's state
    return timed(partial(step, BATCH))


def measure() -> dict[str, list[Row]]:
    import timm.utils
    import transformers
    from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    step = training_step_seconds(model)
    # Two files are joined within a few intervals. A call costs the same with any number of them.
    timings = calls_by_kind(model, files=2, steps=8 * max(8, 2 * EVERY))
    counts = calls_by_kind(nn.Linear(1, 1), FILES, STEPS)
    seconds = {kind: statistics.median(timings[kind]) for kind in (UPDATE, CLOSING, JOINING)}
    ours = sum(len(counts[kind]) * seconds[kind] for kind in seconds)

    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn())
    averaged.update_parameters(model)  # the first only copies
    yardsticks = {"AveragedModel": timed(partial(averaged.update_parameters, model), 3)}
    del averaged
    yardsticks["ModelEmaV3"] = timed(partial(timm.utils.ModelEmaV3(model).update, model), 3)

    rows = [("a training step", step, "s", "")]
    names = {UPDATE: "an update", CLOSING: "closing an interval", JOINING: "closing and joining"}
    for kind, name in names.items():
        rows.append((f"{name}, {len(counts[kind]):,} times", seconds[kind], "s", ""))
    share = 100 * ours / (STEPS * step)
    rows.append((f"ours at every={EVERY}, of the training time", share, "%", "at most 2"))
    rows.append(("the same if a step took 100 ms", 100 * ours / (STEPS * 0.1), "%", ""))
    for name, update in yardsticks.items():
        rows.append((f"{name} at every step, of the training time", 100 * update / step, "%", ""))
        rows.append((f"ours / {name}", ours / (STEPS * update), "x", "under 1"))
    return {"rows": rows}

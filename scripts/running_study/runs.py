"""One training run, watched by everything that is compared on it."""

import copy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import protocol
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sewa.bench.engine.trainer import initial_model, seed_torch
from sewa.methods import RunningAverage, compare
from sewa.tasks.gpt.task import LanguageModel

Losses = dict[str, float]  # on the test set, by the name of what was measured


def training(task: LanguageModel, model: nn.Module, seed: int) -> Iterator[int]:
    """Train as the benchmark does, and give each step once it is taken."""
    optimizer = task.build_optimizer(model.parameters())
    for step in range(1, task.settings.steps + 1):
        for group in optimizer.param_groups:
            group["lr"] = task.learning_rate(step)
        seed_torch(seed, step, task.device)
        task.backpropagate(model, task.training_batch(step, seed))
        optimizer.step()
        yield step


@torch.no_grad()
def loss_on_test(task: LanguageModel, model: nn.Module) -> float:
    return task._mean_loss(model.eval(), "test")


def recommended_loss(task: LanguageModel, model: nn.Module, folder: Path) -> float:
    """The test loss of what `compare` recommends by default, given the validation set."""
    examples = task.settings.held_out
    size = max(1, examples // protocol.VALIDATION_BATCHES)
    batches = list(task.validation_batches(examples, size))
    comparison = compare(folder, model=model, batches=batches, loss=task.loss)
    recommended = copy.deepcopy(model)
    recommended.load_state_dict(comparison.result.state_dict)
    return loss_on_test(task, recommended)


def study_run(task: LanguageModel, seed: int) -> Losses:
    """The last iterate, checkpoints, EMAs and interval means of one run."""
    model, steps = initial_model(task, seed), task.settings.steps
    decays = {*protocol.USUAL_DECAYS, *protocol.HINDSIGHT_DECAYS}
    emas = {decay: parameters_to_vector(model.parameters()).detach() for decay in sorted(decays)}
    with tempfile.TemporaryDirectory() as scratch:
        ours = {f"{n} means": RunningAverage(Path(scratch, f"{n}"), n) for n in protocol.FILES}
        saved = {n: Path(scratch, f"{n}-checkpoints") for n in protocol.CHECKPOINTS}
        for step in training(task, model, seed):
            weights = parameters_to_vector(model.parameters()).detach()
            for decay, ema in emas.items():
                ema.lerp_(weights, 1 - decay)
            for running in ours.values():
                running.update(model, step)
            for count, folder in saved.items():
                if step in [steps * i // count for i in range(1, count + 1)]:
                    folder.mkdir(exist_ok=True)
                    torch.save(model.state_dict(), folder / f"step-{step}.pt")

        losses = {"last": loss_on_test(task, model)}
        for count, folder in saved.items():
            losses[f"{count} checkpoints"] = recommended_loss(task, model, folder)
        for name, running in ours.items():
            running.save(model)
            losses[name] = recommended_loss(task, model, running.folder)
    for decay, ema in emas.items():
        vector_to_parameters(ema, model.parameters())
        losses[f"EMA {decay}"] = loss_on_test(task, model)
    return losses


def every_run(task: LanguageModel, seed: int) -> Losses:
    """One run's average at each value of `every`, from `applied` and from `compare`."""
    model = initial_model(task, seed)
    with tempfile.TemporaryDirectory() as scratch:
        ours = [RunningAverage(Path(scratch, f"{n}"), every=n) for n in protocol.EVERY_VALUES]
        for step in training(task, model, seed):
            for running in ours:
                running.update(model, step)

        losses = {"last": loss_on_test(task, model)}
        for running in ours:
            running.save(model)
            with running.applied(model):
                losses[f"applied {running.every}"] = loss_on_test(task, model)
            losses[f"compare {running.every}"] = recommended_loss(task, model, running.folder)
    return losses


def record_of(task: LanguageModel, losses: Losses, **about: Any) -> dict[str, Any]:
    """A run's numbers, with all that they were measured on."""
    recipe = task.settings.model_dump(exclude={"schedule"})
    setting = {"data": task.describe_data().note, "recipe": recipe, "torch": torch.__version__}
    return about | setting | {"losses": losses}

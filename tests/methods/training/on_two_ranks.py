"""Trains under torchrun for test_ranks.py, which runs `train` in one process for comparison."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from sewa.methods import Recorder, RunningAverage

STEPS, SAVED_AT = 30, 14


def network():
    """Five rows split unevenly over two ranks, and one row leaves a rank with an empty shard."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))


def batch(step):
    return torch.randn(8, 4, generator=torch.Generator().manual_seed(step))


def loss(model, inputs):
    return (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()


def train(model, name, part=slice(None), is_interrupted=False):
    """Returns the average's loss, at the end and in the middle."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    running, recorder = (
        RunningAverage(f"{name}-means", 2, 2),
        Recorder(f"{name}-pool", k=2, every=5),
    )
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss(model, batch(step)[part]).backward()
        optimizer.step()
        running.update(model, step)
        recorder.record(model, step)
        if step in (SAVED_AT, STEPS):
            with running.applied(model), torch.no_grad():
                losses.append(loss(model, batch(0)).item())
            running.save(model, best_step=SAVED_AT)
        if step == SAVED_AT and is_interrupted:
            running, recorder = (
                RunningAverage(running.folder, 2, 2),
                Recorder(recorder.folder, 2, 5),
            )
    return losses


def take_up_a_best(model, folder):
    running = RunningAverage(folder)
    running.update(model, 9)
    for _ in range(2):  # the second call finds the copy
        running.add_best(model, "earlier-best.pt")


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    fully_shard(next(model.children()), mesh=mesh)
    return fully_shard(model, mesh=mesh)


def gpt2(with_adapter):
    import peft
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("base")
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True)
    return (peft.get_peft_model(model, config) if with_adapter else model).eval()


def train_gpt2(model, folder):
    optimizer, running = torch.optim.SGD(model.parameters(), 0.1), RunningAverage(folder, every=1)
    tokens = torch.tensor([[1, 2, 3]])
    for step in (1, 2, 3):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        running.update(model, step)
    running.save(model)


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error)
    return ""


def main():
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    dist.init_process_group("gloo")
    rank, ddp = dist.get_rank(), nn.parallel.DistributedDataParallel
    half = slice(4 * rank, 4 * rank + 4)
    found = {
        "ddp": train(ddp(network()), "ddp", half),
        "compiled": train(torch.compile(ddp(network()), backend="eager"), "compiled", half),
        "fsdp2": train(sharded(network()), "fsdp2", half),
        "resumed": train(sharded(network()), "resumed", half, is_interrupted=True),
    }
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    train_gpt2(fully_shard(gpt2(False), mesh=mesh), "gpt2-means")
    train_gpt2(fully_shard(gpt2(True), mesh=mesh), "lora-means")

    take_up_a_best(sharded(network()), "fsdp2-later")
    take_up_a_best(ddp(network()), "ddp-later")

    flat = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    found["fsdp1"] = refusal(lambda: Recorder("flat", every=100).record(flat, 1))
    found["within fsdp1"] = refusal(lambda: RunningAverage("flat").update(flat.module, 1))
    found["apart"] = refusal(lambda: Recorder(f"apart-{rank}").record(sharded(network()), 1))
    Path(f"rank-{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

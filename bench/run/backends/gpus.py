"""Which GPU each local worker gets."""

import os

import torch


def visible() -> list[str]:
    """The GPUs that this process may use, by the names that CUDA_VISIBLE_DEVICES takes."""
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def environment(slot: int, gpus: list[str]) -> dict[str, str]:
    """The variables that give the worker in that slot its GPU. Slots take the GPUs in turn."""
    return {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}

"""Which GPU each local worker gets."""

import os

import torch


def visible() -> list[str]:
    """By the names that CUDA_VISIBLE_DEVICES takes."""
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def environment(slot: int, gpus: list[str]) -> dict[str, str]:
    """Workers share a GPU only if there are more of them than of GPUs."""
    return {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}

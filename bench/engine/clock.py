"""The clock that costs are measured on."""

import time

import torch


def seconds(device: torch.device) -> float:
    """CPU time, which other jobs on the machine barely disturb; on a GPU, wall-clock time."""
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()

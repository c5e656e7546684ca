"""Which processes of a distributed run take part in recording, and their shards of a tensor."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..core.libraries import is_a

T = TypeVar("T")
REPLICATING_WRAPPERS = ("DistributedDataParallel", "DeepSpeedEngine")


@dataclass(frozen=True)
class Ranks:
    """This process's part in writing a folder. By default, it works alone."""

    leads: bool = True  # whether it holds the lock, and moves and deletes files
    is_sharded: bool = False  # whether every rank has a shard to write, so that all act together

    @classmethod
    def of(cls, model: nn.Module) -> "Ranks":
        """The part that a model's wrappers and tensors give this process."""
        if is_sharded(model):
            return cls(dist.get_rank() == 0, is_sharded=True)
        return cls(leads=not is_replicated(model) or dist.get_rank() == 0)

    @property
    def is_idle(self) -> bool:
        """Whether another rank has the same weights, and does all the work."""
        return not (self.leads or self.is_sharded)

    def on_leader(self, action: Callable[[], T]) -> T:
        """Let the leader act while the others wait. All get its answer, or its error."""
        if not self.is_sharded:
            return action()
        dist.barrier()
        answer = None
        error = None
        if self.leads:
            try:
                answer = action()
            except Exception as raised:  # the others would wait for ever
                error = raised
        answer, shared_error = from_first_rank((answer, error))
        if shared_error is not None:
            raise error or shared_error
        return answer  # pyright: ignore[reportReturnType]

    def all(self, holds: bool) -> bool:
        """Whether something holds on every rank that takes part."""
        return all(self.gather(holds))

    def gather(self, value: T) -> list[T]:
        """The value of each rank that takes part."""
        if not self.is_sharded:
            return [value]
        answers = [value] * dist.get_world_size()
        dist.all_gather_object(answers, value)
        return answers


def from_first_rank(value: T) -> T:
    """What rank 0 passes, on every rank."""
    box = [value]
    dist.broadcast_object_list(box, src=0)
    return box[0]


def has_other_ranks() -> bool:
    """Whether this process is one of several that train together."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def takes_part(model: nn.Module, is_first_rank: bool) -> bool:
    """Whether a trainer's rank has to record, given the model without DDP's wrapper."""
    return is_first_rank or is_sharded(model)


def is_replicated(model: nn.Module) -> bool:
    """Whether it is wrapped so that other ranks hold the same weights."""
    return has_other_ranks() and any(
        is_a(module, wrapper) for module in model.modules() for wrapper in REPLICATING_WRAPPERS
    )


def is_sharded(model: nn.Module) -> bool:
    """Whether its parameters are DTensors, as under FSDP2."""
    if not (dist.is_available() and dist.is_initialized()):
        return False
    has_fsdp = any(is_a(module, "FSDPModule") for module in model.modules())
    return has_fsdp or any(is_a(parameter, "DTensor") for parameter in model.parameters())


def require_readable(model: nn.Module) -> None:
    """Raise ValueError for a model whose weights can't be read from its state dict."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"the model must be a torch.nn.Module, but is a {type(model).__name__}")
    if any(getattr(parameter, "_fsdp_flattened", False) for parameter in model.parameters()):
        raise ValueError(
            "FSDP1 (FullyShardedDataParallel) flattens the weights, so they can't be recorded or "
            "averaged; FSDP2 (fully_shard) works"
        )
    reshard(model)
    mesh_sizes = []
    for name, parameter in model.named_parameters():
        if hasattr(parameter, "ds_id"):
            raise ValueError(
                f"DeepSpeed's ZeRO-3 hides the values of {name}, so they can't be recorded or "
                "averaged; FSDP2 (fully_shard) works"
            )
        if is_a(parameter, "ShardedTensor"):
            raise ValueError(f"{name} is a ShardedTensor; only DTensor's shards can be recorded")
        if is_a(parameter, "DTensor"):
            mesh_sizes.append(parameter.device_mesh.size())  # pyright: ignore[reportAttributeAccessIssue]
    if mesh_sizes and max(mesh_sizes) < dist.get_world_size():
        raise ValueError(
            f"the model is sharded over {max(mesh_sizes)} of {dist.get_world_size()} ranks, as in "
            "pipeline parallelism; only one that is sharded over all of them can be recorded"
        )


def reshard(model: nn.Module) -> None:
    """Free the whole weights that FSDP2 keeps after a forward pass, so that the shards count."""
    for module in model.modules():
        if is_a(module, "FSDPModule"):
            module.reshard()  # pyright: ignore[reportCallIssue]


def local(tensor: Any) -> Tensor:
    """This rank's shard of a tensor, or all of it. Writing to that changes the tensor."""
    tensor = tensor.detach()
    return tensor.to_local() if is_a(tensor, "DTensor") else tensor


def local_box(tensor: Any) -> tuple[slice, ...]:
    """Where this rank's shard lies in the whole tensor."""
    if not is_a(tensor, "DTensor"):
        return tuple(slice(0, size) for size in tensor.shape)
    (chunk,) = tensor.__create_chunk_list__()
    return tuple(slice(i, i + n) for i, n in zip(chunk.offsets, chunk.sizes, strict=True))


def sharded_like(shard: Tensor, like: Any) -> Tensor:
    """The inverse of `local`: a tensor that is spread over the ranks as `like` is."""
    if not is_a(like, "DTensor"):
        return shard
    # `from_local` would move a shard on the CPU to the mesh's device.
    spec = replace(like._spec, tensor_meta=like._spec.tensor_meta._replace(dtype=shard.dtype))
    return type(like)(shard, spec, requires_grad=False)


def memory_of(tensor: Tensor) -> Hashable:
    """What a parameter has in common with its entries in a state dict, and with nothing else."""
    shard = local(tensor)
    if shard.layout != torch.strided:
        return id(tensor)
    return shard.untyped_storage()._cdata, shard.storage_offset(), tuple(tensor.shape)

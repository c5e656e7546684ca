"""A CUDA device without a GPU. After `install`, the process can't go back, so use a subprocess.

Tensors stay on the CPU, and those "on the GPU" are known by their storage. Torch's functions then
refuse what CUDA refuses from Python, and the simulation counts the GPU's bytes and the waits for
it. It knows nothing of kernels, of their speed or of the memory that autograd's engine takes.
"""

import sys
import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
READ_A_VALUE = {"item", "tolist", "nonzero", "equal"}
READ_A_VALUE |= {"__bool__", "__float__", "__index__", "__int__"}
JOIN_DEVICES = {"copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type"}
FOLLOW_THE_FIRST = {"view_as", "expand_as", "reshape_as", "__deepcopy__", "backward"}


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def tensors_among(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def our_line():
    """The innermost line of the product that is running."""
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("sewa."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "elsewhere"


class GPU:
    """What is on the device, and how it was used."""

    def __init__(self, gigabytes):
        self.total = int(gigabytes * 2**30)
        self.used = 0
        self.has_bfloat16 = True
        self.waits = Counter()  # by the product's line
        self._storages = weakref.WeakSet()

    def holds(self, tensor):
        return storage_of(tensor) in self._storages

    def take(self, tensor):
        storage = storage_of(tensor)
        if storage is not None and storage not in self._storages:
            if self.used + storage.nbytes() > self.total:
                raise torch.OutOfMemoryError(f"the simulated GPU is full, at {our_line()}")
            self._storages.add(storage)
            self.used += storage.nbytes()
            weakref.finalize(storage, self._release, storage.nbytes())
        return tensor

    def _release(self, size):
        self.used -= size

    def wait(self, *_):
        self.waits[our_line()] += 1


def is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Rules(TorchFunctionMode):
    """Runs each of torch's functions on the CPU, and says where its results would be."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "type_as"):
            return self._moved(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self._moved(args[0], name)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("_parse_to", "__reduce_ex__") or function is torch.device:
            return function(*args, **kwargs)
        if name == "as_tensor" and isinstance(args[0], Tensor):
            return self._moved(args[0], **kwargs)

        ends_on_gpu = self._check(name, args, kwargs)
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None:
            ends_on_gpu = is_cuda(kwargs["device"])
            if ends_on_gpu:
                kwargs["device"] = "cpu"
        if ends_on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError(f"a CPU's generator draws for the GPU, at {our_line()}")
        result = function(*args, **kwargs)
        if ends_on_gpu:
            for tensor in tensors_among(result):
                self.gpu.take(tensor)
        return result

    def _check(self, name, args, kwargs):
        """Raise what CUDA would, count any wait, and say whether the result is on the GPU."""
        tensors = tensors_among(args, kwargs)
        on_gpu = [self.gpu.holds(tensor) for tensor in tensors]
        if not any(on_gpu) or name in JOIN_DEVICES:
            return False
        if name in FOLLOW_THE_FIRST:
            return on_gpu[0]
        strays = [tensor for tensor, there in zip(tensors, on_gpu, strict=True) if not there]
        if name in ("__getitem__", "__setitem__") and on_gpu[0]:
            indices = tensors_among(args[1])  # which may be on the CPU
            strays = [one for one in strays if indices and not any(one is i for i in indices)]
            if any(index.dtype == torch.bool for index in indices):
                self.gpu.wait()
        writes_to_cpu = not on_gpu[0] and name.endswith("_") and not name.endswith("__")
        if writes_to_cpu or any(tensor.ndim for tensor in strays):  # a scalar may be read
            raise RuntimeError(f"{name} mixes the GPU and the CPU, at {our_line()}")
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"a tensor on the GPU is made an array, at {our_line()}")
        if name in READ_A_VALUE:
            self.gpu.wait()
        return True

    def _moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        was_on_gpu = self.gpu.holds(tensor)
        like = tensors_among(args, kwargs)
        to_gpu = self.gpu.holds(like[0]) if like else is_cuda(device) if device else was_on_gpu
        if was_on_gpu and not to_gpu:
            self.gpu.wait()
        result = tensor.to(
            tensor.device if to_gpu or not device else device,
            dtype or tensor.dtype,
            copy=copy or to_gpu != was_on_gpu,
            memory_format=memory_format or torch.preserve_format,
        )
        return self.gpu.take(result) if to_gpu else result

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not self.gpu.holds(tensor):
            return value
        if isinstance(value, Tensor):  # such as its gradient
            return self.gpu.take(value)
        name = getattr(getter.__self__, "__name__", "")
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(name, value)


def install(gigabytes=80):
    """Give this process and its threads one GPU, and return it."""
    gpu = GPU(gigabytes)
    _answer_for_the_driver(gpu)

    autocast = torch.autocast.__init__
    torch.autocast.__init__ = lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k)
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_our_devices(lists, with_indices):
        groups = group(lists, with_indices)
        if not gpu.holds(lists[0][0]):
            return groups
        return {(CUDA, dtype): tensors for (_, dtype), tensors in groups.items()}

    torch._C._group_tensors_by_device_and_dtype = group_by_our_devices
    run_thread = threading.Thread.run

    def run_under_the_rules(thread):
        with Rules(gpu):
            run_thread(thread)

    threading.Thread.run = run_under_the_rules
    Rules(gpu).__enter__()
    return gpu


def _answer_for_the_driver(gpu):
    cuda, accelerator = torch.cuda, torch.accelerator
    cuda.is_available = accelerator.is_available = lambda: True
    cuda.device_count = accelerator.device_count = lambda: 1
    cuda.current_device = accelerator.current_device_index = lambda: 0
    cuda.synchronize = accelerator.synchronize = gpu.wait
    cuda.set_device = cuda.manual_seed = cuda.manual_seed_all = lambda _: None
    cuda.default_generators = (torch.Generator(),)
    cuda.get_rng_state = lambda *_: torch.get_rng_state()
    cuda.set_rng_state = lambda *_: None
    cuda.get_device_name = lambda *_: "simulated"
    cuda.get_device_properties = lambda *_: SimpleNamespace(total_memory=gpu.total)
    cuda.is_bf16_supported = lambda including_emulation=True: (
        including_emulation or gpu.has_bfloat16
    )
    cuda.is_current_stream_capturing = lambda: False
    cuda.mem_get_info = lambda *_: (gpu.total - gpu.used, gpu.total)
    cuda.memory_allocated = cuda.memory_reserved = lambda *_: gpu.used
    accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
    accelerator.current_stream = lambda *_: SimpleNamespace(is_capturing=lambda: False)
    torch.backends.cudnn.is_acceptable = lambda _: False

"""The containers that checkpoints are saved in. A format is one file here, and a line below."""

from pathlib import Path

from .base import Format
from .distributed import Distributed
from .safetensors_file import Safetensors
from .torch_file import TorchFile
from .zip_file import ZipOfTorchFiles

# The first that recognises a path reads it. `torch.save` takes any name, so it comes last.
FORMATS: tuple[Format, ...] = (Distributed(), Safetensors(), ZipOfTorchFiles(), TorchFile())
SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)


def format_of(path: Path) -> Format:
    """The format that reads `path`, or that would write a new file of that name."""
    return next(known for known in FORMATS if known.recognises(path))

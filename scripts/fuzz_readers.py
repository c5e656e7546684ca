"""Fuzzes the readers of checkpoints with atheris, which isn't among the project's libraries.

    python scripts/fuzz_readers.py torch -max_total_time=120

A damaged file may be read, or refused with a ValueError. Anything else is a fault, whose input
libFuzzer saves. Make that a test in tests/methods/checkpoints/formats/.
"""

import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

with atheris.instrument_imports(include=["sewa"]):
    from sewa.methods.checkpoints.series import open_series
    from sewa.methods.posthoc.average import average

READERS = ("torch", "pickle", "legacy", "safetensors", "zip", "dcp")
STATE = {"a.weight": torch.ones(2, 3), "a.bias": torch.ones(2).half(), "n": torch.tensor(1)}
SAVED = {
    "state_dict": STATE,
    "ema": dict(STATE),
    "step": 5,
    "loss": 0.5,
    "net": torch.nn.Linear(1, 1),
}


def write_sample(reader: str, folder: Path) -> tuple[Path, Path]:
    """A sound checkpoint, and the file of it that the fuzzer replaces."""
    if reader == "dcp":
        dcp.save({"model": STATE, "step": 5}, checkpoint_id=folder / "step-5", no_dist=True)
        return folder / "step-5", folder / "step-5" / ".metadata"
    path = folder / {"safetensors": "a.safetensors", "zip": "a.zip"}.get(reader, "a.pt")
    if reader == "safetensors":
        save_file(STATE, path, {"ss_steps": "5"})
    elif reader == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("data", '{"num_timesteps": 5}')
            with archive.open("policy.pth", "w") as member:
                torch.save(STATE, member)
    else:
        torch.save(SAVED, path, _use_new_zipfile_serialization=reader != "legacy")
    return path, path


def main() -> None:
    reader, folder = sys.argv[1], Path(tempfile.mkdtemp())
    if reader not in READERS:
        sys.exit(f"name a reader: {', '.join(READERS)}")
    warnings.simplefilter("ignore")
    checkpoint, fuzzed = write_sample(reader, folder)
    sound, members = fuzzed.read_bytes(), {}
    if reader == "pickle":  # within a sound archive, which few random changes leave readable
        with zipfile.ZipFile(fuzzed) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        sound = members["a/data.pkl"]
    (folder / "corpus").mkdir()
    (folder / "corpus" / "sound").write_bytes(sound)

    def read(data: bytes) -> None:
        if members:
            with zipfile.ZipFile(fuzzed, "w") as archive:
                for name, member in (members | {"a/data.pkl": data}).items():
                    archive.writestr(name, member)
        else:
            fuzzed.write_bytes(data)
        try:
            average(open_series([checkpoint]), "all")
        except ValueError:
            return

    atheris.Setup([sys.argv[0], str(folder / "corpus"), "-timeout=10", *sys.argv[2:]], read)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

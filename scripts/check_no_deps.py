"""Check that recording, averaging and comparing need only torch, NumPy and safetensors.

python scripts/check_no_deps.py PYTHON

PYTHON is that of an environment which holds our wheel alone, installed with --no-deps. It borrows
those three libraries from this one, with what they require themselves, and nothing else. The three
commands are then run with typer and tqdm besides.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

LIBRARIES = ("torch", "numpy", "safetensors")
FOR_THE_COMMANDS = ("typer", "tqdm")
OBJECTIVE = """
import torch
objective = {
    "model": torch.nn.Linear(8, 1),
    "batches": list(torch.randn(64, 128, 9)),
    "loss": lambda model, batch: (model(batch[:, :8]) - batch.sum(1, keepdim=True)).square().mean(),
}
"""
COMMANDS = (
    "compare means --objective mine:objective -o best.pt --json best.json",
    "average recorded --method latest -K 4 -o mean.pt",
    "soup best.pt mean.pt -o soup.pt",
)


def link_libraries(folder: Path, names: tuple[str, ...]) -> None:
    from packaging.requirements import Requirement

    waiting, seen = [(name, "") for name in names], set()
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        library = distribution(name)
        for top in {file.parts[0] for file in library.files or ()} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(str(library.locate_file(top)))
        for required in map(Requirement, library.requires or ()):
            if required.marker is None or required.marker.evaluate({"extra": extra}):
                waiting += [(required.name, one) for one in ("", *required.extras)]


def train_and_average() -> None:
    import torch

    from sewa.methods import Recorder, RunningAverage, average, compare

    assert not any(map(find_spec, ("scipy", "tqdm", "rich", "pydantic", "transformers")))
    torch.manual_seed(0)
    model, batches = torch.nn.Linear(8, 1), list(torch.randn(64, 128, 9))

    def loss(model: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
        return (model(batch[:, :8]) - batch.sum(1, keepdim=True)).square().mean()

    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    running, recorder = RunningAverage("means"), Recorder("recorded", k=10)
    for step in range(1, 401):
        optimizer.zero_grad()
        loss(model, torch.randn(16, 9)).backward()
        optimizer.step()
        running.update(model, step)
        recorder.record(model, step)
    running.save(model)
    with running.applied(model):
        torch.testing.assert_close(average("means").state_dict["weight"], model.weight.detach())
    for folder in ("means", "recorded"):
        found = compare(folder, model=model, batches=batches, loss=loss, output=f"{folder}.pt")
        model.load_state_dict(torch.load(f"{folder}.pt"))
        assert found.verdict == "better", found.summary
    print(f"the running average, the Recorder and compare work with {', '.join(LIBRARIES)} alone")


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as libraries, tempfile.TemporaryDirectory() as work:
        link_libraries(Path(libraries), LIBRARIES)
        command = [Path(python).absolute(), "-P", Path(__file__).resolve(), "--inside"]
        place = {"cwd": work, "env": os.environ | {"PYTHONPATH": libraries}}
        subprocess.run(command, check=True, **place)

        link_libraries(Path(libraries), FOR_THE_COMMANDS)
        Path(work, "mine.py").write_text(OBJECTIVE)
        sewa = Path(python).absolute().with_name("sewa")
        for words in COMMANDS:
            subprocess.run([sewa, *words.split()], check=True, **place)
        benchmark = subprocess.run([sewa, "run", "agnews"], capture_output=True, text=True, **place)
        assert benchmark.stderr.startswith("sewa: this needs the library"), benchmark.stderr


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--inside":
        train_and_average()
    else:
        main(sys.argv[1])

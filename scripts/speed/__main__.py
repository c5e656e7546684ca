"""Speed and memory, each beside its yardstick in the same run. Use a quiet machine."""

import argparse
import multiprocessing
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import commands
from probe import call

from sewa.bench.report.sheet import markdown_table
from sewa.bench.report.studies import load, made_at, save

Row = tuple[str, float, str, str]  # what, how much, in which unit, and the target
NETWORKS = ("cifar100-resnet", "agnews", "imagenet-vit")


def isolated(reference: str, *arguments: Any) -> dict[str, Any]:
    """In a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, reference, *arguments).result()


def sewa() -> Iterator[Row]:
    """SeWA on hopper-medium: k = 1,000, K = 20, 1,000 iterations, set-up included"""
    t = isolated("table2:selection")
    yield "tuned path", t["tuned"], "s", ""
    yield "directions kept", t["rank"], "", ""
    yield "their share of the pool's energy", 100 * t["energy"], "%", "99.5"
    yield "Algorithm 1 written directly, from 10 iterations", t["direct"], "s", ""
    yield "direct / tuned", t["direct"] / t["tuned"], "x", "100, and at least 75"
    yield "dense (rank=full, from 200 iterations) / tuned", t["dense"] / t["tuned"], "x", ""
    yield "tuned / 1,000 plain training steps on the same batch", t["tuned"] / t["floor"], "x", ""


def cell() -> Iterator[Row]:
    """One seed of one row of Table 2: hopper-medium, six methods"""
    isolated("table2:prepare")
    ours, plain = isolated("table2:our_cell"), isolated("table2:plain_cell")
    total = plain["training"] + plain["selection"] + plain["episodes"]
    yield "ours", ours["seconds"], "s", ""
    yield "its peak memory", ours["peak_mb"], "MB", "under 2,000"
    yield "plain script: six training runs, from one", plain["training"], "s", ""
    yield "plain script: direct SeWA, from 10 iterations", plain["selection"], "s", ""
    yield "plain script: 120 episodes one at a time, from 20", plain["episodes"], "s", ""
    yield "plain / ours", total / ours["seconds"], "x", "12"


def window() -> Iterator[Row]:
    """The last window of Figure 3 at paper scale, all methods and three K, from timed steps"""
    t = isolated("window:seconds")
    yield "ours", t["ours"], "s", ""
    yield "of which selection", t["ours selection"], "s", ""
    yield "of which evaluation", t["ours evaluation"], "s", ""
    yield "with 1,000 iterations and 371 batches for BatchNorm", t["earlier"], "s", ""
    yield "ours / that", t["ours"] / t["earlier"], "x", "at most 0.333"


def disk_pool() -> Iterator[Row]:
    """SeWA on a pool on disk: 1 MB per checkpoint, 20 iterations"""
    few, many = (isolated("growth:selection", k, 500, 20, True) for k in (100, 1000))
    yield "peak memory at k = 100", few["peak_mb"], "MB", ""
    yield "peak memory at k = 1,000", many["peak_mb"], "MB", ""
    yield "their ratio", many["peak_mb"] / few["peak_mb"], "x", "flat"


def average() -> Iterator[Row]:
    """The plain mean of checkpoint files of 20 MB"""
    with tempfile.TemporaryDirectory() as folder:
        isolated("files:write", folder, 100)
        for count in (10, 100):
            grown = isolated("files:memory", folder, count)["grown_mb"]
            yield f"peak memory above the interpreter, {count} files", grown / 20, "files", "3"
        tuned = isolated("files:times", folder)
        usual = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
        with mock.patch.dict(os.environ, usual, clear=True):  # as `sewa average` runs
            t = isolated("files:times", folder)
    yield "`average` on 100 files", t["ours"], "s", ""
    yield "a torch.load-and-add loop / ours", t["loop"] / t["ours"], "x", "at least 1"
    yield "the same, with the workers' allocator settings", tuned["loop"] / tuned["ours"], "x", ""
    yield "ours / only reading the files", t["ours"] / t["read"], "x", ""
    yield (
        "`sewa average`, with its hashes and output / only reading",
        t["command"] / t["read"],
        "x",
        "",
    )


def large() -> Iterator[Row]:
    """The plain mean of ten folders of GPT-2's size, 500 MB each: whole commands, on all cores"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run, sizes = folder / "GPT-2", isolated("large:write", name, "GPT-2")
        isolated("large:write", name, "tiny")
        start, floor = commands.average(folder / "tiny"), commands.hashing(run)
        ours, bare = commands.average(run), commands.average(run, "--no-hash")
        theirs = commands.mergekit(run)
        slow_floor = commands.hashing(run, **commands.NO_SHA_INSTRUCTIONS)
        slow = commands.average(run, **commands.NO_SHA_INSTRUCTIONS)
        others = {}
        for form in ("torch.save", "DCP"):
            isolated("large:convert", str(run), form)
            others[form] = commands.average(folder / form, "--no-hash")
            shutil.rmtree(folder / form)
    yield "cores", os.cpu_count() or 1, "", ""
    yield "SHA-256 of the inputs alone", floor.seconds, "s", ""
    yield "`sewa average`", ours.seconds, "s", ""
    yield "of which starting Python and torch, from the same on tiny files", start.seconds, "s", ""
    yield "`sewa average` / SHA-256", ours.seconds / floor.seconds, "x", "1.4"
    yield "the same, less the start", (ours.seconds - start.seconds) / floor.seconds, "x", ""
    yield "SHA-256 with OpenSSL kept from x86's SHA instructions", slow_floor.seconds, "s", ""
    yield (
        "`sewa average` / SHA-256, both without them",
        slow.seconds / slow_floor.seconds,
        "x",
        "1.4",
    )
    yield "`sewa average --no-hash`", bare.seconds, "s", ""
    yield "peak memory", ours.peak_mb, "MB", "under 1,000"
    for form, cost in others.items():
        yield f"{form}: `sewa average --no-hash`", cost.seconds, "s", ""
        yield f"{form}: peak memory", cost.peak_mb, "MB", "under 1,000"
    grown = (ours.peak_mb - start.peak_mb) / sizes["largest_mb"]
    yield "peak memory above the start", grown, "largest tensors", "a few"
    if theirs:
        yield "mergekit's linear merge", theirs.seconds, "s", ""
        yield "its peak memory", theirs.peak_mb, "MB", ""
        yield "mergekit / `--no-hash`", theirs.seconds / bare.seconds, "x", "at least 2"


def compare() -> Iterator[Row]:
    """`sewa compare` on ten checkpoints and 64 random batches: whole commands, on all cores"""
    for size, tokens in {"5M": 512, "GPT-2": 128}.items():
        with tempfile.TemporaryDirectory() as name:
            model_mb = isolated("large:write", name, size)["model_mb"]
            isolated("large:write", name, "tiny")
            start, _, _ = commands.compare(Path(name, "tiny"), 4)
            ours, plain, numbers = commands.compare(Path(name, size), tokens)
        yield f"{size}, {tokens} tokens a batch: candidates", len(numbers["candidates"]), "", ""
        yield f"{size}: passes over the choosing half", numbers["spent"], "", "at most 12"
        yield f"{size}: `sewa compare`", ours.seconds, "s", ""
        yield f"{size}: of which in the model", numbers["seconds"]["model"], "s", ""
        ratio = ours.seconds / plain.seconds
        yield f"{size}: ours / a script that scores each checkpoint", ratio, "x", "at most 1"
        copies = (ours.peak_mb - start.peak_mb) / model_mb
        target = "at most 4" if size == "GPT-2" else ""  # the small pool is kept in memory
        yield f"{size}: peak memory above the start", copies, "models", target


def tiny() -> Iterator[Row]:
    """`compare` on a tiny run: ten checkpoints of a linear model, and 64 batches"""
    t = isolated("racing:tiny")
    yield "from Python", t["python"], "s", ""
    yield "of which in the model", t["model"], "s", ""
    yield "starting Python and importing torch", t["start"], "s", ""
    yield "`sewa compare`, with no output / that", t["bare"] / t["start"], "x", ""
    yield "`sewa compare -o`, with its plot / that", t["whole"] / t["start"], "x", ""


def race() -> Iterator[Row]:
    """The race's gain, in 50 simulated runs at a constant learning rate whose true loss is known"""
    t = isolated("racing:kept")
    yield "passes over the choosing half, at most", t["passes"], "", "at most 12"
    yield "of the best window's true gain", 100 * t["kept"], "%", "90"


def running() -> Iterator[Row]:
    """A running average of a model of distilgpt2's shape: 8 x 128 tokens a step, 10,000 steps"""
    yield from isolated("running:measure")["rows"]


def networks() -> Iterator[Row]:
    """Training on made-up examples: the CIFAR ResNet and AG News at medium, the ViT at small"""
    for task in NETWORKS:
        t = isolated("networks:seconds_per_step", task)
        yield f"{task}: ours", 1 / t["ours"], "steps/s", ""
        yield f"{task}: ours / the bare passes", t["ours"] / t["floor"], "x", "1.1"
        yield f"{task}: a plain script / ours", t["plain"] / t["ours"], "x", "1.5"
        if "bfloat16" in t:
            yield f"{task}: a plain script / ours, bfloat16", t["plain"] / t["bfloat16"], "x", "2.5"


def compiled() -> Iterator[Row]:
    """The same training with `compile=true`, in float32, leaving out the time to compile"""
    for task in NETWORKS:
        t = isolated("networks:seconds_per_compiled_step", task)
        yield f"{task}: ours / ours, compiled", t["ours"] / t["compiled"], "x", ""
        yield f"{task}: a plain script / ours, compiled", t["plain"] / t["compiled"], "x", "1.5"


def growth() -> Iterator[Row]:
    """Ten times the usual size"""
    cases = {
        "seeds of a smoke run": ("growth:seeds", 3, ()),
        "checkpoints in SeWA's pool, in memory, of 35,000 weights": (
            "growth:selection",
            1000,
            (187, 1000, False),
        ),
        "records in a report": ("growth:report", 1080, ()),
    }
    for what, (reference, usual, more) in cases.items():
        for size in (usual, 10 * usual):
            measured = isolated(reference, size, *more)
            yield f"{size:,} {what}: time", measured["seconds"], "s", ""
            yield f"{size:,} {what}: peak memory", measured["peak_mb"], "MB", ""


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    torch = version("torch")
    return f"{model[1] if model else platform.machine()}, torch {torch}."


def table(title: str | None, path: Path) -> str:
    part = load(path)
    rows = []
    for what, value, unit, target in part["rows"]:
        shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        rows.append([what, target, f"{shown} {unit}".strip()])
    figures = markdown_table(["what", "target", "measured"], rows, text_columns=2)
    return f"\n## {title}\n\n{part['machine']} {made_at([path])}\n\n{figures}\n"


def main(parts: dict[str, Callable[[], Iterator[Row]]], wanted: list[str], out: Path) -> None:
    """Parts that aren't wanted keep their figures, and the name of the machine that gave them."""
    paths = {name: out / f"{name}.json" for name in parts}
    for name in wanted:
        save(paths[name], {"machine": machine(), "rows": list(parts[name]())})
        print(table(parts[name].__doc__, paths[name]), end="", flush=True)
    tables = [table(parts[name].__doc__, path) for name, path in paths.items() if path.exists()]
    heading = (
        "# Speed and memory\n\nWritten by `make speed`. One thread, unless a part says otherwise.\n"
    )
    (out / "README.md").write_text(heading + "".join(tables), "utf-8")


if __name__ == "__main__":
    of_the_benchmark = sewa, cell, window, networks, compiled, disk_pool
    of_the_tool = average, large, compare, tiny, race, running
    parts = {part.__name__: part for part in (*of_the_benchmark, *of_the_tool, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/local"))
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    os.environ.update(isolated("probe:worker_environment"), WANDB_MODE="disabled")
    main(parts, arguments.only, arguments.out / "speed")

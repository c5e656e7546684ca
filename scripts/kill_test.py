"""Kill a real run at random moments, and compare what it ends with against an unbroken run.

python scripts/kill_test.py [--kills 20] [-- any `sewa` command, without --out]
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

DEFAULT = "run hopper-medium --scale small --seeds 4 --methods sgd,swa,ema,lawa,sewa,newton,slrla"


def launch(words: list[str], environment: dict[str, str]) -> subprocess.Popen:
    """Start `sewa` in a process group of its own, so that a signal reaches its workers too."""
    return subprocess.Popen(
        [sys.executable, "-m", "sewa.bench", *words],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def start(command: list[str], folder: Path, workers: int) -> subprocess.Popen:
    """Start the command, and wait until it has started up: an earlier kill would test nothing."""
    environment = os.environ | {
        "SEWA_CACHE": str(folder / "cache"),
        "SEWA_SNAPSHOT_SECONDS": "0.2",
        "WANDB_MODE": "disabled",
    }
    options = ["--out", str(folder / "out"), "--workers", str(workers)]
    process = launch([*command, *options], environment)
    assert process.stderr
    process.stderr.readline()
    return process


def finish(process: subprocess.Popen) -> None:
    """Wait for the command, and exit if it failed."""
    errors = process.communicate()[1].decode()
    if process.returncode:
        sys.exit(f"the run failed:\n{errors}")


def results(folder: Path) -> dict[str, Any]:
    """The records and curves that a run wrote, by key, without their timings."""
    found = {}
    for path in folder.glob("out/*/*.jsonl"):
        for line in path.read_text().splitlines():
            record = json.loads(line)
            record.pop("cost", None)
            found[record.get("key", record["run"])] = record
    return found


def cache_writes(folder: Path) -> set[Path]:
    """The data, snapshots and outcomes in a run's cache."""
    return {*folder.glob("cache/data/*"), *folder.glob("cache/[ro]*/**/[!.]*")}


def wait_for_progress(process: subprocess.Popen, folder: Path, before: set[Path]) -> None:
    """Wait until the command has added something to its cache, or has ended."""
    while process.poll() is None and cache_writes(folder) <= before:
        time.sleep(0.02)


def kill(process: subprocess.Popen, number: int, delay: float, folder: Path) -> None:
    """End the command with its workers, by SIGKILL and SIGINT in turn."""
    sent = signal.SIGKILL if number % 2 else signal.SIGINT
    os.killpg(process.pid, sent)
    process.communicate()
    done = len(list(folder.glob("cache/outcomes/[!.]*")))
    print(f"{number:2}: {sent.name} {delay:.2f} s in; {done} evaluations are done")


def main(command: list[str], kills: int, seed: int) -> None:
    """Run the command unbroken, and then with that many kills. Exit if the results differ."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        process = start(command, unbroken, workers=2)
        started = time.monotonic()
        finish(process)
        # The kills are spread over about two thirds of the work.
        longest = 1.3 * (time.monotonic() - started) / (kills + 2)

        expected = results(unbroken)
        killed = 0
        while True:
            before = cache_writes(broken)
            process = start(command, broken, workers=rng.choice([1, 2, 3]))
            if killed < kills:
                wait_for_progress(process, broken, before)
                delay = rng.uniform(0, longest)
                time.sleep(delay)
                if process.poll() is None:
                    killed += 1
                    kill(process, killed, delay, broken)
                    continue
            finish(process)
            if not expected or results(broken) != expected:
                sys.exit("the results differ")
            print(f"all {len(expected)} records and curves equal the unbroken run's")
            if killed == kills:
                return
            shutil.rmtree(broken)  # it finished too soon, so the other kills get a new run
            longest /= 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("command", nargs="*", default=DEFAULT.split())
    arguments = parser.parse_args()
    main(arguments.command, arguments.kills, arguments.seed)

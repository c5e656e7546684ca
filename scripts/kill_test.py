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
    return subprocess.Popen(
        [sys.executable, "-m", "sewa.bench", *words],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def start(command: list[str], folder: Path, workers: int) -> subprocess.Popen:
    """Returns once the command has started up, since a kill before that would test nothing."""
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
    errors = process.communicate()[1].decode()
    if process.returncode:
        sys.exit(f"the run failed:\n{errors}")


def results(folder: Path) -> dict[str, Any]:
    lines = [line for p in folder.glob("out/*/*.jsonl") for line in p.read_text().splitlines()]
    return {
        record.get("key", record["run"]): {k: v for k, v in record.items() if k != "cost"}
        for record in map(json.loads, lines)
    }


def cache_writes(folder: Path) -> set[Path]:
    return {*folder.glob("cache/data/*"), *folder.glob("cache/[ro]*/**/[!.]*")}


def main(command: list[str], kills: int, seed: int) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        process, started = start(command, unbroken, workers=2), time.monotonic()
        finish(process)
        # The kills are spread over about two thirds of the work.
        longest = 1.3 * (time.monotonic() - started) / (kills + 2)

        expected, killed = results(unbroken), 0
        while True:
            before, workers = cache_writes(broken), rng.choice([1, 2, 3])
            process = start(command, broken, workers)
            if killed < kills:
                while process.poll() is None and cache_writes(broken) <= before:
                    time.sleep(0.02)
                time.sleep(delay := rng.uniform(0, longest))
                if process.poll() is None:
                    killed += 1
                    os.killpg(process.pid, sign := (signal.SIGINT, signal.SIGKILL)[killed % 2])
                    process.communicate()
                    done = len(list(broken.glob("cache/outcomes/[!.]*")))
                    print(f"{killed:2}: {sign.name} {delay:.2f} s in; {done} evaluations are done")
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

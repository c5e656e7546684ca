"""Studies of the running average. A run whose record exists is skipped, so they can be resumed.

study   interval means against checkpoints and EMAs (about 3 core-hours)
every   what `every` costs in gain
lora    a real LoRA fine-tune through the callback
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import page
import protocol
import runs
import torch

from sewa.bench.report.studies import save


def write(path: Path, record: dict[str, Any]) -> None:
    save(path, record)
    print(f"wrote {path}", flush=True)


def train(
    part: str,
    scale: str,
    seeds: Iterable[int],
    schedules: Iterable[str],
    data: str | None,
    out: Path,
) -> None:
    measure = {"study": runs.study_run, "every": runs.every_run}[part]
    for seed in seeds:
        for schedule in schedules:
            path = out / part / f"{scale}-{schedule}-{seed}.json"
            if not path.exists():
                task = protocol.build_task(scale, schedule, data)
                about = {"scale": scale, "schedule": schedule, "seed": seed}
                write(path, runs.record_of(task, measure(task, seed), **about))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="study, every or lora; with none, only the page")
    parser.add_argument("--out", type=Path, default=Path("results/local/running"))
    parser.add_argument("--data", help="a folder with AG News; by default, it comes from the hub")
    parser.add_argument("--scale", help="in place of the protocol's, for a trial")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these, to share the work out")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {"study", "every", "lora"}:
        parser.error(f"there is no part called {min(unknown)}")
    torch.set_num_threads(1)

    out, data, scale, seeds = arguments.out, arguments.data, arguments.scale, arguments.seeds
    if "study" in arguments.parts:
        train(
            "study", scale or protocol.SCALE, seeds or protocol.SEEDS, protocol.SCHEDULES, data, out
        )
    if "every" in arguments.parts:
        every_scale, every_seeds = scale or protocol.EVERY_SCALE, seeds or protocol.EVERY_SEEDS
        train("every", every_scale, every_seeds, protocol.EVERY_SCHEDULES, data, out)
    if "lora" in arguments.parts and not (out / "lora.json").exists():
        import lora

        write(out / "lora.json", lora.measure(data))
    out.mkdir(parents=True, exist_ok=True)
    (out / "README.md").write_text(page.page(out), "utf-8")


if __name__ == "__main__":
    main()

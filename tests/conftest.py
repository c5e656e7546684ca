import json
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from PIL import Image

os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1")
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SEWA_DATA_DIR"):
        pytest.skip("SEWA_DATA_DIR is not set")
    return Path(os.environ["SEWA_DATA_DIR"]).resolve()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("SEWA_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SEWA_DATA_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def sewa(monkeypatch, capsys):
    """The command line, in this process. A string is split at spaces; a path is one word."""
    from sewa.bench.cli import main

    def run(*parts, fails=False):
        words = [w for p in parts for w in (p.split() if isinstance(p, str) else [str(p)])]
        monkeypatch.setattr(sys, "argv", ["sewa", *words])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        code = exit_.value.code
        outcome = Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code, out, err)
        assert bool(outcome.code) == fails, outcome.err
        return outcome

    return run


@pytest.fixture
def inline(monkeypatch):
    """Jobs run in this process, which is quicker. Returns the list of those that ran."""
    from sewa.bench.run import runner
    from sewa.bench.run.backends import local

    jobs = []

    def run_calls(calls, workers):
        for position, call in enumerate(calls):
            if call.function.func is local.run_job:
                jobs.append(call.function.args[0])
            call.function()
            yield [(position, None)]

    monkeypatch.setattr(local, "run_calls", run_calls)
    monkeypatch.setattr(runner, "run_calls", run_calls)
    return jobs


@pytest.fixture
def steps(monkeypatch, inline):
    """Every training step that is taken."""
    from sewa.bench.engine.trainer import Trainer

    taken, train_step = [], Trainer._train_step
    monkeypatch.setattr(Trainer, "_train_step", lambda self: (taken.append(1), train_step(self)))
    return taken


@pytest.fixture
def follow(sewa, inline, monkeypatch):
    """Does what a page of the docs says: saves its named files, and runs the rest."""
    monkeypatch.syspath_prepend(Path.cwd())

    def follow_page(page, run=True):
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
            if name := re.match(r"# (\w+\.py)\n", code):
                Path(name[1]).write_text(code)
            elif run and language == "python":
                exec(code, {})
            elif run:
                for program, *words in map(shlex.split, code.splitlines()):
                    if program == "python":
                        exec(Path(words[0]).read_text(), {"__name__": "__main__"})
                    else:
                        sewa(*words)

    yield follow_page
    sys.modules.pop("train", None)


@pytest.fixture
def no_figures(monkeypatch):
    def save_a_pixel(paint, footer, png, mark):
        Image.new("1", (1, 1)).save(png)

    monkeypatch.setattr("sewa.bench.report.figures.drawing.save", save_a_pixel)


@pytest.fixture
def records():
    def read(folder="results/local", name="records.jsonl"):
        paths = sorted(Path(folder).rglob(name))
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]

    return read


@pytest.fixture
def numbers(records):
    """What must not depend on how a run was carried out."""

    def read(folder):
        found = {
            r["key"]: (r["metrics"], r["episodes"], r.get("selected")) for r in records(folder)
        }
        assert found
        return found

    return read

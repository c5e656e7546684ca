import shlex
import sys
import tempfile
from pathlib import Path

import pytest
from safetensors.torch import load_file
from saved import state, write

from sewa.methods import compare

# It reads the one weight from the end of a safetensors file, which is quicker than torch.
SCRIPT = """
import os, struct, sys
path, target = sys.argv[1], float(sys.argv[2])
(weight,) = struct.unpack("<f", open(path, "rb").read()[-4:])
open("calls", "a").write(f"{len(os.listdir(os.path.dirname(os.path.dirname(path))))}\\n")
print("read 1 file")
print(sys.argv[3], (weight - target) ** 2)
"""


@pytest.fixture
def command(monkeypatch):
    write("run/{}.safetensors", values=[3, -3, 2, -2, 1, -1, 2, -2, 1, -1])
    Path("score.py").write_text(SCRIPT)
    scratch = Path("a b; touch hacked").resolve()
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    return lambda target, word="error": (
        f"{shlex.quote(sys.executable)} -S score.py {{}} {target} {word}"
    )


def test_the_best_score_is_written_and_marked_as_untested(command):
    comparison = compare("run", command=command(0), output="best.safetensors")
    assert (comparison.verdict, load_file("best.safetensors")) == ("untested", state(0))


def test_it_runs_eight_times_with_one_candidate_on_disk_and_no_shell(command):
    compare("run", command=command(0))
    assert Path("calls").read_text().split() == ["1"] * 8
    assert not Path("hacked").exists()


@pytest.mark.parametrize(("target", "verdict"), [(0.1, "untested"), (-1, "none")])
def test_the_winner_must_beat_the_baseline_in_a_held_out_command(command, target, verdict):
    assert compare("run", command=command(0), held_out_command=command(target)).verdict == verdict


def test_higher_may_be_better(command):
    assert (
        compare("run", command=command(5), higher_is_better=True).result.state_dict["weight"] <= -1
    )


def test_a_score_that_sounds_higher_for_better_needs_its_direction(command):
    with pytest.raises(ValueError, match="--higher-is-better"):
        compare("run", command=command(0, "BLEU"))


@pytest.mark.parametrize(
    ("code", "message"),
    [("raise SystemExit('no GPU')", "exited with 1\nno GPU"), ("print('done')", "no number\ndone")],
)
def test_a_failing_or_silent_command_stops_the_search_with_its_output(command, code, message):
    with pytest.raises(ValueError, match=message):
        compare("run", command=shlex.join([sys.executable, "-c", code, "{}"]))

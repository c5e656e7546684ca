import shlex
import sys
import tempfile
from pathlib import Path

import pytest
from safetensors.torch import load_file
from saved import state, write

from sewa.methods import compare
from sewa.methods.objectives.command import read_line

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


def test_it_runs_eight_times_and_two_more_with_one_candidate_on_disk_and_no_shell(command):
    compare("run", command=command(0))
    assert Path("calls").read_text().split() == ["1"] * 10
    assert not Path("hacked").exists()


@pytest.mark.parametrize(("target", "verdict"), [(0.1, "untested"), (-1, "none")])
def test_the_winner_must_beat_the_baseline_in_a_held_out_command(command, target, verdict):
    assert compare("run", command=command(0), held_out_command=command(target)).verdict == verdict


def test_higher_may_be_better(command):
    assert (
        compare("run", command=command(5), higher_is_better=True).result.state_dict["weight"] <= -1
    )


def test_the_direction_follows_from_the_scores_name_or_has_to_be_given(command):
    assert compare("run", command=command(0, "BLEU")).higher_is_better
    with pytest.raises(ValueError, match="--higher-is-better"):
        compare("run", command=command(0, "zest"))


@pytest.mark.parametrize(
    ("code", "message"),
    [("raise SystemExit('no GPU')", "exited with 1\nno GPU"), ("print('done')", "no number\ndone")],
)
def test_a_failing_or_silent_command_stops_the_search_with_its_output(command, code, message):
    with pytest.raises(ValueError, match=message):
        compare("run", command=shlex.join([sys.executable, "-c", code, "{}"]))


@pytest.mark.parametrize(
    ("line", "name", "scores"),
    [
        ("0.5", None, [0.5]),
        ("Accuracy on the test set: 91.5%", None, [91.5]),
        ("mean_reward=353.2 +/- 2.1", "mean_reward", [353.2]),
        ("val_loss 0.3, loss 1e-2", "loss", [0.01]),
        ("[1, 2.5, 3]", None, [1, 2.5, 3]),
        ('{"wer": [0, 1], "seconds": 3}', "wer", [0, 1]),
        ('{"model": "m1", "f1": 0.7}', None, [0.7]),
    ],
)
def test_the_one_score_or_the_named_one_is_read(line, name, scores):
    assert read_line(line, name).scores == scores


@pytest.mark.parametrize(
    "line", ["mean_reward=353 +/- 2", "Accuracy: 9000/10000", '{"a": 1, "b": 2}', "1 2"]
)
def test_several_numbers_need_a_name(line):
    with pytest.raises(ValueError, match="name one with --score"):
        read_line(line, None)


def scoring(expression):
    """A command that prints an expression of the `weight`, its `path` and the number of `calls`."""
    Path("mine.py").write_text(
        "import os, random, struct, sys\n"
        "path = sys.argv[1]\n"
        "(weight,) = struct.unpack('<f', open(path, 'rb').read()[-4:])\n"
        "file = open('count', 'a'); file.write('.'); file.flush(); calls = file.tell()\n"
        f"print({expression})"
    )
    return f"{shlex.quote(sys.executable)} -S mine.py {{}}"


def test_a_constant_score_is_an_error_whatever_digits_the_path_has(command):
    with pytest.raises(ValueError, match="every model the same score"):
        compare("run", command=scoring("'loss 0.5 for', path"))


def test_scores_by_example_are_split_paired_and_tested(command):
    by_example = scoring("[weight**2 + 100 * (i % 7) for i in range(32)]")
    comparison = compare("run", command=by_example, higher_is_better=False)
    assert (comparison.verdict, comparison.batches) == ("better", {"choosing": 16, "held_out": 16})
    assert comparison.leader.gain_interval == pytest.approx((1, 1))
    assert comparison.spent == len(Path("count").read_text()) == 8


def test_a_lucky_score_is_not_believed_or_reported(command):
    lucky = scoring(
        "'loss', (weight + 1) ** 2 + 0.01 * random.Random(calls).random() - 9 * (calls == 4)"
    )
    comparison = compare("run", command=lucky)
    assert comparison.leader.choosing < 0 < comparison.leader.held_out
    assert comparison.recommended.method == "last"


def test_the_model_that_a_killed_command_left_is_cleared(command):
    left = Path(tempfile.gettempdir(), ".0123.sewa-partial/model.pt")
    left.parent.mkdir()
    left.write_text("large")
    compare("run", command=command(0))
    assert not list(Path(tempfile.gettempdir()).iterdir())


def test_the_example_scores_a_policy_by_episode():
    import torch
    from stable_baselines3 import PPO

    # Each checkpoint always pushes to one side. Their mean pushes the way that the pole falls.
    agent = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": []}, device="cpu")
    for steps, bias in {100: 9.0, 200: -9.0}.items():
        agent.num_timesteps = steps
        agent.policy.action_net.weight.data = torch.tensor([[0.0] * 4, [0, 0, 1, 0]])
        agent.policy.action_net.bias.data = torch.tensor([0, bias])
        agent.save(f"agents/{steps}")
    example = Path(__file__).parents[3] / "examples/score_policy.py"
    command = shlex.join([sys.executable, str(example), "CartPole-v1", "{}"])
    comparison = compare("agents", command=command, budget=2, output="best.zip")
    assert (comparison.verdict, comparison.higher_is_better) == ("better", True)
    assert PPO.load("best.zip", device="cpu").policy.action_net.bias.tolist() == [0, 0]

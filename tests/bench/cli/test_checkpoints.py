import hashlib
import json
import os
import signal
import sys
import tempfile
import unittest.mock
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings, strategies
from safetensors.torch import load_file, save_file
from saved import contents, state

from sewa.methods.checkpoints.formats.patching import PatchedCopy

OBJECTIVE = """
import torch
def objective():
    x = torch.ones(4, 1)
    loss = lambda model, batch: (model(batch) - 10).square().mean()
    return dict(model=torch.nn.Linear(1, 1, bias=False), batches=[x], validation=[x], loss=loss)
"""


@pytest.fixture
def steps():
    Path("run").mkdir()
    for step in (9, 10, 100):
        torch.save(state(step), f"run/step-{step}.pt")


@pytest.mark.parametrize(
    "inputs", ["run", "run/*.pt", "run/step-10.pt run/step-100.pt run/step-9.pt"]
)
def test_the_last_two_are_10_and_100_and_the_manifest_says_so(sewa, steps, inputs):
    sewa(f"average {inputs} --method all -k 2 -o mean.pt")
    assert torch.load("mean.pt")["weight"].item() == 55
    listed = json.loads(Path("mean.pt.manifest.json").read_text())["inputs"]
    assert [(one["path"], one["coefficient"]) for one in listed] == [
        ("run/step-10.pt", 0.5),
        ("run/step-100.pt", 0.5),
    ]
    expected = hashlib.sha256(Path("run/step-10.pt").read_bytes()).hexdigest()
    assert listed[0]["sha256"] == {"step-10.pt": expected}


def test_an_earlier_average_in_the_folder_is_no_input(sewa, steps):
    for _ in range(2):
        sewa("average run --method all -o run/mean-3.pt")
        assert torch.load("run/mean-3.pt")["weight"].item() == pytest.approx(119 / 3)


def test_an_objective_drives_selection_and_the_losses_are_shown(sewa, steps):
    assert "--objective" in sewa("average run --method sewa -K 2 -o out.pt", fails=True).err
    Path("mine.py").write_text(OBJECTIVE)
    out = sewa(
        "average run --method sewa -K 2 --set max_iteration=50 --objective mine:objective -o out.pt"
    ).out
    assert torch.load("out.pt")["weight"].item() == 9.5
    assert "held-out loss: result 0.25, the last checkpoint (step 100) 8100, uniform" in out


def test_safetensors_keep_their_dtype_and_metadata(sewa):
    for i in (1, 3):
        save_file({"w": torch.full((2,), i).bfloat16()}, f"{i}.safetensors", {"format": "pt"})
    sewa("average 1.safetensors 3.safetensors --method all -o out.safetensors")
    torch.testing.assert_close(load_file("out.safetensors")["w"], torch.full((2,), 2).bfloat16())
    assert b'"format":"pt"' in Path("out.safetensors").read_bytes()


def test_wrapped_and_prefixed_weights_come_out_as_the_newest_went_in(sewa):
    torch.save({"model": state(1), "epoch": 1}, "1.pth")
    torch.save({"model": {"module.weight": state(3)["weight"]}, "epoch": 2}, "2.pth")
    sewa("average 1.pth 2.pth --method all -o out.pth")
    assert torch.load("out.pth") == {"model": {"module.weight": 2}, "epoch": 2}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"state_dict": state(1), "hook": Payload()}, "could run code"),
        ({"weight": torch.ones(1, 1, dtype=torch.int8)}, "quantised"),
        ({"layer.lora_A.weight": torch.ones(1)}, "LoRA"),
        ({"_flat_param": torch.ones(1)}, "distributed shards"),
        (state(float("nan")), "weight holds NaN"),
        ([1, 2], "no state dict"),
    ],
)
def test_what_cannot_be_averaged_is_refused_by_name(sewa, steps, content, message):
    torch.save(content, "run/step-50.pt")
    error = sewa("average run --method all -o out.pt", fails=True).err
    assert "step-50.pt" in error
    assert message in error
    assert {path.name for path in Path().iterdir()} == {"run"}


def test_a_dry_run_shows_the_order_and_a_half_written_file(sewa, steps):
    Path("run/step-50.pt").write_bytes(Path("run/step-9.pt").read_bytes()[:300])
    lines = sewa("average run --method lawa --dry-run", fails=True).out.splitlines()[1:5]
    assert [line.split()[3] for line in lines] == [f"run/step-{n}.pt" for n in (9, 10, 50, 100)]
    assert ["half-written" in line for line in lines] == [False, False, True, False]


def test_no_input_and_no_strange_file_is_replaced(sewa, steps):
    Path("link.pt").symlink_to("run/step-9.pt")
    Path("notes.pt").write_text("mine")
    for output in ("run/step-100.pt", "link.pt"):
        assert "input" in sewa(f"average run --method all --force -o {output}", fails=True).err
    assert "--force" in sewa("average run --method all -o notes.pt", fails=True).err
    assert Path("notes.pt").read_text() == "mine"
    assert torch.load("run/step-9.pt") == state(9)


def test_a_failed_write_keeps_the_earlier_output(sewa, steps):
    sewa("average run --method all -k 1 -o out.pt")
    with unittest.mock.patch.object(PatchedCopy, "put", side_effect=OSError("No space left")):
        assert "No space" in sewa("average run --method all -o out.pt", fails=True).err
    assert torch.load("out.pt") == state(100)
    assert not list(Path().glob(".*"))


def test_what_was_saved_over_an_earlier_average_is_kept(sewa, steps):
    sewa("average run --method all -o mean.pt")
    torch.save(state(7), "mean.pt")
    assert "--force" in sewa("average run --method all -o mean.pt", fails=True).err
    assert torch.load("mean.pt") == state(7)


def test_what_was_added_to_an_earlier_averages_folder_is_kept(sewa):
    for step in (1, 3):
        Path(f"run/checkpoint-{step}").mkdir(parents=True)
        save_file(state(step), f"run/checkpoint-{step}/model.safetensors")
    for k, expected in ((2, 2), (1, 3)):
        sewa(f"average run --method all -k {k} -o mean")
        assert load_file("mean/model.safetensors") == state(expected)
    Path("mean/notes.md").write_text("mine")
    assert "notes.md" in sewa("average run --method all -o mean", fails=True).err
    assert Path("mean/notes.md").read_text() == "mine"


def test_with_no_method_it_takes_the_default_rule_and_shows_the_weights(sewa):
    for step in (50, 90, 100):
        torch.save(state(step), f"step-{step}.pt")
    out = sewa("average . -o mean.pt").out
    earlier = 0.9**17.97
    assert torch.load("mean.pt")["weight"].item() == pytest.approx(100 - 10 * earlier, abs=1e-2)
    assert "power-ema" in out
    assert float(out.splitlines()[-3].removesuffix("step-100.pt")) == pytest.approx(
        1 - earlier, 1e-3
    )


def test_batches_that_chose_are_not_called_held_out(sewa, steps):
    Path("mine.py").write_text(OBJECTIVE)
    out = sewa("average run --method best --objective mine:objective -o out.pt").out
    assert "loss on the batches that chose: result 0," in out


def test_when_nothing_beats_the_last_checkpoint_that_replaces_an_older_output(sewa, steps):
    sewa("average run --method all -o out.pt")
    Path("mine.py").write_text(OBJECTIVE.replace("10", "100").replace("[x]", "[x] * 4"))
    out = sewa("compare run --objective mine:objective --methods lawa:K=2 -o out.pt").out
    assert "lawa K=2" in out
    assert out.splitlines()[-1].startswith("Keep the last checkpoint (step 100)")
    assert torch.load("out.pt") == state(100)


def test_the_output_ends_with_what_to_use_how_much_it_gains_and_how_surely(sewa, steps):
    Path("mine.py").write_text(
        OBJECTIVE.replace("[x]", "[x] * 4").replace("mean()", "mean() / 1e9")
    )
    out = sewa("compare run --objective mine:objective --json all.json").out
    assert out.splitlines()[-1] == (
        "Use the checkpoint (step 10): its held-out loss is 0 against 0.0000081 for the last "
        "checkpoint (step 100), and the gain of 0.0000081 is confirmed, since it is too large to "
        "be noise."
    )
    assert json.loads(Path("all.json").read_text())["candidates"][0]["label"] == "last"


UNCLEAR = """
import torch
objective = {
    "model": torch.nn.Linear(1, 1, bias=False),
    "loss": lambda model, target: (model.weight.sum() - target).square(),
    "batches": [10.0] * 4,
    "held_out": [10.0, 95.0, 10.0, 95.0],
}
"""


@pytest.mark.parametrize("command", ["compare", "average"])
def test_an_unclear_lead_is_written_unless_the_user_declines(sewa, steps, command):
    Path("mine.py").write_text(UNCLEAR)
    sewa(command, "run --objective mine:objective -o out.pt")
    assert torch.load("out.pt") == state(10)
    sewa(command, "run --objective mine:objective -o out.pt --no-accept-unclear")
    assert torch.load("out.pt") == state(100)


def test_a_lack_of_memory_is_told_in_one_line(sewa, steps):
    Path("mine.py").write_text(UNCLEAR.replace("model.weight.sum()", "torch.empty(2**58)"))
    error = sewa("compare run --objective mine:objective", fails=True).err
    assert error.startswith("sewa: there isn't enough memory") and "\n" not in error


def test_a_soup_with_data_shows_each_ingredient_and_soup(sewa, steps):
    Path("mine.py").write_text(OBJECTIVE.replace("10", "9.5").replace("[x]", "[x] * 4"))
    out = sewa("soup", *Path("run").iterdir(), "--objective mine:objective -o soup.pt").out
    assert (out.count("  ingredient "), "the uniform soup" in out) == (3, True)
    assert torch.load("soup.pt") == state(9.5)


def test_the_users_own_error_keeps_its_traceback(sewa, steps):
    Path("mine.py").write_text(UNCLEAR.replace("(model.weight.sum() - target)", "int('mine')"))
    with pytest.raises(ValueError, match="invalid literal"):
        sewa("compare run --objective mine:objective")


def test_a_sigterm_while_writing_leaves_nothing_behind(sewa, steps, monkeypatch):
    monkeypatch.setattr(PatchedCopy, "put", lambda *arguments: signal.raise_signal(signal.SIGTERM))
    assert sewa("average run --method all -o out.pt", fails=True).code == 143
    assert {path.name for path in Path().iterdir()} == {"run"}


@pytest.mark.parametrize("suffix", ["json", "png", "pdf", "svg"])
def test_numbers_and_plots_replace_only_their_like(sewa, steps, suffix):
    Path("mine.py").write_text(UNCLEAR)
    option = "--json" if suffix == "json" else "--plot"
    command = f"compare run --objective mine:objective {option} notes.{suffix}"
    Path(f"notes.{suffix}").write_text("mine")
    assert "--force" in sewa(command, fails=True).err
    sewa(command, "--force")
    sewa(command)


FILES = ["notes.json", "valid.pt", "mine.py", "run/step-9.pt", "run", "new.pt", "new.json", "."]
OUTPUT = strategies.sampled_from(FILES)
COMMAND = strategies.tuples(
    strategies.sampled_from(["average run -o", "compare run --json", "soup run run/step-9.pt -o"]),
    OUTPUT,
    strategies.booleans(),
)


@pytest.mark.filterwarnings("ignore")
@settings(
    max_examples=10,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(commands=strategies.lists(COMMAND, min_size=2, max_size=4))
def test_no_commands_change_an_input_the_objective_or_its_data(tmp_path, monkeypatch, commands):
    from sewa.bench.cli import main

    monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
    Path("run").mkdir()
    for step in (9, 10, 100):
        torch.save(state(step), f"run/step-{step}.pt")
    torch.save([10.0] * 4, "valid.pt")
    Path("mine.py").write_text(UNCLEAR.replace("[10.0] * 4", "torch.load('valid.pt')"))
    Path("notes.json").write_text("mine")
    before = contents()
    for command, output, force in commands:
        for name in [name for name in sys.modules if name.startswith("sewa_plugin_")]:
            monkeypatch.delitem(sys.modules, name)  # as in a new process
        words = f"sewa {command} {output} --objective mine:objective {'--force' * force}"
        monkeypatch.setattr(sys, "argv", words.split())
        with pytest.raises(SystemExit):
            main()
        if force and output == "notes.json":
            before.pop(output, None)
        assert before.items() <= contents().items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "say what to measure on"),
        ("--text a.txt --images b", "only one of --text and --images"),
        ("--images b --length 5", "--length goes with --text"),
        ("--objective mine:objective --score wer", "--score goes with --command"),
        ("--objective mine:objective --no-hash", "--no-hash goes with -o"),
        ("--command x{} --set max_batches=3", "--set max_batches goes with"),
        ("--no-accept-unclear", "--accept-unclear goes with a comparison"),
        ("--text a.txt", "a.txt is no file"),
        ("--text mine.py", "name its model with --model"),
        ("--text mine.py --json mine.py", "would replace or alter the input mine.py"),
        ("--images run", "a subfolder of images for each class"),
        ("--objective mine:objective", "at least 3 batches"),
        ("--objective mine:objective --device cuda:99", "no device cuda:99"),
        ("--objective mine:objective --methods lookahead", "acts during training"),
    ],
)
def test_compares_mistakes_are_named(sewa, steps, options, message):
    Path("mine.py").write_text(OBJECTIVE.replace("ones(4, 1)", "ones(1, 1)"))
    assert message in sewa(f"compare run {options}", fails=True).err


def test_a_new_output_says_that_it_replaces_one_and_leaves_no_plot_of_that(sewa, steps):
    Path("mine.py").write_text(UNCLEAR)
    sewa("compare run --objective mine:objective -o out.pt")
    assert Path("out.pt.compare.png").exists()
    assert "replaced out.pt" in sewa("average run --method all -o out.pt").out
    assert not Path("out.pt.compare.png").exists()

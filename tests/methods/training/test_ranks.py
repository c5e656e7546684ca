"""Two CPU ranks under torchrun, against one process."""

import json
import runpy
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import two_ranks

from sewa.methods import RunningAverage, average, compare

pytestmark = pytest.mark.filterwarnings("ignore")
SCRIPT = Path(__file__).with_name("on_two_ranks.py")
script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
WAYS = ["ddp", "compiled", "fsdp2", "resumed"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    import transformers

    folder = tmp_path_factory.mktemp("ranks")
    with chdir(folder):
        config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1)
        transformers.GPT2LMHeadModel(config).save_pretrained("base")
        losses = script.train(script.network(), "alone")
        earlier = {name: value + 1 for name, value in script.network().state_dict().items()}
        torch.save({"model": earlier, "step": 5}, "earlier-best.pt")
        script.train_gpt2(script.gpt2(False), "gpt2-alone")
        script.train_gpt2(script.gpt2(True), "lora-alone")
    two_ranks.run(SCRIPT, folder)
    ranks = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in (0, 1)]
    return SimpleNamespace(folder=folder, losses=losses, ranks=ranks)


def contents(folder, pattern="[ms]*-0*"):
    """Each file's tensors, as torch itself reads them."""
    import torch.distributed.checkpoint as dcp

    found = {}
    for path in sorted(folder.glob(pattern)):
        state = script.network().state_dict()
        if path.is_dir():
            dcp.load(state, checkpoint_id=path, no_dist=True)
        else:
            state = torch.load(path)
        found[path.stem] = list(state.values())
    assert found
    return found


@pytest.mark.parametrize("kind", ["means", "means/trainer-best", "pool"])
@pytest.mark.parametrize("way", WAYS)
def test_the_files_are_those_of_one_process(trained, way, kind):
    expected = contents(trained.folder / f"alone-{kind}")
    torch.testing.assert_close(contents(trained.folder / f"{way}-{kind}"), expected)


@pytest.mark.parametrize("way", WAYS)
def test_every_rank_evaluates_the_average_of_one_process(trained, way):
    assert [rank[way] for rank in trained.ranks] == 2 * [pytest.approx(trained.losses, rel=1e-5)]


def test_each_rank_writes_its_own_shard(trained):
    assert len(list(trained.folder.glob("fsdp2-means/step-*/*.distcp"))) == 2


def test_the_tool_averages_sharded_means(trained):
    expected = average(trained.folder / "alone-means").state_dict
    torch.testing.assert_close(average(trained.folder / "fsdp2-means").state_dict, dict(expected))


def test_a_sharded_best_checkpoint_is_a_baseline(trained):
    model, batches = script.network(), [script.batch(step) for step in range(4)]
    found = compare(trained.folder / "fsdp2-means", model=model, loss=script.loss, batches=batches)
    (best,) = (trained.folder / "alone-means/trainer-best").iterdir()
    model.load_state_dict(torch.load(best))
    (kept,) = (candidate for candidate in found.table if candidate.method == "trainer-best")
    expected = script.loss(model, torch.cat(batches)).item()
    assert (kept.choosing + kept.held_out) / 2 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("way", ["ddp", "fsdp2"])
def test_an_earlier_best_checkpoint_is_taken_up_whole(trained, way):
    expected = list(torch.load(trained.folder / "earlier-best.pt")["model"].values())
    found = contents(trained.folder / f"{way}-later/other-best", "*")
    torch.testing.assert_close(found, {"1-earlier-best": expected})


def test_one_process_carries_on_from_what_two_have_saved(trained):
    for way in ("alone", "fsdp2"):
        model = script.network()
        model.load_state_dict(torch.load(trained.folder / "alone-means/step-000000030.pt"))
        running = RunningAverage(shutil.copytree(trained.folder / f"{way}-means", way), 2, 2)
        for step in range(31, 35):
            running.update(model, step)
        running.save(model)
    torch.testing.assert_close(contents(Path("fsdp2")), contents(Path("alone")))


@pytest.mark.parametrize("kind", ["gpt2", "lora"])
def test_a_sharded_models_average_loads_in_its_library(trained, kind, monkeypatch):
    import transformers

    outputs = {way: Path(way).absolute() for way in ("alone", "means")}
    monkeypatch.chdir(trained.folder)  # where the adapter's base is
    logits = []
    for way, output in outputs.items():
        average(f"{kind}-{way}", "all", output=output)
        model = transformers.AutoModelForCausalLM.from_pretrained(output)
        logits.append(model(torch.tensor([[1, 2]])).logits)
    torch.testing.assert_close(*logits)


@pytest.mark.parametrize("model", ["fsdp1", "within fsdp1"])
def test_fsdp1_is_refused_at_the_first_step(trained, model):
    assert all("FSDP1" in rank[model] for rank in trained.ranks)


def test_shards_that_would_land_in_different_folders_are_refused(trained):
    assert all("must share it" in rank["apart"] for rank in trained.ranks)

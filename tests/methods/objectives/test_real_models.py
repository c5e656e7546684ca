"""From a library's checkpoints to an output that it loads, with the loss that was reported."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sewa.methods import Recorder, average, compare
from sewa.methods.objectives import text_objective

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def texts(text, jsonl):
    return [row["text"] for row in jsonl([{"text": text()} for _ in range(16)])]


@torch.no_grad()
def loss_per_token(model, batches):
    """By the model's own loss, one unpadded text at a time."""
    rows = []
    for batch in batches:
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True):
            rows.append(ids[mask > 0][None])
    losses = [model(row, labels=row).loss.item() for row in rows]
    return np.average(losses, weights=[row.numel() - 1 for row in rows])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_commands_output_has_the_reported_loss(sewa, hf, gpt2, shaken, tokenizer, dtype):
    list(shaken(gpt2.to(dtype), tokenizer))
    sewa("compare run --text valid.jsonl --device cpu --accept-unclear --json all.json -o best/")
    found = json.loads(Path("all.json").read_text())
    written = next(one for one in found["candidates"] if one["label"] == found["recommended"])
    reloaded = hf.AutoModelForCausalLM.from_pretrained("best", dtype=torch.float32)
    theirs = loss_per_token(reloaded, text_objective("run", "valid.jsonl")["held_out"])
    assert found["recommended"] != "last"
    assert written["held_out"] == pytest.approx(theirs, rel=1e-5)


def test_a_state_dict_has_the_tied_head_that_the_files_lack(gpt2, shaken, tokenizer):
    list(shaken(gpt2, tokenizer))
    objective = text_objective("run", "valid.jsonl")
    result = average("run", "all", **objective)
    gpt2.load_state_dict(result.state_dict)
    assert loss_per_token(gpt2, objective["held_out"]) == pytest.approx(result.losses["result"])


@pytest.mark.parametrize("family", ["Mixtral", "GPTNeoX"])
def test_files_with_older_names_than_the_model(hf, tiny, shaken, tokenizer, family):
    experts = {"num_local_experts": 2, "num_key_value_heads": 2} if family == "Mixtral" else {}
    model = tiny(f"{family}ForCausalLM", **experts)
    list(shaken(model, tokenizer))
    objective = text_objective("run", "valid.jsonl")
    result = average("run", "twa", max_iteration=2, lr=0.1, **objective | {"model": model})
    result.save("best")
    reloaded = hf.AutoModelForCausalLM.from_pretrained("best")
    assert loss_per_token(reloaded, objective["held_out"]) == pytest.approx(result.losses["result"])
    torch.testing.assert_close(result.state_dict, reloaded.state_dict())


def test_a_sentence_transformer_is_a_model(tiny, tokenizer, texts):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import Dense

    for part in (tiny("BertModel"), tokenizer):
        part.save_pretrained("base")
    model = library.SentenceTransformer("base", device="cpu").append(Dense(8, 4)).eval()
    for step in (1, 2, 3):
        for parameter in model.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
        model.save_pretrained(f"run/checkpoint-{step}", create_model_card=False)

    def loss(model, batch):
        return model(model.preprocess(batch))["sentence_embedding"].square().mean()

    result = average("run", "all", model=model, batches=[texts], loss=loss)
    result.save("mean")
    theirs = library.SentenceTransformer("mean", device="cpu").encode(texts)
    assert result.losses["result"] == pytest.approx(np.square(theirs).mean(), rel=1e-5)


@pytest.fixture
def lora(hf, gpt2, tokenizer):
    """Its `make` gives a new adapter, and its `load` a saved one."""
    import peft

    gpt2.save_pretrained("base")
    tokenizer.save_pretrained("base")

    def base():
        return hf.AutoModelForCausalLM.from_pretrained("base")

    def make(**options):
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=1, lora_alpha=3, **options)
        return peft.get_peft_model(base(), config).eval()

    def load(folder):
        return peft.PeftModel.from_pretrained(base(), folder).eval()

    return SimpleNamespace(make=make, load=load)


def updates(model):
    layers = [layer for layer in model.modules() if hasattr(layer, "get_delta_weight")]
    return [layer.get_delta_weight("default").detach() for layer in layers]


@pytest.fixture(
    params=[
        {"use_rslora": True, "target_modules": ["c_attn", "wpe"]},
        {
            "target_modules": ["c_attn", "c_fc"],
            "rank_pattern": {"c_fc": 3},
            "alpha_pattern": {"c_attn": 7},
        },
    ],
    ids=["rslora", "patterns"],
)
def mean_updates(request, lora, shaken):
    each = [updates(model) for model in shaken(lora.make(**request.param))]
    return [torch.stack(layer).mean(0) for layer in zip(*each, strict=True)]


def nearest_of_rank(matrix, rank):
    u, s, v = torch.svd(matrix)
    return u[:, :rank] * s[:rank] @ v[:, :rank].T


def test_lora_is_the_mean_of_the_updates(sewa, lora, mean_updates):
    sewa("average run --method all --lora-rank exact -o exact")
    torch.testing.assert_close(updates(lora.load("exact")), mean_updates)


def test_lora_of_a_given_rank_is_the_nearest_to_the_mean(sewa, lora, mean_updates):
    sewa("average run --method all --lora-rank 2 -o nearest")
    nearest = [nearest_of_rank(mean, 2) for mean in mean_updates]
    torch.testing.assert_close(updates(lora.load("nearest")), nearest)


def test_selectors_do_on_adapters_what_they_do_on_the_merged_models(lora, shaken):
    merged = [copy.deepcopy(model).merge_and_unload() for model in shaken(lora.make())]
    objective, states = text_objective("run", "valid.jsonl"), [one.state_dict() for one in merged]
    settings = {"K": 2, "rank": 3, "gradient_batches": 2}
    ours = average("run", "newton", lora_rank="exact", **objective, **settings)
    theirs = average(states, "newton", **objective | {"model": merged[0]}, **settings)
    assert (ours.indices, ours.losses) == (theirs.indices, pytest.approx(theirs.losses, rel=1e-5))


@pytest.mark.parametrize("way", ["fitted", "compared"])
def test_a_written_adapter_has_the_reported_loss(lora, shaken, way):
    list(shaken(lora.make()))
    objective = text_objective("run", "valid.jsonl")
    if way == "fitted":
        result = average("run", "twa-layer", max_iteration=3, lr=0.5, **objective)
    else:
        result = compare("run", ["latest"], accept_unclear=True, **objective).result
    result.save("best")
    reloaded = loss_per_token(lora.load("best"), objective["held_out"])
    assert reloaded == pytest.approx(result.losses["result"], rel=1e-5)


def test_the_recorder_keeps_an_adapter_alone(sewa, lora, shaken):
    recorder, each = Recorder("recorded"), []
    for step, model in enumerate(shaken(lora.make()), 1):
        recorder.record(model, step)
        each.append(updates(model)[0])
    assert all("lora_" in key for key in torch.load(recorder.paths[0]))
    sewa("average recorded --method all --lora-rank exact -o mean")
    torch.testing.assert_close(updates(lora.load("mean"))[0], torch.stack(each).mean(0))


def test_whole_state_dicts_of_a_peft_model_keep_their_rank(lora, shaken):
    Path("whole").mkdir()
    each = []
    for step, model in enumerate(shaken(lora.make()), 1):
        torch.save(model.state_dict(), f"whole/step-{step:09d}.pt")
        each.append(updates(model)[0])
    model.load_state_dict(average("whole", "all").state_dict)
    torch.testing.assert_close(updates(model)[0], nearest_of_rank(torch.stack(each).mean(0), 1))


def test_bema_agrees_with_trl(gpt2):
    from trl.trainer.callbacks import BEMACallback

    callback, states = BEMACallback(update_freq=3), []
    callback.on_train_begin(None, None, None, gpt2)
    for step in range(13):
        callback.on_step_end(None, SimpleNamespace(global_step=step), None, gpt2)
        states.append({key: value.clone() for key, value in gpt2.state_dict().items()})
        for parameter in gpt2.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    ours = average(states[::3], "bema", at_steps=range(0, 13, 3)).state_dict
    torch.testing.assert_close(ours, callback.running_model.state_dict())

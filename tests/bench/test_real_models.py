"""`sewa compare` and its objectives on tiny models, against what their own libraries compute."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from sewa.methods import Recorder, average, compare
from sewa.methods.objectives import image_objective, text_objective

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["[UNK]", "[PAD]", "[MASK]", "NA", "007", "é", "a", "b"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TOKENS = {"vocab_size": len(WORDS), "max_position_embeddings": 16}


@pytest.fixture
def hf():
    import transformers

    return transformers


@pytest.fixture
def tokenizer(hf):
    import tokenizers

    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", mask_token="[MASK]"
    )


@pytest.fixture
def gpt2(hf):
    config = hf.GPT2Config(**TOKENS, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    return hf.GPT2LMHeadModel(config).eval()


@pytest.fixture
def texts():
    rng = np.random.default_rng(0)
    made = [" ".join(rng.choice(WORDS[3:], rng.integers(2, 9))) for _ in range(8)]
    Path("valid.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in made))
    return made


def shaken(model, *companions, spreads=(0.3, 0.3, 0.3, 2)):
    """Saves noisy copies, the last being the worst. Yields the model as each is saved."""
    trained = [p for p in model.parameters() if p.requires_grad]
    centres = [p.detach().clone() for p in trained]
    for step, spread in enumerate(spreads, 1):
        for parameter, centre in zip(trained, centres, strict=True):
            parameter.data = centre + spread * torch.randn_like(centre)
        for part in (model, *companions):
            part.save_pretrained(f"run/checkpoint-{step}")
        yield model


@torch.no_grad()
def loss_per_token(model, batches):
    """By the model's own loss, one unpadded text at a time."""
    rows = [
        ids[mask > 0][None]
        for b in batches
        for ids, mask in zip(b["input_ids"], b["attention_mask"], strict=True)
    ]
    losses = [model(row, labels=row).loss.item() for row in rows]
    return np.average(losses, weights=[row.numel() - 1 for row in rows])


def test_the_one_command(sewa, hf, gpt2, tokenizer, texts):
    list(shaken(gpt2, tokenizer))
    out = sewa("compare run --text valid.jsonl --budget 30 --json all.json -o best/").out
    found = json.loads(Path("all.json").read_text())
    chosen = next(one for one in found["candidates"] if one["label"] == found["chosen"])
    objective = text_objective("run", "valid.jsonl")
    reloaded = hf.AutoModelForCausalLM.from_pretrained("best")
    assert loss_per_token(reloaded, objective["held_out"]) == pytest.approx(chosen["held_out"])
    assert f"* {found['chosen']}" in out
    assert ("device: cuda" if torch.cuda.is_available() else "device: cpu") in out
    assert Path("best.compare.png").read_bytes().startswith(b"\x89PNG")

    result = average("run", "all", **objective)
    gpt2.load_state_dict(result.state_dict)  # the file has no head, since that is tied
    assert loss_per_token(gpt2, objective["held_out"]) == pytest.approx(result.losses["result"])


@pytest.mark.parametrize("family", ["Mixtral", "GPTNeoX"])
def test_files_with_older_names_than_the_model(hf, tokenizer, texts, family):
    experts = {"num_local_experts": 2, "num_key_value_heads": 2} if family == "Mixtral" else {}
    model = hf.AutoModelForCausalLM.from_config(
        getattr(hf, f"{family}Config")(**SMALL, **TOKENS, **experts)
    )
    list(shaken(model, tokenizer))
    objective = text_objective("run", "valid.jsonl")
    result = average("run", "twa", max_iteration=2, lr=0.1, **objective | {"model": model})
    result.save("best")
    reloaded = hf.AutoModelForCausalLM.from_pretrained("best")
    assert loss_per_token(reloaded, objective["held_out"]) == pytest.approx(result.losses["result"])
    torch.testing.assert_close(result.state_dict, reloaded.state_dict())


def test_masked_models_meet_fixed_masks(hf, tokenizer, texts):
    model = hf.BertForMaskedLM(hf.BertConfig(**SMALL, **TOKENS)).eval()
    list(shaken(model, tokenizer))
    Path("valid.txt").write_text("\r\n".join(texts), "utf-8-sig")
    objective = text_objective("run", "valid.txt", length=8)
    losses = [model(**batch).loss.item() for batch in objective["held_out"]]
    assert average("run", "sgd", **objective).losses["last"] == pytest.approx(np.mean(losses))
    assert all((batch["input_ids"] == 2).sum() == 1 for batch in objective["held_out"])


def test_a_classifiers_table_reads_the_same_in_every_format(hf, tokenizer, texts):
    import pyarrow.parquet

    config = hf.BertConfig(**SMALL, **TOKENS, id2label={0: "no", 1: "yes"})
    model = hf.BertForSequenceClassification(config).eval()
    list(shaken(model, tokenizer))
    rows = [(text, i % 2) for i, text in enumerate(["NA", "007", *texts])]
    pyarrow.parquet.write_table(
        pyarrow.table([*zip(*rows, strict=True)], ["text", "label"]), "v.parquet"
    )
    with Path("v.csv").open("w", encoding="utf-8-sig", newline="") as file:
        named = [(text, config.id2label[label].title()) for text, label in rows]
        csv.writer(file, delimiter=";").writerows([("Sentence", "Label"), *named, ("", "")])
    right = [model(**tokenizer(text, return_tensors="pt")).logits.argmax() == y for text, y in rows]
    for file in ("v.parquet", "v.csv"):
        objective = text_objective("run", file, metric="accuracy")
        objective["held_out"] += objective["batches"]
        assert average("run", "sgd", **objective).losses["last"] == pytest.approx(np.mean(right))
    Path("v.csv").write_text("text,label\na,1\nb,2\n")
    with pytest.raises(ValueError, match=r"v\.csv, line 3: the label '2' is not one of"):
        text_objective("run", "v.csv")


def test_a_models_own_code_does_not_run_unasked(sewa, gpt2, tokenizer, texts):
    list(shaken(gpt2, tokenizer, spreads=[1]))
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    Path("run/checkpoint-1/config.json").write_text(json.dumps(config))
    Path("run/checkpoint-1/mine.py").write_text("open('ran', 'w')")
    assert "--trust-remote-code" in sewa("average run --text valid.jsonl -o out", fails=True).err
    assert not Path("ran").exists()


@pytest.fixture
def pictures():
    from PIL import Image

    paths = [Path(f"valid/{name}/{i}.png") for name in ("c2", "c10") for i in range(3)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(torch.randint(255, (20, 24, 3), dtype=torch.uint8).numpy()).save(path)
    return [Image.open(path).convert("RGB") for path in paths]


def loss_on_all_images():
    objective = image_objective("run", "valid")
    objective["held_out"] += objective["batches"]
    return average("run", "sgd", batchnorm="last", **objective).losses["result"]


def test_images_for_vit_go_by_its_label_names(hf, pictures):
    config = hf.ViTConfig(**SMALL, image_size=8, patch_size=4, id2label={0: "c10", 1: "c2"})
    model, processor = hf.ViTForImageClassification(config).eval(), hf.ViTImageProcessor(size=8)
    list(shaken(model, processor))
    theirs = model(
        **processor(pictures, return_tensors="pt"), labels=torch.tensor([1, 1, 1, 0, 0, 0])
    )
    assert loss_on_all_images() == pytest.approx(theirs.loss.item(), rel=1e-5)


def test_images_for_timm_are_those_of_its_own_loader(pictures):
    import argparse

    import timm.data

    model = timm.create_model("test_resnet", num_classes=2)
    model(torch.randn(2, 3, 32, 32))
    args = argparse.Namespace(img_size=16, crop_pct=0.9)
    Path("run").mkdir()
    torch.save({"arch": "test_resnet", "args": args, "state_dict": model.state_dict()}, "run/1.pth")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(vars(args), model=model))
    data = timm.data.ImageDataset("valid", transform=transform)
    images, labels = next(iter(torch.utils.data.DataLoader(data, 6)))
    theirs = torch.nn.functional.cross_entropy(model.eval()(images), labels)
    assert loss_on_all_images() == pytest.approx(theirs.item(), rel=1e-5)


@pytest.fixture
def lora(hf, gpt2, tokenizer):
    """A function that makes an adapter, and one that loads any."""
    import peft

    gpt2.save_pretrained("base")
    tokenizer.save_pretrained("base")

    def base():
        return hf.AutoModelForCausalLM.from_pretrained("base")

    def make(**options):
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=1, lora_alpha=3, **options)
        return peft.get_peft_model(base(), config).eval()

    return make, lambda folder: peft.PeftModel.from_pretrained(base(), folder).eval()


def updates(model):
    layers = [layer for layer in model.modules() if hasattr(layer, "get_delta_weight")]
    return [layer.get_delta_weight("default").detach() for layer in layers]


@pytest.mark.parametrize(
    "options",
    [
        {"use_rslora": True, "target_modules": ["c_attn", "wpe"]},
        {
            "target_modules": ["c_attn", "c_fc"],
            "rank_pattern": {"c_fc": 3},
            "alpha_pattern": {"c_attn": 7},
        },
    ],
)
def test_lora_is_the_mean_of_the_updates_or_the_nearest_of_a_rank(sewa, lora, options):
    make, load = lora
    each = [updates(model) for model in shaken(make(**options))]
    means = [torch.stack(layer).mean(0) for layer in zip(*each, strict=True)]
    assert "exact" in sewa("average run --method all -o exact").out
    torch.testing.assert_close(updates(load("exact")), means)
    sewa("average run --method all --lora-rank 2 -o nearest")
    for ours, (u, s, v) in zip(updates(load("nearest")), map(torch.svd, means), strict=True):
        torch.testing.assert_close(ours, u[:, :2] * s[:2] @ v[:, :2].T)


def test_selectors_do_on_adapters_what_they_do_on_the_merged_models(lora, tokenizer, texts):
    import copy

    make, load = lora
    merged = [copy.deepcopy(model).merge_and_unload() for model in shaken(make())]
    objective, states = text_objective("run", "valid.jsonl"), [one.state_dict() for one in merged]
    settings = {"K": 2, "rank": 3, "gradient_batches": 2}
    ours = average("run", "newton", **objective, **settings)
    theirs = average(states, "newton", **objective | {"model": merged[0]}, **settings)
    assert (ours.indices, ours.losses) == (theirs.indices, pytest.approx(theirs.losses, rel=1e-5))

    fitted = average("run", "twa-layer", max_iteration=3, lr=0.5, **objective)
    best = compare("run", ["latest"], **objective).best
    for result, name in ((fitted, "fitted"), (best, "best")):
        result.save(name)
        reloaded = loss_per_token(load(name), objective["held_out"])
        assert reloaded == pytest.approx(result.losses["result"], rel=1e-5)


def test_the_recorder_keeps_the_adapter_alone_and_older_pools_still_open(sewa, lora):
    make, load = lora
    recorder, each = Recorder("recorded"), []
    Path("whole").mkdir()
    for step, model in enumerate(shaken(make()), 1):
        recorder.record(model, step)
        torch.save(model.state_dict(), f"whole/step-{step:09d}.pt")
        each.append(updates(model)[0])
    assert all("lora_" in key for key in torch.load(recorder.paths[0]))
    sewa("average recorded --method all -o mean")
    mean = torch.stack(each).mean(0)
    torch.testing.assert_close(updates(load("mean"))[0], mean)

    model.load_state_dict(average("whole", "all").state_dict)
    u, s, v = torch.svd(mean)
    torch.testing.assert_close(updates(model)[0], u[:, :1] * s[:1] @ v[:, :1].T)


def test_bema_agrees_with_trl(gpt2):
    from types import SimpleNamespace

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

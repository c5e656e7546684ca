"""`--text` on tiny models, against the losses that their own libraries compute."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from sewa.methods import compare
from sewa.methods.checkpoints.series import open_series
from sewa.methods.objectives import text_objective
from sewa.methods.objectives.common import judging_dtype

pytestmark = pytest.mark.filterwarnings("ignore")

MARKED_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {% if turn.role == 'assistant' %}"
    "{% generation %}{{ turn.content }} [END]{% endgeneration %} "
    "{% else %}{{ turn.content }} [END] {% endif %}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def examples(objective):
    """Each example's tokens and labels, without its padding."""
    found = []
    for batch in objective["held_out"] + objective["batches"]:
        for ids, mask, labels in zip(
            batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True
        ):
            found.append((ids[mask > 0].tolist(), labels[labels != -100].tolist()))
    return sorted(found)


def trl_eval_loss(tokenizer, rows, **settings):
    import datasets
    import trl

    data = datasets.Dataset.from_list(rows)
    # In one batch, since the Trainer weighs several by their rows and not by their tokens.
    config = trl.SFTConfig(
        "out", per_device_eval_batch_size=len(rows), bf16=False, use_cpu=True, **settings
    )
    trainer = trl.SFTTrainer(
        "run/checkpoint-1",
        config,
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
    )
    return trainer.evaluate()["eval_loss"]


@pytest.fixture
def llama(tiny, saved, tokenizer):
    return saved(tiny("LlamaForCausalLM", num_key_value_heads=2), tokenizer)


@pytest.mark.parametrize("form", ["text", "strings", "turns"])
def test_the_loss_is_trls_eval_loss(llama, tokenizer, text, jsonl, measured, form):
    def row():
        turns = chat(text(), text(), text(), text())
        return {
            "text": {"text": text()},
            "strings": {"prompt": text(), "completion": " " + text()},
            "turns": {"prompt": turns[:3], "completion": turns[3:]},
        }[form]

    rows = jsonl([row() for _ in range(130 if form == "turns" else 6)])  # 130 get padded
    ours = measured(text_objective("run", "valid.jsonl"))
    assert ours == pytest.approx(trl_eval_loss(tokenizer, rows), rel=1e-5)


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_conversations_loss_is_trls_on_the_assistant(
    llama, tokenizer, text, jsonl, measured, is_marked
):
    rows = jsonl([{"messages": chat(text(), text(), text(), text())} for _ in range(6)])
    tokenizer.chat_template = MARKED_TEMPLATE
    if is_marked:
        tokenizer.save_pretrained("run/checkpoint-1")
    theirs = trl_eval_loss(tokenizer, rows, assistant_only_loss=True)
    assert measured(text_objective("run", "valid.jsonl")) == pytest.approx(theirs, rel=1e-5)


def test_loss_on_all_is_trls_on_the_whole_conversation(llama, tokenizer, text, jsonl, measured):
    rows = jsonl([{"messages": chat(text(), text())} for _ in range(6)])
    ours = measured(text_objective("run", "valid.jsonl", loss_on="all"))
    assert ours == pytest.approx(trl_eval_loss(tokenizer, rows), rel=1e-5)


def test_each_answer_is_scored_if_the_template_rewrites_earlier_turns(llama, tokenizer, jsonl):
    thinks_last = "{% if loop.last and turn.role == 'assistant' %}NA {% endif %}{{ turn.content }}"
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ turn.content }}", thinks_last)
    tokenizer.save_pretrained("run/checkpoint-1")
    jsonl([{"messages": chat("a", "b", "a", "c")}] * 4)
    answers = {tokenizer.decode(y) for _, y in examples(text_objective("run", "valid.jsonl"))}
    assert answers == {"NA b [END]", "NA c [END]"}


def test_rows_of_many_forms_in_one_file_are_read_alike(llama, tokenizer, jsonl):
    turns = chat("a b", "c")
    parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
    rows = [
        {"messages": turns},
        {"messages": json.dumps(turns)},
        {"messages": parts},
        turns,
        {"conversations": [{"from": "human", "value": "a b"}, {"from": "gpt", "value": "c"}]},
        {"instruction": "a", "input": "b", "output": "c"},
        {"instruction": "a b", "input": "", "output": "c"},
        {"Question": "a b", "Answer": "c"},
        {"prompt": turns[:1], "completion": turns[1:]},
    ]
    jsonl(rows)
    right = tokenizer.encode("user: a b [END] assistant: c [END]"), tokenizer.encode("c [END]")
    assert examples(text_objective("run", "valid.jsonl")) == [right] * len(rows)


def test_the_middle_one_of_three_named_columns_may_be_blank(llama, tokenizer, jsonl):
    jsonl([{"ask": "a", "on": "b", "say": "c"}, {"ask": "a b", "on": "", "say": "c"}] * 2)
    right = tokenizer.encode("user: a b [END] assistant: c [END]"), tokenizer.encode("c [END]")
    objective = text_objective("run", "valid.jsonl", columns=["ask", "on", "say"])
    assert examples(objective) == [right] * 4


def test_a_mistyped_column_is_refused(llama, jsonl):
    jsonl([{"ask": "a", "on": "b", "say": "c"}] * 4)
    with pytest.raises(ValueError, match="has no column no, but"):
        text_objective("run", "valid.jsonl", columns=["ask", "no", "say"])


def test_alpacas_own_text_gives_the_prompt(llama, tokenizer, jsonl):
    jsonl([{"instruction": "a", "input": "", "output": "c", "text": "NA a 007 c"}] * 4)
    right = tokenizer.encode("NA a 007 c [END]"), tokenizer.encode("c [END]")
    assert examples(text_objective("run", "valid.jsonl"))[0] == right


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"story": "a"}, r"row 5: its columns are \['story'\].*--column"),
        ({"messages": [{"speaker": "x", "says": "a"}]}, "row 5: a turn in messages has"),
        ({"messages": chat([{"type": "image"}], "a")}, "row 5: .* more than text"),
    ],
)
def test_a_row_that_is_not_understood_is_refused(llama, jsonl, row, cause):
    jsonl([{"text": "a b"}] * 4 + [row])
    with pytest.raises(ValueError, match=cause):
        text_objective("run", "valid.jsonl")


def test_it_says_what_it_measures_and_what_it_leaves_out(llama, text, jsonl, said):
    chats = [chat("a b", "c")] * 4 + [chat("a"), chat(text(70), "a"), chat("a b", "c " * 70), []]
    jsonl([{"messages": turns} for turns in chats])
    text_objective("run", "valid.jsonl", device="cpu")
    assert said[0] == "data: 5 of 8 rows of valid.jsonl (JSON); columns: messages"
    assert set(said[1].removeprefix("skipped rows: ").split(", ")) == {
        "1 without a turn of the assistant",
        "1 whose prompt fills all 64 tokens",
        "1 with a blank cell",
    }
    assert said[2] == "cut: 1 of 5 examples, at 64 tokens"
    assert said[3] == "measure: the loss on the answers, 67 of 92 tokens, in float32"
    assert said[4].startswith("example: user: a b [END] assistant:[[c ")


def test_no_document_has_windows_in_both_halves(llama, tokenizer, jsonl):
    jsonl([{"text": f"{word} " * 100} for word in ("a", "b", "c", "é", "NA", "007")])
    objective = text_objective("run", "valid.jsonl", length=8)
    words = [
        {int(token) for batch in objective[half] for token in batch["input_ids"][:, 0]}
        for half in ("batches", "held_out")
    ]
    assert len(examples(objective)) == 6 * 13
    assert len(words[0]) == len(words[1]) == 3
    assert not words[0] & words[1]


def test_many_examples_are_honoured(llama, jsonl):
    jsonl([{"text": "a b"}] * 13_000)
    objective = text_objective("run", "valid.jsonl", examples=12_864)
    assert len(examples(objective)) == 12_864
    assert objective["max_batches"] == len(objective["batches"]) > 200


def test_a_sample_makes_64_batches_where_it_can(llama, jsonl):
    jsonl([{"text": "a b"}] * 192)
    objective = text_objective("run", "valid.jsonl")
    assert len(objective["batches"]) == len(objective["held_out"]) == 32


def test_a_masked_models_loss_is_its_own(tiny, saved, tokenizer, text, measured):
    model = saved(tiny("BertForMaskedLM"), tokenizer)
    Path("valid.txt").write_text("\r\n".join(text() for _ in range(20)), "utf-8-sig")
    objective = text_objective("run", "valid.txt", length=8)
    batches = objective["held_out"] + objective["batches"]
    assert all((batch["input_ids"] == tokenizer.mask_token_id).sum() == 1 for batch in batches)
    theirs = np.mean([model(**batch).loss.item() for batch in batches])
    assert measured(objective) == pytest.approx(theirs)


@pytest.mark.parametrize("family", ["T5", "Bart", "MBart"])
def test_an_encoder_decoder_is_scored_on_the_target(
    hf, saved, tokenizer, text, jsonl, measured, family
):
    sizes = {"d_model": 8, "vocab_size": len(tokenizer), "pad_token_id": 1}
    if family == "T5":
        sizes |= {"d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    for side in ("encoder", "decoder") if family != "T5" else ():
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
    config = getattr(hf, f"{family}Config")(**sizes, decoder_start_token_id=1)
    model = saved(hf.AutoModelForSeq2SeqLM.from_config(config).eval(), tokenizer)
    rows = jsonl([{"translation": {"de": text(), "en": text()}} for _ in range(6)])
    texts = [(row["translation"]["en"], row["translation"]["de"]) for row in rows]
    pairs = [tokenizer(en, text_target=de, return_token_type_ids=False) for en, de in texts]
    theirs = model(**hf.DataCollatorForSeq2Seq(tokenizer, model)(pairs)).loss.item()
    objective = text_objective("run", "valid.jsonl", columns=["translation.en", "translation.de"])
    assert measured(objective) == pytest.approx(theirs, rel=1e-5)


@pytest.fixture
def classifier(tiny, saved, tokenizer):
    def make(*names, **settings):
        settings |= {"id2label": dict(enumerate(names))} if names else {"num_labels": 5}
        return saved(tiny("BertForSequenceClassification", **settings), tokenizer)

    return make


def test_a_classifier_gets_pairs_at_its_own_length(classifier, tokenizer, text, jsonl, measured):
    model = classifier(max_position_embeddings=512)
    rows = jsonl([{"text": text(200), "text_pair": text(200), "label": n} for n in range(4)])
    inputs = tokenizer(*([row[key] for row in rows] for key in ("text", "text_pair")))
    theirs = model(**inputs.convert_to_tensors("pt"), labels=torch.arange(4)).loss.item()
    assert measured(text_objective("run", "valid.jsonl")) == pytest.approx(theirs, rel=1e-5)


def test_accuracy_is_the_share_of_right_classes(classifier, tokenizer, text, jsonl, measured):
    model, texts = classifier(), [text() for _ in range(8)]
    labels = [int(model(**tokenizer(one, return_tensors="pt")).logits.argmax()) for one in texts]
    labels[:2] = [(label + 1) % 5 for label in labels[:2]]
    jsonl([{"text": one, "label": label} for one, label in zip(texts, labels, strict=True)])
    assert measured(text_objective("run", "valid.jsonl", metric="accuracy")) == pytest.approx(0.75)


def test_roberta_is_given_no_more_positions_than_it_has(tiny, saved, tokenizer, text, jsonl):
    saved(tiny("RobertaForSequenceClassification"), tokenizer)
    jsonl([{"text": text(100), "label": 0}] * 4)
    assert len(examples(text_objective("run", "valid.jsonl"))[0][0]) == 62


@pytest.mark.parametrize(
    ("names", "labels", "right"),
    [
        ("", [4.0, "3.0", "LABEL_0", "1.0e+00"], [4, 3, 0, 1]),
        ("12345", [4.0, "5", 1, 2], [3, 4, 0, 1]),
        (["no", "yes"], ["Yes", "no", " yes", "NO"], [1, 0, 1, 0]),
        (["no", "yes"], [True, "LABEL_0", 1, 0, -1, None], [1, 0, 1, 0]),
        (["-1", "1"], [-1, 1, 1, -1], [0, 1, 1, 0]),
    ],
)
def test_labels_go_by_the_models_names_or_else_by_number(classifier, jsonl, names, labels, right):
    classifier(*names)
    jsonl([{"text": "a " * n, "label": label} for n, label in enumerate(labels, 1)])
    assert [label for _, (label,) in examples(text_objective("run", "valid.jsonl"))] == right


def test_an_unknown_label_is_refused_with_its_row(classifier):
    classifier("no", "yes")
    Path("v.csv").write_text("text,label\na,1\nb,2\n")
    with pytest.raises(ValueError, match=r"v\.csv, row 2: the label '2' is not one of"):
        text_objective("run", "v.csv")


def test_a_classifier_below_chance_is_an_error(tiny, shaken, tokenizer, jsonl):
    *_, model = shaken(tiny("BertForSequenceClassification"), tokenizer)
    wrong = int(model(**tokenizer("a", return_tensors="pt")).logits.argmin())
    jsonl([{"text": "a", "label": wrong}] * 8)
    with pytest.raises(ValueError, match=r"0 of 4 examples .* no better than chance"):
        compare("run", **text_objective("run", "valid.jsonl"))


@pytest.mark.parametrize("kind", ["PromptTuning", "PrefixTuning", "PromptEncoder"])
def test_learned_prompts_are_scored_as_peft_does(
    hf, gpt2, saved, tokenizer, text, jsonl, measured, kind
):
    import peft

    gpt2.save_pretrained("base")
    config = getattr(peft, f"{kind}Config")(task_type="CAUSAL_LM", num_virtual_tokens=3)
    base = hf.AutoModelForCausalLM.from_pretrained("base")
    model = saved(peft.get_peft_model(base, config).eval(), tokenizer)
    rows = jsonl([{"prompt": text(3), "completion": " " + text(4)} for _ in range(4)])
    ids = torch.tensor([tokenizer.encode(r["prompt"] + r["completion"] + " [END]") for r in rows])
    labels = ids.masked_fill(torch.arange(8) < 3, -100)
    theirs = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels).loss.item()
    assert measured(text_objective("run", "valid.jsonl")) == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize(
    ("stored", "device", "right"),
    [
        (torch.float32, "cuda", torch.float32),
        (torch.bfloat16, "cpu", torch.float32),
        (torch.bfloat16, "cuda", torch.bfloat16),
        (torch.float16, "mps", torch.float16),
    ],
)
def test_only_half_precision_files_on_an_accelerator_are_judged_in_it(stored, device, right):
    state = {"weight": torch.ones(2, dtype=stored), "count": torch.tensor(1)}
    assert judging_dtype(open_series([state]).newest, torch.device(device)) == right


def test_a_bfloat16_config_does_not_round_float32_files(llama, jsonl, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    config = Path("run/checkpoint-1/config.json")
    config.write_text(config.read_text().replace("float32", "bfloat16"))
    jsonl([{"text": "a b"}] * 4)
    model = text_objective("run", "valid.jsonl", device="cpu")["model"]
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_the_data_is_never_the_output(gpt2, shaken, tokenizer, jsonl):
    list(shaken(gpt2, tokenizer))
    jsonl([{"text": "a b"}] * 8)
    before = Path("valid.jsonl").read_text()
    with pytest.raises(ValueError, match=r"valid\.jsonl"):
        compare("run", output="valid.jsonl", force=True, **text_objective("run", "valid.jsonl"))
    assert Path("valid.jsonl").read_text() == before


def test_a_models_own_code_does_not_run_unasked(llama, jsonl):
    jsonl([{"text": "a b"}] * 4)
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    Path("run/checkpoint-1/config.json").write_text(json.dumps(config))
    Path("run/checkpoint-1/mine.py").write_text("open('ran', 'w')")
    with pytest.raises(ValueError, match="--trust-remote-code"):
        text_objective("run", "valid.jsonl")
    assert not Path("ran").exists()

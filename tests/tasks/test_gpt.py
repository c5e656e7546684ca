import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from sewa.tasks.gpt import text
from sewa.tasks.gpt.network import Decoder, rotary_angles, rotated
from sewa.tasks.gpt.task import GPTSettings, LanguageModel

LINES = [f'{i} café, "naïve" N/A {i * i}' for i in range(200)] + ["NA", "null"]
TEXT = "".join(f"{line}\n" for line in LINES)
TINY = GPTSettings(layers=1, width=8, heads=2, context=8, held_out=8, batch_size=4, steps=20)


def loaded(data, **settings):
    task = LanguageModel(TINY.model_copy(update=settings), data)
    task.describe_data()
    task.load()
    return task


def test_a_position_sees_only_what_came_before():
    model, tokens = Decoder(16, 8, 2, 2), torch.randint(15, (1, 6))
    changed = tokens + (torch.arange(6) == 3)
    same = (model(tokens) == model(changed)).all(dim=2)[0]
    assert same.tolist() == [True] * 3 + [False] * 3


def test_rotary_positions_are_a_complex_rotation():
    vectors = torch.randn(5, 8)
    angles = torch.arange(5.0)[:, None] * 10_000 ** (-torch.arange(4) / 4)
    turned = torch.complex(vectors[:, :4], vectors[:, 4:]) * torch.exp(1j * angles)
    found = rotated(vectors, *rotary_angles(5, 8, vectors.device))
    torch.testing.assert_close(found, torch.cat([turned.real, turned.imag], dim=1))


def test_paper_scale_has_the_size_of_gpt2():
    with torch.device("meta"):
        model = Decoder(50_304, 768, 12, 12)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6) == 124


def test_every_form_of_a_text_gives_the_same_tokens(monkeypatch):
    import pandas

    monkeypatch.setattr(text, "PIECE", 500)
    Path("plain.txt").write_bytes(TEXT.encode())
    Path("windows.txt").write_bytes(TEXT.rstrip().replace("\n", "\r\n").encode("utf-8-sig"))
    Path("rows.jsonl").write_text("".join(json.dumps({"text": line}) + "\n" for line in LINES))
    with Path("excel.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *([line, 1] for line in LINES)])
    pandas.DataFrame({"text": LINES}).to_parquet("rows.parquet")
    Path("folder").mkdir()
    for name, lines in {"a.txt": LINES[:90], "b.md": LINES[90:], ".DS_Store": ["x"]}.items():
        Path("folder", name).write_bytes("\n".join(lines).encode())
    for name in ("plain.txt", "windows.txt", "rows.jsonl", "excel.csv", "rows.parquet", "folder"):
        assert bytes(loaded(name).tokens) == TEXT.encode(), name


def test_no_more_tokens_are_kept_than_were_asked_for(monkeypatch):
    monkeypatch.setattr(text, "PIECE", 500)
    Path("plain.txt").write_bytes(TEXT.encode())
    assert bytes(loaded("plain.txt", tokens=2000).tokens) == TEXT.encode()[:2000]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", TEXT.encode("utf-16"), "not text in UTF-8"),
        ("a.txt", b"too short", "lower steps or held_out"),
        ("a.jsonl", b'{"body": "x"}', "it has body; choose one with column=NAME"),
        ("a.csv", b"text\nStocks rise, again\n", "more cells than its header"),
        ("b.txt", None, "is no file"),
    ],
    ids=range(5),
)
def test_unusable_text_is_named(name, content, cause):
    if content:
        Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        loaded(name)


def test_training_sees_no_sequence_twice_and_none_that_is_held_out():
    Path("a.txt").write_bytes(TEXT.encode())
    task = loaded("a.txt", steps=150)
    task.tokens = np.arange(len(task.tokens))
    seen = torch.cat([task.training_batch(step, 0)[1] for step in range(1, 151)]).flatten()
    held_out = task._batch(np.append(task.splits["test"], task.splits["validation"]))[1].flatten()
    assert len(set(seen.tolist()) | set(held_out.tolist())) == (150 * 4 + 16) * 8


def test_bits_per_byte_of_a_model_that_knows_nothing():
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    pairs = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, "<end>": 3}, [("a", "b")]))
    pairs.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=pairs, eos_token="<end>").save_pretrained("pairs")
    Path("a.txt").write_text("ab" * 2000)
    for tokenizer, size, bits in (("bytes", 256, 8), ("pairs", 4, 1)):
        task = loaded("a.txt", tokenizer=tokenizer)
        metrics = task.evaluate(lambda tokens, n=size: torch.zeros(*tokens.shape, n), 0).metrics
        assert (metrics["loss"], metrics["bits_per_byte"]) == pytest.approx((math.log(size), bits))


@pytest.mark.parametrize(
    ("sizes", "read"),
    [
        ({"constraints.jsonl": 9, "part.jsonl": 9}, ["constraints.jsonl", "part.jsonl"]),
        ({"a.txt": 90, "b.txt": 90, "index.csv": 9}, ["a.txt", "b.txt"]),
        ({"a.csv": 9, "README.md": 90, "info.json": 90}, ["a.csv"]),
        ({"wiki.train.txt": 9, "wiki.test.txt": 90}, ["wiki.train.txt"]),
    ],
)
def test_the_files_of_a_folder_that_are_read_and_listed(sizes, read):
    Path("data").mkdir()
    for name, size in sizes.items():
        Path("data", name).write_text("x" * size)
    assert text.Text("", "data", "text").origin == ", ".join(read)


def test_a_tsv_file_is_a_table_whose_quotes_are_text():
    Path("a.tsv").write_text('label\ttext\n1\t"one\n2\ttwo"\n')
    assert [piece for piece, _ in text.Text("", "a.tsv", "text").pieces()] == ['"one', 'two"']


def test_a_name_on_the_hub_may_hold_a_dot():
    assert text.Text("", "owner/corpus-v1.1", "text").on_the_hub == "owner/corpus-v1.1"


def test_with_qk_norm_attention_ignores_the_size_of_queries_and_keys():
    model, tokens = Decoder(16, 8, 1, 2, qk_norm=True).double(), torch.randint(16, (2, 6))
    before = model(tokens)
    model.blocks[0].qkv.weight.data[:16] *= 100
    torch.testing.assert_close(model(tokens), before)

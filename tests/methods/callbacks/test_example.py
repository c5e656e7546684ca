import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

EXAMPLE = Path(__file__).parents[3] / "examples/average_while_training.py"


@pytest.mark.filterwarnings("ignore")
def test_the_example_goes_from_the_callback_to_a_model_that_loads(monkeypatch, capsys):
    config = transformers.GPT2Config(vocab_size=2, n_positions=64, n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("base")
    for name in ("train.txt", "valid.txt"):
        Path(name).write_text(" ".join("aab"[i] for i in torch.randint(3, (64 * 40,))))
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "base", "train.txt", "valid.txt"])

    runpy.run_path(str(EXAMPLE))
    assert "the last checkpoint (step 15)" in capsys.readouterr().out
    _, report = transformers.GPT2LMHeadModel.from_pretrained("best", output_loading_info=True)
    assert not any(report.values())
    assert transformers.AutoTokenizer.from_pretrained("best")("b")["input_ids"] == [1]
